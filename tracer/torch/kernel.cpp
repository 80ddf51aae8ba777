// The native tracer: one boxed kernel on the BackendSelect key of every c10d operator. It records the
// call, passes it on, and watches the Work that comes back. It runs without the GIL and never takes it.
//
// It is compiled into the trainer, and by build_native.py against a Python job's own PyTorch.
#include "tracer/torch/kernel.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/api/include/torch/version.h>
#include <torch/library.h>

#include <optional>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "tracer/interface.hpp"
#include "tracer/torch/operators.hpp"
#include "tracer/torch/watched_work.hpp"

namespace doctor::tracer {
namespace {

using Arguments = c10::ArrayRef<c10::IValue>;

// The schema has already fixed the class and the stack holds the object, so this skips toCustomClass's type
// lookup and its counting of references.
template <typename Class>
const Class* unboxed(const c10::IValue& object) {
  const void* capsule = object.toObjectRef().getSlot(0).internalToPointer();
  return static_cast<const Class*>(static_cast<const c10::intrusive_ptr_target*>(capsule));
}

bool has_inflight_registry() {
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 6
  return c10d::allow_inflight_collective_as_graph_input();
#else
  return false;
#endif
}

class Kernel final : public c10::OperatorKernel {
 public:
  Kernel(const Operator& description, const c10::FunctionSchema& schema, CallStack call_stack)
      : operator_(description),
        call_stack_(call_stack),
        arguments_(schema.arguments().size()),
        returns_work_(!schema.returns().empty()),
        group_(find(schema, {"process_group"}).value_or(0)),
        reduction_(find(schema, {"reduce_op"})),
        peer_(find(schema, {"root_rank", "dst", "src"})),
        tag_(find(schema, {"tag"})),
        async_(find(schema, {"async_op", "asyncOp"})) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    const c10::DispatchKeySet below =
        keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
    Issued issued;
    // Meta tensors are a compiler's dry run: nothing is sent.
    const bool traced = !keys.has_backend(c10::BackendComponent::MetaBit) && nccl_doctor_prepare_issue();
    if (traced) {
      try {
        record(torch::jit::last(*stack, arguments_), issued);
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
        // The back end will refuse bad arguments in its own words. If it takes them, kOperationMissed is set.
      }
    }
    if (!returns_work_) nccl_doctor_begin_wait(issued.ticket, true);
    try {
      op.redispatchBoxed(below, stack);
    } catch (...) {
      if (returns_work_) {
        nccl_doctor_withdraw(issued.ticket, &issued.call);
      } else {
        nccl_doctor_end_wait(issued.ticket, Outcome::failed);
      }
      throw;
    }
    if (issued.ticket == 0) {
      if (traced) nccl_doctor_set_flags(process_flag::kOperationMissed);
    } else if (!returns_work_) {
      nccl_doctor_end_wait(issued.ticket, Outcome::completed);
    } else {
      watch(stack->back(), issued);
    }
  }

 private:
  struct Issued {
    Ticket ticket = 0;
    Call call;
    Backend backend = Backend::other;
    bool synchronous = false;
  };

  static std::optional<std::size_t> find(const c10::FunctionSchema& schema,
                                         std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (const auto index = schema.argumentIndexWithName(name)) return *index;
    }
    return std::nullopt;
  }

  void record(Arguments arguments, Issued& issued) const {
    const Arguments own = tensors_of(arguments[operator_.own]);
    if (own.empty()) return;
    const auto* group = unboxed<c10d::ProcessGroup>(arguments[group_]);
    const bool on_device = !own[0].toTensor().is_cpu();
    const std::uint64_t bound = nccl_doctor_find_group(reinterpret_cast<std::uintptr_t>(group), on_device);
    issued.backend = static_cast<Backend>(bound >> 32);
    issued.synchronous = async_ && !arguments[*async_].toBool();

    Call& call = issued.call;
    call.kind = operator_.kind;
    call.group = static_cast<std::uint32_t>(bound);
    call.stack = call_stack_();
    if (issued.backend == Backend::gloo) call.flags |= op_flag::kGloo;
    if (on_device) call.flags |= op_flag::kDetached;
    if (reduction_)
      call.reduction = static_cast<Reduction>(unboxed<c10d::ReduceOp>(arguments[*reduction_])->op_ + 1);
    if (peer_) call.peer = static_cast<std::int32_t>(arguments[*peer_].toInt());
    if (!peer_ && call.kind == OpKind::recv) call.peer = kAnyPeer;
    if (tag_ && issued.backend != Backend::nccl)
      call.tag = static_cast<std::int32_t>(arguments[*tag_].toInt());
    if (operator_.layout != Layout::no_data) describe_tensor(own[0].toTensor(), call);

    if (operator_.layout == Layout::single) {
      issued.ticket = nccl_doctor_issue(&call);
    } else {
      issue_with_sizes(arguments, *group, issued);
    }
  }

  [[gnu::noinline]] void issue_with_sizes(Arguments arguments, const c10d::ProcessGroup& group,
                                          Issued& issued) const {
    Call& call = issued.call;
    if (operator_.layout == Layout::coalesced)
      coalesce(tensors_of(arguments[operator_.own]).slice(1), issued);
    const PeerSizes sizes = peer_sizes(arguments, group);
    if (operator_.layout == Layout::splits) call.count = sizes.send.at(0) / call.item_size;
    sizes.attach_if_uneven(call);
    issued.ticket = nccl_doctor_issue(&call);
  }

  // Gloo joins the tensors into one operation. NCCL posts one for each, so each takes a position, and
  // the Work is tied to the last.
  static void coalesce(Arguments rest, Issued& issued) {
    for (const c10::IValue& next : rest) {
      if (issued.backend == Backend::gloo) {
        issued.call.count += next.toTensor().numel();
        issued.call.dimensions = 0;
      } else {
        nccl_doctor_close(nccl_doctor_issue(&issued.call));
        describe_tensor(next.toTensor(), issued.call);
      }
    }
  }

  PeerSizes peer_sizes(Arguments arguments, const c10d::ProcessGroup& group) const {
    switch (operator_.layout) {
      case Layout::gather_list:
        return {{}, PeerSizes::of_list(arguments[0])};
      case Layout::scatter_list:
        return {PeerSizes::of_list(arguments[1]), {}};
      case Layout::both_lists:
        return {PeerSizes::of_list(arguments[1]), PeerSizes::of_list(arguments[0])};
      case Layout::splits:
        return {PeerSizes::of_splits(arguments[1].toTensor(), arguments[4], group.getSize()),
                PeerSizes::of_splits(arguments[0].toTensor(), arguments[3], group.getSize())};
      default:
        return {};
    }
  }

  void watch(const c10::IValue& result, const Issued& issued) {
    auto work = c10::static_intrusive_pointer_cast<c10d::Work>(result.toObjectRef().getSlot(0).toCapsule());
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
    result.toObjectRef().setSlot(0, c10::IValue::make_capsule(c10::make_intrusive<WatchedWork<>>(
                                        std::move(work), issued.ticket, issued.call, tracked)));
  }

  // Only Gloo's futures on the CPU mean "finished", and its sends and receives have none. The callback
  // holds an integer alone, so that it keeps no tensor alive.
  bool track(c10d::Work& work, const Issued& issued) {
    if (issued.call.flags != op_flag::kGloo || is_point_to_point(operator_.kind) ||
        lacks_future_.load(std::memory_order_relaxed)) {
      return false;
    }
    try {
      work.getFuture()->addCallback([ticket = issued.ticket](c10::ivalue::Future& future) {
        nccl_doctor_finish(ticket, future.hasError() ? Outcome::failed : Outcome::completed);
      });
      return true;
    } catch (const std::exception&) {
      lacks_future_.store(true, std::memory_order_relaxed);
      return false;
    }
  }

  Operator operator_;
  CallStack call_stack_;
  std::size_t arguments_;
  bool returns_work_;
  std::size_t group_;
  std::optional<std::size_t> reduction_;
  std::optional<std::size_t> peer_;
  std::optional<std::size_t> tag_;
  std::optional<std::size_t> async_;
  std::atomic<bool> lacks_future_{false};
};

}  // namespace

bool register_kernels(CallStack call_stack) noexcept {
  try {
    auto library = std::make_unique<torch::Library>(torch::Library::IMPL, "c10d",
                                                    c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
    for (const auto& description : kOperators) {
      const auto op = c10::Dispatcher::singleton().findSchema({std::string("c10d::") + description.name, ""});
      if (!op) continue;
      library->impl(description.name, torch::CppFunction::makeFromBoxedFunctor(
                                          std::make_unique<Kernel>(description, op->schema(), call_stack)));
    }
    // Never freed: a collective may still be issued while static objects are being destroyed.
    return library.release() != nullptr;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace doctor::tracer
