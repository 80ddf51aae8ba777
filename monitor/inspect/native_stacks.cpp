#include "monitor/inspect/native_stacks.hpp"

#include <elfutils/libdwfl.h>

#include <boost/core/demangle.hpp>
#include <cstring>

#include "analyzer/activity.hpp"
#include "monitor/inspect/snapshot.hpp"
#include "monitor/proc_file.hpp"

namespace doctor {
namespace {

constexpr std::size_t kMaxFrames = 48;
constexpr std::size_t kMaxName = 200;

// libdw's standard search may ask a debuginfod server.
int no_separate_debug_file(Dwfl_Module* /*module*/, void** /*data*/, const char* /*name*/,
                           Dwarf_Addr /*base*/, const char* /*file*/, const char* /*link*/, GElf_Word /*crc*/,
                           char** /*found*/) {
  return -1;
}

constexpr Dwfl_Callbacks kFiles{.find_elf = dwfl_linux_proc_find_elf,
                                .find_debuginfo = no_separate_debug_file};

constexpr Dwfl_Thread_Callbacks kSnapshot{
    .next_thread = [](Dwfl*, void*, void**) { return 0; },
    .get_thread =
        [](Dwfl*, pid_t, void* snapshot, void** of_thread) {
          *of_thread = snapshot;
          return true;
        },
    .memory_read =
        [](Dwfl*, Dwarf_Addr address, Dwarf_Word* word, void* argument) {
          const auto& snapshot = *static_cast<const Snapshot*>(argument);
          const std::uint64_t offset = address - snapshot.stack_pointer;
          if (offset > snapshot.stack.size() || snapshot.stack.size() - offset < sizeof *word) return false;
          std::memcpy(word, snapshot.stack.data() + offset, sizeof *word);
          return true;
        },
    .set_initial_registers =
        [](Dwfl_Thread* thread, void* argument) {
          const auto& snapshot = *static_cast<const Snapshot*>(argument);
          for (const auto& [number, value] : snapshot.registers)
            dwfl_thread_state_registers(thread, number, 1, &value);
          dwfl_thread_state_register_pc(thread, snapshot.program_counter);
          return true;
        }};

int collect_address(Dwfl_Frame* frame, void* argument) {
  auto& addresses = *static_cast<std::vector<Dwarf_Addr>*>(argument);
  Dwarf_Addr address = 0;
  bool is_current = false;
  if (!dwfl_frame_pc(frame, &address, &is_current)) return DWARF_CB_ABORT;
  addresses.push_back(is_current ? address : address - 1);  // a return address is past its call
  return addresses.size() < kMaxFrames ? DWARF_CB_OK : DWARF_CB_ABORT;
}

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

}  // namespace

bool add_native_stacks(InspectedProcess& process) {
  const Descriptor memory(open((proc_path(process.pid) / "mem").c_str(), O_RDONLY | O_CLOEXEC));
  if (!memory) return errno != EACCES && errno != EPERM;
  const std::unique_ptr<Dwfl, decltype(&dwfl_end)> session(dwfl_begin(&kFiles), dwfl_end);
  Snapshot current;
  if (!session || dwfl_linux_proc_report(session.get(), process.pid) != 0 ||
      dwfl_report_end(session.get(), nullptr, nullptr) != 0 ||
      !dwfl_attach_state(session.get(), nullptr, process.pid, &kSnapshot, &current)) {
    return true;
  }
  std::map<Dwarf_Addr, Frame> known;  // each look-up scans a library's whole symbol table
  for (InspectedThread& thread : process.threads) {
    auto snapshot = thread.id != 0 ? take_snapshot(process.pid, thread.id, memory.get()) : std::nullopt;
    if (!snapshot) continue;
    current = std::move(*snapshot);
    std::vector<Dwarf_Addr> addresses;
    dwfl_getthread_frames(session.get(), thread.id, collect_address, &addresses);
    for (const Dwarf_Addr address : addresses) {
      Dwfl_Module* module = dwfl_addrmodule(session.get(), address);
      if (module == nullptr) continue;
      if (!known.contains(address)) known[address] = frame_at(module, address);
      thread.native.push_back(known[address]);
    }
  }
  return true;
}

}  // namespace doctor
