// A kernel that fits any c10d operator of any PyTorch, because it takes the arguments as a stack of values.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "tracer/torch/call_recorder.hpp"

namespace doctor::tracer {

class BoxedKernel final : public c10::OperatorKernel {
 public:
  BoxedKernel(const Operator& description, const c10::FunctionSchema& schema, Locate locate)
      : recorder_(description, locate),
        places_(description, schema),
        arguments_(schema.arguments().size()),
        returns_work_(!schema.returns().empty()),
        from_anyone_(description.kind == OpKind::recv && places_.peer == Places::kNone) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    const Issued issued = CallRecorder::if_traced(
        keys, [&](Issued& issuing) { record(torch::jit::last(*stack, arguments_), issuing); });
    if (!returns_work_) nccl_doctor_begin_wait(issued.ticket, true);
    try {
      op.redispatchBoxed(below_tracer(keys), stack);
    } catch (...) {
      if (returns_work_) {
        nccl_doctor_withdraw(issued.ticket, &issued.call);
      } else {
        nccl_doctor_end_wait(issued.ticket, Outcome::failed);
      }
      throw;
    }
    if (!CallRecorder::was_recorded(issued)) return;
    if (!returns_work_) return nccl_doctor_end_wait(issued.ticket, Outcome::completed);
    c10::ivalue::Object& result = stack->back().toObjectRef();
    auto work = c10::static_intrusive_pointer_cast<c10d::Work>(result.getSlot(0).toCapsule());
    recorder_.watch(work, issued);
    if (work) result.setSlot(0, c10::IValue::make_capsule(std::move(work)));
  }

 private:
  using Values = c10::ArrayRef<c10::IValue>;
  using Tensors = c10::SmallVector<at::Tensor, 2>;

  // The schema has already fixed the class and the stack holds the object, so this skips toCustomClass's type
  // lookup and its counting of references.
  template <typename Class>
  static const Class* unboxed(const c10::IValue& object) {
    const void* capsule = object.toObjectRef().getSlot(0).internalToPointer();
    return static_cast<const Class*>(static_cast<const c10::intrusive_ptr_target*>(capsule));
  }

  // The tensors of a Tensor or a Tensor[], or the first list of a Tensor[][].
  static Tensors tensors_of(const c10::IValue& argument) {
    Values list = argument.isTensor() ? Values(argument) : argument.toListRef();
    if (!list.empty() && !list[0].isTensor()) list = list[0].toListRef();
    Tensors tensors;
    for (const c10::IValue& item : list) tensors.push_back(item.toTensor());
    return tensors;
  }

  void record(Values values, Issued& issued) const {
    const Tensors own = tensors_of(values[places_.own]);
    Arguments arguments{.own = own,
                        .group = unboxed<c10d::ProcessGroup>(values.at(places_.group)),
                        .peer = from_anyone_ ? kAnyPeer : 0};
    if (places_.reduction != Places::kNone)
      arguments.reduction = unboxed<c10d::ReduceOp>(values[places_.reduction]);
    if (places_.peer != Places::kNone) arguments.peer = values[places_.peer].toInt();
    if (places_.tag != Places::kNone) arguments.tag = values[places_.tag].toInt();
    if (places_.async != Places::kNone) arguments.synchronous = !values[places_.async].toBool();
    const PeerSizes sizes = peer_sizes(values, *arguments.group);
    recorder_.issue(arguments, &sizes, issued);
  }

  [[nodiscard]] PeerSizes peer_sizes(Values values, const c10d::ProcessGroup& group) const {
    const auto of_list = [&](std::size_t place) { return PeerSizes::of_list(tensors_of(values[place])); };
    switch (recorder_.layout()) {
      case Layout::gather_list:
        return {{}, of_list(0)};
      case Layout::scatter_list:
        return {of_list(1), {}};
      case Layout::both_lists:
        return {of_list(1), of_list(0)};
      case Layout::splits:
        return PeerSizes::of_splits(values[0].toTensor(), values[1].toTensor(), group,
                                    values[3].toIntVector(), values[4].toIntVector());
      default:
        return {};
    }
  }

  CallRecorder recorder_;
  Places places_;
  std::size_t arguments_;
  bool returns_work_;
  bool from_anyone_;
};

}  // namespace doctor::tracer
