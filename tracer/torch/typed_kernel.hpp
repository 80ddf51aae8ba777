// A kernel with a c10d operator's own C++ signature, for those that a training step calls.
//
// Packing a call's arguments into a stack of values, and unpacking them, costs more than recording the call.
// PyTorch does it to every c10d call outside inference mode, for its autograd fallback, which then passes the
// call on untouched unless a gradient is wanted. So this kernel sits on the autograd keys too, and takes such
// a call straight to the back end. Any other call goes through the fallback, and meets us again at
// BackendSelect.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>

#include <tuple>

#include "tracer/torch/call_recorder.hpp"

namespace doctor::tracer {

using GroupPointer = c10::intrusive_ptr<c10d::ProcessGroup>;
using ReductionPointer = c10::intrusive_ptr<c10d::ReduceOp>;

template <typename Result, typename Parameters>
class TypedKernel;

template <typename Result, typename... Parameters>
class TypedKernel<Result, std::tuple<Parameters...>> {
 public:
  // Throws if the operator has another signature.
  TypedKernel(const Operator& description, const c10::OperatorHandle& op, Locate locate, c10::DispatchKey key)
      : op_(op.typed<Result(Parameters...)>()),
        recorder_(description, locate),
        places_(description, op.schema()),
        before_autograd_(key != c10::DispatchKey::BackendSelect) {}

  [[gnu::hot]] Result operator()(c10::DispatchKeySet keys, Parameters... values) {
    if (before_autograd_) {
      const c10::DispatchKeySet rest = keys & c10::after_autograd_keyset;
      // We are not on AutogradOther, so that key leads to what we stand in for.
      if (rest.highestPriorityTypeId() != c10::DispatchKey::BackendSelect ||
          ((requires_grad(values) || ...) && c10::GradMode::is_enabled())) {
        return op_.redispatch(rest.add(c10::DispatchKey::AutogradOther), std::forward<Parameters>(values)...);
      }
    }
    const Issued issued = CallRecorder::if_traced(keys, [&](Issued& issuing) { record(issuing, values...); });
    Result result = [&] {
      try {
        return op_.redispatch(below_tracer(keys), std::forward<Parameters>(values)...);
      } catch (...) {
        nccl_doctor_withdraw(issued.ticket, &issued.call);
        throw;
      }
    }();
    if (CallRecorder::was_recorded(issued)) recorder_.watch(work_in(result), issued);
    return result;
  }

 private:
  template <typename Value>
  static bool requires_grad(const Value& value) {
    if constexpr (std::is_same_v<Value, at::Tensor>) return value.requires_grad();
    if constexpr (std::is_same_v<Value, std::optional<at::Tensor>>) return value && value->requires_grad();
    if constexpr (std::is_same_v<Value, at::TensorList>)
      return std::ranges::any_of(value, &at::Tensor::requires_grad);
    return false;
  }

  static WorkPointer& work_in(Result& result) {
    if constexpr (std::is_same_v<Result, WorkPointer>) {
      return result;
    } else {
      return std::get<WorkPointer>(result);
    }
  }

  template <typename Value>
  void read(const Value& value, std::uint8_t place, Arguments& arguments) const {
    if constexpr (std::is_same_v<Value, at::Tensor> || std::is_same_v<Value, at::TensorList>) {
      if (place == places_.own) arguments.own = at::TensorList(value);
    } else if constexpr (std::is_same_v<Value, GroupPointer>) {
      arguments.group = value.get();
    } else if constexpr (std::is_same_v<Value, ReductionPointer>) {
      arguments.reduction = value.get();
    } else if constexpr (std::is_same_v<Value, std::int64_t>) {
      if (place == places_.peer) arguments.peer = value;
      if (place == places_.tag) arguments.tag = value;
    } else if constexpr (std::is_same_v<Value, bool>) {
      if (place == places_.async) arguments.synchronous = !value;
    }
  }

  void record(Issued& issued, const Parameters&... values) const {
    Arguments arguments;
    std::uint8_t place = 0;
    (read(values, place++, arguments), ...);
    if constexpr ((std::is_same_v<Parameters, Splits> || ...)) {
      const auto all = std::tie(values...);
      const PeerSizes sizes = PeerSizes::of_splits(std::get<0>(all), std::get<1>(all), *arguments.group,
                                                   std::get<3>(all), std::get<4>(all));
      recorder_.issue(arguments, &sizes, issued);
    } else {
      recorder_.issue(arguments, nullptr, issued);
    }
  }

  c10::TypedOperatorHandle<Result(Parameters...)> op_;
  CallRecorder recorder_;
  Places places_;
  bool before_autograd_;
};

}  // namespace doctor::tracer
