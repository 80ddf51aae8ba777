// The native tracer: a kernel on the BackendSelect key of every c10d operator.
//
// It is compiled into the trainer, and by build_native.py against a Python job's own PyTorch.
#include "tracer/torch/kernel.hpp"

#include <torch/library.h>

#include "tracer/torch/boxed_kernel.hpp"
#include "tracer/torch/typed_kernel.hpp"

namespace doctor::tracer {
namespace {

using c10::DispatchKey;

// The parameters that some PyTorch versions have and others lack, each as a list of one or of none.
template <typename Options = c10d::AllreduceOptions>
auto async_parameter() {
  if constexpr (requires { &Options::asyncOp; }) {
    return std::tuple<bool>();
  } else {
    return std::tuple<>();
  }
}

template <typename Options = c10d::AllreduceOptions>
auto config_parameter() {
  if constexpr (requires { &Options::config; }) {
    return std::tuple<decltype(Options::config)>();
  } else {
    return std::tuple<>();
  }
}

template <typename... Lists>
using Joined = decltype(std::tuple_cat(std::declval<Lists>()...));

class Registrar {
 public:
  explicit Registrar(Locate locate) : locate_(locate) {}

  void add(const Operator& description) {
    const auto op = c10::Dispatcher::singleton().findSchema({std::string("c10d::") + description.name, ""});
    if (!op || add_if_typed(description, *op)) return;
    auto kernel = std::make_unique<BoxedKernel>(description, op->schema(), locate_);
    library_.impl(description.name,
                  torch::dispatch(DispatchKey::BackendSelect,
                                  torch::CppFunction::makeFromBoxedFunctor(std::move(kernel))));
  }

 private:
  bool add_if_typed(const Operator& description, const c10::OperatorHandle& op) {
    using std::tuple;
    using List = at::TensorList;
    using Tensor = at::Tensor&;
    using Group = const GroupPointer&;
    using Reduction = const ReductionPointer&;
    using Number = std::int64_t;
    using Async = decltype(async_parameter());
    using Config = decltype(config_parameter());
    using Rest = Joined<Async, tuple<Number>, Config>;
    using WithList = tuple<std::vector<at::Tensor>, WorkPointer>;
    using WithTensor = tuple<at::Tensor, WorkPointer>;

    const std::string_view name = description.name;
    if (name == "allreduce_") {
      using Sparse = const std::optional<at::Tensor>&;
      return add_typed<WithList, tuple<List, Group, Reduction, Sparse>, Rest>(description, op);
    }
    if (name == "broadcast_")
      return add_typed<WithList, tuple<List, Group, Number, Number, bool, Number>, Config>(description, op);
    if (name == "_allgather_base_")
      return add_typed<WithTensor, tuple<Tensor, Tensor, Group, bool, Number>, Config>(description, op);
    if (name == "_reduce_scatter_base_") {
      return add_typed<WithTensor, tuple<Tensor, Tensor, Group, Reduction, bool, Number>, Config>(description,
                                                                                                  op);
    }
    if (name == "allgather_into_tensor_coalesced_")
      return add_typed<WorkPointer, tuple<List, List, Group>, Async, Config>(description, op);
    if (name == "reduce_scatter_tensor_coalesced_")
      return add_typed<WorkPointer, tuple<List, List, Group, Reduction>, Rest>(description, op);
    if (name == "alltoall_base_")
      return add_typed<WorkPointer, tuple<Tensor, Tensor, Group, Splits, Splits>, Rest>(description, op);
    if (name == "send" || name == "recv_")
      return add_typed<WorkPointer, tuple<List, Group, Number, Number>>(description, op);
    return false;
  }

  // Returns false if this PyTorch gives the operator another signature.
  template <typename Result, typename... Lists>
  [[gnu::cold]] bool add_typed(const Operator& description, const c10::OperatorHandle& op) {
    using Kernel = TypedKernel<Result, Joined<Lists...>>;
    const bool has_own_autograd = op.hasKernelForDispatchKey(DispatchKey::Autograd);
    for (const DispatchKey key :
         {DispatchKey::BackendSelect, DispatchKey::AutogradCPU, DispatchKey::AutogradCUDA}) {
      if (key != DispatchKey::BackendSelect && (has_own_autograd || op.hasKernelForDispatchKey(key)))
        continue;
      std::optional<Kernel> kernel;
      try {
        kernel.emplace(description, op, locate_, key);
      } catch (const c10::Error&) {
        return false;
      }
      library_.impl(description.name, torch::dispatch(key, std::move(*kernel)));
    }
    return true;
  }

  Locate locate_;
  torch::Library library_{torch::Library::IMPL, "c10d", std::nullopt, __FILE__, __LINE__};
};

}  // namespace

bool register_kernels(Locate locate) noexcept {
  try {
    auto registrar = std::make_unique<Registrar>(locate);
    for (const Operator& description : kOperators) registrar->add(description);
    // Never freed: a collective may still be issued while static objects are being destroyed.
    return registrar.release() != nullptr;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace doctor::tracer
