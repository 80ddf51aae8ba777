// Finds and reads what a user has that we did not write: Flight Recorder dumps and logs. A file is told by
// its contents. Its name gives only the rank of a dump, which is written nowhere else.
#pragma once

#include <filesystem>
#include <vector>

#include "analyzer/model.hpp"

namespace doctor {

// The files at or below `paths`, sorted, but for those in the folders `left_out` and the files of our own
// dumps.
std::vector<std::filesystem::path> find_user_files(const std::vector<std::filesystem::path>& paths,
                                                   const std::vector<std::filesystem::path>& left_out);

// It has no rank if none of them is a dump or a job's log. What could not be read is in its `damage`. Throws
// UnusableInput for the logs of different runs.
Evidence read_user_files(const std::vector<std::filesystem::path>& files);

}  // namespace doctor
