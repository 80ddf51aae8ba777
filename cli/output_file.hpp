#pragma once

#include <string>
#include <vector>

namespace doctor {

// Writes a file that the user has named. One that exists is replaced only if it begins with `start`, as
// `content` does. `inputs` are the paths of the evidence. Returns false, having said why, if it could not.
bool save_output(const std::string& name, std::string_view content, std::string_view start,
                 const std::vector<std::string>& inputs);

}  // namespace doctor
