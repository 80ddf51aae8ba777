#include "monitor/inspect/symbols.hpp"

#include <boost/core/demangle.hpp>

#include "analyzer/activity.hpp"

namespace doctor {
namespace {

constexpr std::size_t kMaxName = 200;

// libdw's standard search may ask a debuginfod server.
int no_separate_debug_file(Dwfl_Module* /*module*/, void** /*data*/, const char* /*name*/,
                           Dwarf_Addr /*base*/, const char* /*file*/, const char* /*link*/, GElf_Word /*crc*/,
                           char** /*found*/) {
  return -1;
}

constexpr Dwfl_Callbacks kFiles{.find_elf = dwfl_linux_proc_find_elf,
                                .find_debuginfo = no_separate_debug_file};

// Without its version, parameters and template arguments, which can run to pages.
std::string plain_name(const std::string& symbol) {
  const std::string bare = symbol.substr(0, symbol.find_first_of("@."));
  std::string full = bare.starts_with("_Z") ? boost::core::demangle(bare.c_str()) : bare;
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  for (std::size_t at = 0; (at = full.find(kAnonymous)) != std::string::npos;)
    full.erase(at, kAnonymous.size());
  std::string name;
  int depth = 0;
  for (const char letter : full) {
    if (letter == '<' || letter == '(') ++depth;
    if (depth == 0) name += letter;
    if (depth > 0 && (letter == '>' || letter == ')')) --depth;
  }
  if (name.ends_with(" const")) name.resize(name.rfind(' '));
  // A template's name comes with its return type.
  if (name.find("operator") == std::string::npos) name.erase(0, name.rfind(' ') + 1);
  return name.substr(0, kMaxName);
}

}  // namespace

Symbols open_symbols() {
  return {dwfl_begin(&kFiles), dwfl_end};
}

Frame frame_at(Dwfl_Module* module, Dwarf_Addr address) {
  const char* path = dwfl_module_info(module, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
  GElf_Off offset = 0;
  GElf_Sym entry{};
  const char* symbol = dwfl_module_addrinfo(module, address, &offset, &entry, nullptr, nullptr, nullptr);
  Frame frame{.file = path != nullptr ? path : "", .function = symbol != nullptr ? plain_name(symbol) : ""};
  // The interpreter's frames keep their binary's name, by which the analyzer knows them.
  if (Dwfl_Line* line = is_interpreters(frame) ? nullptr : dwfl_module_getsrc(module, address)) {
    if (const char* source = dwfl_lineinfo(line, nullptr, &frame.line, nullptr, nullptr, nullptr))
      frame.file = source;
  }
  return frame;
}

}  // namespace doctor
