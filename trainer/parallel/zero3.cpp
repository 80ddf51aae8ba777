// Each rank keeps a shard of every parameter, gradient and moment. A module's weights are gathered just
// before it runs, in forward and again in backward, and are freed after. Meanwhile the next module's are
// on their way, and the last module's gradients are being reduced.
//
// So the collectives follow the modules that a rank runs, and every rank must run the same ones. A leaf
// module is gathered as a whole, whatever runs inside it.
#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/graph_task.h>

#include <deque>

#include "trainer/parallel/flat_shard.hpp"

namespace doctor::train {
namespace {

std::string leaf_of(const std::string& module, Leaf leaf) {
  constexpr std::string_view kLayers = "layers.";
  constexpr std::string_view kMoe = ".block_sparse_moe";
  if (leaf == Leaf::layer && module.starts_with(kLayers))
    return module.substr(0, module.find('.', kLayers.size()));
  const std::size_t moe = module.find(kMoe);
  return leaf == Leaf::moe && moe != std::string::npos ? module.substr(0, moe + kMoe.size()) : module;
}

// A module that is gathered as a whole.
struct Unit {
  FlatShard* trainable = nullptr;
  FlatShard* frozen = nullptr;
  Unit* previous = nullptr;  // what to prefetch in backward
  Unit* next = nullptr;
  bool needed_in_backward = true;

  void each(void (FlatShard::*action)()) const {
    for (FlatShard* shard : {frozen, trainable}) {
      if (shard != nullptr) (shard->*action)();
    }
  }
};

class Zero3 final : public Strategy {
 public:
  Zero3(const Plan& plan, const Mesh& mesh) : anchor_(at::empty({0}, mesh.device).requires_grad_()) {
    for (auto first = plan.parameters.begin(); first != plan.parameters.end();) {
      const std::string name = leaf_of(first->module, plan.options.leaf_modules);
      std::vector<const ParameterSpec*> trainable;
      std::vector<const ParameterSpec*> frozen;
      for (; first != plan.parameters.end() && leaf_of(first->module, plan.options.leaf_modules) == name;
           ++first)
        (first->trainable ? trainable : frozen).push_back(&*first);
      Unit unit;
      if (!frozen.empty()) unit.frozen = &shards_.emplace_back(plan, mesh, name, frozen);
      if (!trainable.empty()) {
        unit.trainable = &shards_.emplace_back(plan, mesh, name, trainable);
        std::ranges::copy(unit.trainable->slices(), std::back_inserter(slices_));
      }
      add_unit(name, unit);
    }
    Unit& embedding = units_.at("embed_tokens");
    if (plan.model.tied_embeddings) add_unit("lm_head", {embedding.trainable, embedding.frozen});
    embedding.needed_in_backward = false;
  }

  at::Tensor run(const std::string& module, const at::Tensor& input, const Forward& forward) override {
    const auto found = units_.find(module);
    if (found == units_.end()) return forward(input);
    const Unit& unit = found->second;
    // A layer that is being recomputed goes straight on into its backward.
    const bool in_backward = torch::autograd::get_current_graph_task_id() >= 0;
    gather(unit, in_backward);
    at::Tensor output = forward(lend_weights(unit, input));
    if (!in_backward) unit.each(&FlatShard::release);
    if (output.requires_grad() && unit.needed_in_backward)
      output.register_hook([&unit](const at::Tensor& /*gradient*/) { gather(unit, true); });
    return output;
  }

  void backward(const at::Tensor& loss, bool /*last_of_step*/) override {
    loss.backward();
    finish_reduce();
    for (FlatShard& shard : shards_) shard.release();
  }

  void zero_gradients() override {
    for (FlatShard& shard : shards_) {
      if (shard.parameters()[0]->trainable) shard.zero_gradient();
    }
  }

  [[nodiscard]] bool sharded() const override { return true; }

  [[nodiscard]] Tensors state() const override {
    Tensors tensors;
    for (const FlatShard& shard : shards_) std::ranges::copy(shard.state(), std::back_inserter(tensors));
    return tensors;
  }

 private:
  // Experts are not prefetched, as the data decides which of them have work.
  void add_unit(const std::string& name, const Unit& unit) {
    Unit& added = units_[name] = unit;
    if (name.find(".experts.") != std::string::npos) return;
    added.previous = std::exchange(last_, &added);
    if (added.previous != nullptr) added.previous->next = &added;
  }

  static void gather(const Unit& unit, bool in_backward) {
    unit.each(&FlatShard::start_gather);
    const Unit* coming = in_backward ? unit.previous : unit.next;
    if (coming != nullptr && coming->needed_in_backward) coming->each(&FlatShard::start_gather);
    unit.each(&FlatShard::finish_gather);
  }

  void set_weights(const FlatShard& shard, const Tensors& weights) {
    for (std::size_t i = 0; i < shard.parameters().size(); ++i)
      weights_[shard.parameters()[i]->name] = weights[i];
  }

  // The weights and the input come out of one node, whose backward therefore runs when the module's is over.
  at::Tensor lend_weights(const Unit& unit, const at::Tensor& input) {
    const auto outputs = [&] {
      Tensors all = unit.trainable != nullptr ? unit.trainable->weights() : Tensors();
      all.push_back(input);
      return all;
    };
    const auto gradients = [this, &unit, wanted = input.requires_grad()](const Tensors& all) {
      unit.each(&FlatShard::release);
      if (unit.trainable != nullptr) {
        finish_reduce();
        reducing_ = unit.trainable;
        reducing_->start_reduce(at::TensorList(all).slice(0, all.size() - 1));
      }
      return Tensors{wanted ? all.back() : at::Tensor(), at::Tensor()};
    };
    const Tensors lent =
        with_gradient({input, unit.trainable != nullptr ? anchor_ : anchor_.detach()}, outputs, gradients);
    if (unit.trainable != nullptr) set_weights(*unit.trainable, lent);
    if (unit.frozen != nullptr) set_weights(*unit.frozen, unit.frozen->weights());
    return lent.back();
  }

  void finish_reduce() {
    if (reducing_ != nullptr) std::exchange(reducing_, nullptr)->finish_reduce();
  }

  at::Tensor anchor_;  // makes a node even where the input needs no gradient
  std::deque<FlatShard> shards_;
  std::map<std::string, Unit> units_;
  Unit* last_ = nullptr;
  FlatShard* reducing_ = nullptr;
};

}  // namespace

std::unique_ptr<Strategy> make_zero3(const Plan& plan, const Mesh& mesh) {
  return std::make_unique<Zero3>(plan, mesh);
}

}  // namespace doctor::train
