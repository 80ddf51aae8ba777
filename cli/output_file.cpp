#include "cli/output_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "analyzer/read/dump.hpp"
#include "monitor/dump_folder.hpp"
#include "monitor/say.hpp"

namespace doctor {
namespace {

namespace fs = std::filesystem;

bool is_within(const fs::path& file, const std::vector<std::string>& inputs) {
  return std::ranges::any_of(inputs, [&](const std::string& input) {
    std::error_code error;
    const fs::path whole = fs::canonical(input, error);
    return !error && std::ranges::mismatch(whole, file).in1 == whole.end();
  });
}

// Evidence cannot be made again, and `--html *.log` names a log as the page. So the only file with
// anything in it that is replaced is one that begins as ours do.
void check_replaceable(const fs::path& file, std::string_view start, const std::vector<std::string>& inputs) {
  const bool among_inputs = is_within(file, inputs);
  if (among_inputs && (file.extension() == kTraceExtension || file.filename() == kRunFileName))
    throw std::runtime_error("it would be taken for part of the dump. Choose another name");
  if (!fs::exists(file) || (fs::is_empty(file) && !among_inputs)) return;
  std::string head(start.size(), '\0');
  std::ifstream(file).read(head.data(), std::ssize(head));
  if (head != start)
    throw std::runtime_error("it exists, and is not our own output. Remove it, or choose another name");
}

}  // namespace

bool save_output(const std::string& name, std::string_view content, std::string_view start,
                 const std::vector<std::string>& inputs) {
  try {
    if (fs::exists(name) && !fs::is_regular_file(name)) {
      const Descriptor stream(open(name.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY));
      if (!stream || !write_all(stream.get(), content))
        throw std::system_error(errno, std::generic_category());
      return true;
    }
    const fs::path file = fs::weakly_canonical(fs::absolute(name));
    check_replaceable(file, start, inputs);
    replace_file(file, content);
    return true;
  } catch (const std::system_error& error) {
    say(fmt::format("cannot write {}: {}", name, error.code().message()));
  } catch (const std::runtime_error& error) {
    say(fmt::format("will not write {}: {}", name, error.what()));
  }
  return false;
}

}  // namespace doctor
