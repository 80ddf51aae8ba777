// Every rank holds every parameter, and PyTorch's Reducer sums the gradients in buckets during backward.
// The ranks start alike because they read the same files or seed, so nothing is broadcast.
#include <ranges>
#include <torch/csrc/distributed/c10d/comm.hpp>
#include <torch/csrc/distributed/c10d/reducer.hpp>

#include "trainer/model/weights.hpp"
#include "trainer/parallel/strategy.hpp"

namespace doctor::train {
namespace {

using Buckets = std::vector<std::vector<std::size_t>>;

// The loss is already divided by every rank's targets, so this sums where PyTorch's own would average.
class SumHook final : public c10d::CppCommHookInterface<Group> {
 public:
  SumHook(const Group& group, std::vector<std::string> subjects)
      : CppCommHookInterface(group), subjects_(std::move(subjects)) {}

  c10::intrusive_ptr<c10::ivalue::Future> runHook(c10d::GradBucket& bucket) override {
    return state_.all_reduce(bucket.getBuffer(), subjects_[bucket.getIndex()])->getFuture();
  }

 private:
  std::vector<std::string> subjects_;
};

// Buckets decide the order of the sums. Rebuilding them after the first step, as PyTorch does, would
// make a resumed run differ from an unbroken one.
class FixedReducer final : public c10d::Reducer {
 public:
  template <typename... Arguments>
  explicit FixedReducer(const Arguments&... arguments) : Reducer(arguments...) {
    has_rebuilt_bucket_ = true;
  }
};

// In the order in which backward finishes them. The first is small, so that the network starts early.
Buckets buckets_of(const std::vector<Slice>& slices, std::int64_t cap) {
  Buckets buckets;
  std::int64_t room = 0;
  for (std::size_t i = slices.size(); i-- > 0;) {
    if (room <= 0) {
      room = buckets.empty() ? std::min<std::int64_t>(cap, c10d::kDefaultFirstBucketBytes) : cap;
      buckets.emplace_back();
    }
    buckets.back().push_back(i);
    room -= static_cast<std::int64_t>(slices[i].value.nbytes());
  }
  return buckets;
}

// Newer PyTorch's constructor takes a list of caps as well.
template <typename... Arguments>
std::unique_ptr<FixedReducer> new_reducer(const Arguments&... arguments) {
  if constexpr (std::is_constructible_v<c10d::Reducer, Arguments...>) {
    return std::make_unique<FixedReducer>(arguments...);
  } else {
    return std::make_unique<FixedReducer>(arguments..., std::vector<std::int64_t>());
  }
}

class Ddp final : public Strategy {
 public:
  Ddp(const Plan& plan, const Mesh& mesh) {
    for (const ParameterSpec& parameter : plan.parameters) {
      const at::Tensor value =
          local_part(mesh, parameter, initial_weight(plan, parameter))
              .to(mesh.device, parameter.trainable ? at::kFloat : compute_type(plan.options));
      weights_[parameter.name] = value.requires_grad_(parameter.trainable);
      if (parameter.trainable) slices_.push_back({&parameter, value});
    }
    make_reducer(plan.options, mesh.data);
  }

  ~Ddp() noexcept override = default;

  at::Tensor run(const std::string& /*module*/, const at::Tensor& input, const Forward& forward) override {
    return forward(input);
  }

  void backward(const at::Tensor& loss, bool last_of_step) override {
    if (last_of_step) {
      reducer_->prepare_for_forward();
      reducer_->prepare_for_backward({loss});
    }
    loss.backward();
  }

  void zero_gradients() override {
    for (const Slice& slice : slices_) slice.value.mutable_grad().reset();
  }

  [[nodiscard]] bool sharded() const override { return false; }

  [[nodiscard]] Tensors state() const override {
    Tensors tensors;
    for (const at::Tensor& weight : weights_ | std::views::values)
      tensors.insert(tensors.end(), {weight, weight.grad()});
    return tensors;
  }

 private:
  void make_reducer(const Options& options, const Group& group) {
    Tensors values;
    std::unordered_map<std::size_t, std::string> names;
    for (const Slice& slice : slices_) {
      names[values.size()] = slice.parameter->name;
      values.push_back(slice.value);
    }
    const auto cap = static_cast<std::int64_t>(options.ddp_bucket_cap_mb * (1 << 20));
    const Buckets buckets = buckets_of(slices_, cap);
    constexpr bool kGradientsAreBucketViews = true;
    constexpr bool kSkipUnusedBuckets = false;
    constexpr bool kPythonReducer = false;
    reducer_ = new_reducer(values, buckets, group.process_group(), std::vector<bool>(), cap,
                           options.ddp_find_unused_parameters, kGradientsAreBucketViews, names, cap,
                           kSkipUnusedBuckets, kPythonReducer);
    const auto in_setup = trace::Scope::phase("setup");
    if (options.ddp_find_unused_parameters) trace::remark("find_unused_parameters");
    std::vector<std::string> subjects;
    for (const auto& bucket : buckets)
      subjects.push_back("gradients up to " + slices_[bucket[0]].parameter->module);
    reducer_->register_comm_hook(std::make_unique<SumHook>(group, std::move(subjects)));
  }

  std::unique_ptr<FixedReducer> reducer_;
};

}  // namespace

std::unique_ptr<Strategy> make_ddp(const Plan& plan, const Mesh& mesh) {
  return std::make_unique<Ddp>(plan, mesh);
}

}  // namespace doctor::train
