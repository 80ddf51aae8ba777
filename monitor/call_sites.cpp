#include "monitor/call_sites.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <map>

#include "monitor/inspect/symbols.hpp"

namespace doctor {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kBinary = "binary=";
constexpr std::string_view kAddress = "\0address="sv;

Frame look_up(const std::string& binary, Dwarf_Addr address) {
  Frame unnamed{.file = fmt::format("<{}+{:#x}>", binary, address)};
  const Symbols symbols = open_symbols();
  std::error_code ignored;
  if (!symbols || !std::filesystem::is_regular_file(binary, ignored)) return unnamed;
  Dwfl_Module* module = dwfl_report_elf(symbols.get(), binary.c_str(), binary.c_str(), -1, 0, true);
  dwfl_report_end(symbols.get(), nullptr, nullptr);
  const Frame frame = module != nullptr ? frame_at(module, address) : Frame{};
  return frame.line != 0 ? frame : unnamed;
}

}  // namespace

void name_call_sites(std::vector<ring::Entry>& entries) {
  static std::map<std::string, Frame> known;  // every rank has the same ones
  for (ring::Entry& entry : entries) {
    const std::size_t split = entry.text.find(kAddress);
    if (entry.kind != EntryKind::frame || !entry.text.starts_with(kBinary) || split == std::string::npos)
      continue;
    const auto [place, is_new] = known.try_emplace(entry.text);
    Frame& frame = place->second;
    if (is_new) {
      frame = look_up(entry.text.substr(kBinary.size(), split - kBinary.size()),
                      std::strtoull(entry.text.c_str() + split + kAddress.size(), nullptr, 10));
    }
    entry.text =
        fmt::format("file={1}{0}line={2}{0}function={3}{0}", '\0', frame.file, frame.line, frame.function);
  }
}

}  // namespace doctor
