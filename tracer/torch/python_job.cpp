// The native tracer's entry point in a Python job, where a call's stack is the thread's Python frames.
#include "tracer/torch/python_job.hpp"

#include <array>
#include <bit>
#include <span>
#include <string>

#include "tracer/interface.hpp"
#include "tracer/torch/kernel.hpp"
#include "tracer/torch/python_frames.h"

namespace doctor::tracer {
namespace {

std::uint32_t intern_frame(const python_frame& frame) {
  if (const std::uint32_t known = nccl_doctor_lookup(frame.key)) return known;
  std::array<char, 2048> text{};
  const std::size_t size = describe_python_frame(&frame, text.data(), text.size());
  return nccl_doctor_add_entry(EntryKind::frame, text.data(), size, true, frame.key);
}

[[gnu::cold]] std::uint32_t add_stack(std::span<const python_frame> frames, std::uint64_t key) {
  // Python compiles a `finally` block twice, so the path of an exception through it is a new stack too.
  mention_exception_in_hand();
  std::string text = "frames=";
  for (const python_frame& frame : frames) {
    const std::uint32_t id = intern_frame(frame);
    if (id == 0) return 0;
    text += std::to_string(id) + ' ';
  }
  text.back() = '\0';
  return nccl_doctor_add_entry(EntryKind::stack, text.data(), text.size(), true, key);
}

[[gnu::hot]] void locate(Call& call) {
  std::array<python_frame, 128> room;  // left uninitialised: this is the hot path
  const void* subject = nullptr;
  const std::span frames(room.data(), read_python_frames(room.data(), room.size(), &subject));
  if (frames.empty()) return;
  if (subject != nullptr)
    call.label =
        static_cast<std::uint16_t>(nccl_doctor_label_of_object(reinterpret_cast<std::uintptr_t>(subject)));
  std::uint64_t key = frames.size();
  for (const python_frame& frame : frames) key = (std::rotl(key, 27) ^ frame.key) * 0x9e3779b97f4a7c15;
  call.stack = nccl_doctor_lookup(key);
  if (call.stack == 0) call.stack = add_stack(frames, key);
}

}  // namespace

std::uint32_t intern_call_stack() {
  Call call;
  locate(call);
  return call.stack;
}

}  // namespace doctor::tracer

extern "C" __attribute__((visibility("default"))) bool nccl_doctor_register_kernels() noexcept {
  return doctor::tracer::register_kernels(doctor::tracer::locate);
}
