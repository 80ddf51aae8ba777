#include "monitor/inspect/native_stacks.hpp"

#include <cstring>

#include "monitor/inspect/snapshot.hpp"
#include "monitor/inspect/symbols.hpp"
#include "monitor/proc_file.hpp"

namespace doctor {
namespace {

constexpr std::size_t kMaxFrames = 48;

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

}  // namespace

bool add_native_stacks(InspectedProcess& process) {
  const Descriptor memory(open((proc_path(process.pid) / "mem").c_str(), O_RDONLY | O_CLOEXEC));
  if (!memory) return errno != EACCES && errno != EPERM;
  const Symbols session = open_symbols();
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
