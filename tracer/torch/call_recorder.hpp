// Records the calls of one c10d operator, and watches the Work that comes back. It runs without the GIL and
// never takes it.
#pragma once

#include <ATen/core/function_schema.h>
#include <torch/csrc/api/include/torch/version.h>

#include <optional>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "tracer/interface.hpp"
#include "tracer/torch/kernel.hpp"
#include "tracer/torch/operators.hpp"
#include "tracer/torch/watched_work.hpp"

namespace doctor::tracer {

using WorkPointer = c10::intrusive_ptr<c10d::Work>;

// Where an operator has the arguments that we read.
struct Places {
  static constexpr std::uint8_t kNone = 0xff;

  Places(const Operator& description, const c10::FunctionSchema& schema)
      : own(static_cast<std::uint8_t>(description.own)),
        group(find(schema, {"process_group"})),
        reduction(find(schema, {"reduce_op"})),
        peer(find(schema, {"root_rank", "dst", "src"})),
        tag(find(schema, {"tag"})),
        async(find(schema, {"async_op", "asyncOp"})) {}

  static std::uint8_t find(const c10::FunctionSchema& schema, std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (const auto index = schema.argumentIndexWithName(name)) return static_cast<std::uint8_t>(*index);
    }
    return kNone;
  }

  std::uint8_t own, group, reduction, peer, tag, async;
};

// What was in those places. It points into the call's own arguments.
struct Arguments {
  c10::ArrayRef<at::Tensor> own;
  const c10d::ProcessGroup* group = nullptr;
  const c10d::ReduceOp* reduction = nullptr;
  std::int64_t peer = 0;
  std::int64_t tag = 0;
  bool synchronous = false;
};

struct Issued {
  bool traced = false;
  Ticket ticket = 0;
  Call call;
  Backend backend = Backend::other;
  bool synchronous = false;
};

inline c10::DispatchKeySet below_tracer(c10::DispatchKeySet keys) {
  return keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
}

class CallRecorder {
 public:
  CallRecorder(const Operator& description, Locate locate)
      : locate_(locate), kind_(description.kind), layout_(description.layout) {}

  [[nodiscard]] Layout layout() const { return layout_; }

  // `record` is to call issue().
  template <typename Record>
  static Issued if_traced(c10::DispatchKeySet keys, Record record) {
    Issued issued;
    // Meta tensors are a compiler's dry run: nothing is sent.
    issued.traced = !keys.has_backend(c10::BackendComponent::MetaBit) && nccl_doctor_prepare_issue();
    try {
      if (issued.traced) record(issued);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The back end will refuse bad arguments in its own words. If it takes them, kOperationMissed is set.
    }
    return issued;
  }

  [[gnu::hot, gnu::noinline]] void issue(const Arguments& arguments, const PeerSizes* sizes,
                                         Issued& issued) const {
    if (arguments.own.empty()) return;
    describe(arguments, issued);
    Call& call = issued.call;
    if (layout_ == Layout::coalesced) coalesce(arguments.own.slice(1), issued);
    if (sizes != nullptr) {
      if (layout_ == Layout::splits) call.count = sizes->send.at(0) / call.item_size;
      sizes->attach_if_uneven(call);
    }
    issued.ticket = nccl_doctor_issue(&call);
  }

  // For a call that the back end has taken. Returns whether it was recorded.
  static bool was_recorded(const Issued& issued) {
    if (issued.ticket == 0 && issued.traced) nccl_doctor_set_flags(process_flag::kOperationMissed);
    return issued.ticket != 0;
  }

  // May put a Work of ours in the place of the back end's.
  [[gnu::hot, gnu::noinline]] void watch(WorkPointer& work, const Issued& issued) {
    // Another back end's Work may be a Python class, whose type the job can see. NCCL returns none for
    // a synchronous call. And the in-flight registry finds a Work by its address.
    if (!work || issued.backend == Backend::other || has_inflight_registry()) {
      const bool tracked = work && track(*work, issued);
      nccl_doctor_update_open(issued.ticket, open_flag::kUnwatched | (tracked ? open_flag::kTracked : 0),
                              open_flag::kInCall);
      if (!tracked) nccl_doctor_close(issued.ticket);
      return;
    }
    // A synchronous caller waits at once, and the end of its wait says all that a callback would.
    const bool tracked = !issued.synchronous && track(*work, issued);
    nccl_doctor_update_open(issued.ticket, tracked ? open_flag::kTracked : 0, open_flag::kInCall);
    work = c10::make_intrusive<WatchedWork<>>(std::move(work), issued.ticket, issued.call, tracked);
  }

 private:
  static bool has_inflight_registry() {
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 6
    return c10d::allow_inflight_collective_as_graph_input();
#else
    return false;
#endif
  }

  void describe(const Arguments& arguments, Issued& issued) const {
    const bool on_device = !arguments.own[0].is_cpu();
    const std::uint64_t bound =
        nccl_doctor_find_group(reinterpret_cast<std::uintptr_t>(arguments.group), on_device);
    issued.backend = static_cast<Backend>(bound >> 32);
    issued.synchronous = arguments.synchronous;

    Call& call = issued.call;
    call.kind = kind_;
    call.group = static_cast<std::uint32_t>(bound);
    locate_(call);
    if (issued.backend == Backend::gloo) call.flags |= op_flag::kGloo;
    if (on_device) call.flags |= op_flag::kDetached;
    if (arguments.reduction != nullptr) call.reduction = static_cast<Reduction>(arguments.reduction->op_ + 1);
    call.peer = static_cast<std::int32_t>(arguments.peer);
    if (issued.backend != Backend::nccl) call.tag = static_cast<std::int32_t>(arguments.tag);
    if (layout_ != Layout::no_data) describe_tensor(arguments.own[0], call);
  }

  // Gloo joins the tensors into one operation. NCCL posts one for each, so each takes a position, and
  // the Work is tied to the last.
  [[gnu::noinline]] static void coalesce(c10::ArrayRef<at::Tensor> rest, Issued& issued) {
    for (const at::Tensor& next : rest) {
      if (issued.backend == Backend::gloo) {
        issued.call.count += next.numel();
        issued.call.dimensions = 0;
      } else {
        nccl_doctor_close(nccl_doctor_issue(&issued.call));
        describe_tensor(next, issued.call);
      }
    }
  }

  // Only Gloo's futures on the CPU mean "finished", and its sends and receives have none. The callback
  // holds an integer alone, so that it keeps no tensor alive.
  bool track(c10d::Work& work, const Issued& issued) {
    if (issued.call.flags != op_flag::kGloo || is_point_to_point(kind_) ||
        std::atomic_ref(lacks_future_).load(std::memory_order_relaxed)) {
      return false;
    }
    try {
      work.getFuture()->addCallback([ticket = issued.ticket](c10::ivalue::Future& future) {
        nccl_doctor_finish(ticket, future.hasError() ? Outcome::failed : Outcome::completed);
      });
      return true;
    } catch (const std::exception&) {
      std::atomic_ref(lacks_future_).store(true, std::memory_order_relaxed);
      return false;
    }
  }

  Locate locate_;
  OpKind kind_;
  Layout layout_;
  bool lacks_future_ = false;  // no std::atomic, as the dispatcher moves a typed kernel
};

}  // namespace doctor::tracer
