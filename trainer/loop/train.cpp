// The training loop. Each --bug removes one safeguard here, but for those in decoder.cpp and
// combinations.cpp.
#include "trainer/loop/train.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <torch/version.h>

#include "tracer/interface.hpp"
#include "tracer/torch/kernel.hpp"
#include "trainer/files/output_folder.hpp"
#include "trainer/loop/fault.hpp"
#include "trainer/loop/journal.hpp"
#include "trainer/loop/sampler.hpp"
#include "trainer/loop/save.hpp"
#include "trainer/loop/schedule.hpp"
#include "trainer/model/decoder.hpp"
#include "trainer/model/weights.hpp"
#include "trainer/plan/provenance.hpp"
#include "trainer/say.hpp"

namespace doctor::train {
namespace {

using trace::Scope;

// What the ranks add up at the end of a step.
enum Total : std::uint8_t { kLoss, kCorrect, kSquaredNorm, kTotals };

// The optimizer must get the tensors that the strategy computes with. Those of the model as it was loaded
// have been replaced by their parts, and never get a gradient.
std::vector<Slice> slices_to_update(const Plan& plan, const Strategy& strategy) {
  if (plan.options.bug != Bug::stale_optimizer) return strategy.slices();
  std::vector<Slice> as_loaded;
  for (const ParameterSpec& parameter : plan.parameters) {
    if (parameter.trainable) as_loaded.push_back({&parameter, initial_weight(plan, parameter)});
  }
  return as_loaded;
}

at::Tensor summed_loss(const at::Tensor& logits, const at::Tensor& targets) {
  return at::cross_entropy_loss(logits.flatten(0, 1), targets.flatten(), {}, at::Reduction::Sum, kNoTarget);
}

class Trainer {
 public:
  Trainer(const Plan& plan, const Mesh& mesh)
      : plan_(plan),
        options_(plan.options),
        mesh_(mesh),
        strategy_(options_.strategy == StrategyName::ddp ? make_ddp(plan, mesh) : make_zero3(plan, mesh)),
        decoder_(plan, mesh, *strategy_),
        optimizer_(plan, mesh, slices_to_update(plan, *strategy_)),
        sampler_(optimizer_, *strategy_, mesh),
        saver_{plan, mesh, *strategy_, optimizer_},
        batches_(plan.rows, plan.batch, options_.shuffle ? std::optional(options_.seed) : std::nullopt) {}

  void run() {
    begin();
    for (std::int64_t done = plan_.first_step; done < plan_.steps; ++done) {
      auto metrics = train_step(done);
      if (!metrics) break;
      if (is_due(options_.evaluation_strategy, options_.eval_steps, metrics->step))
        metrics->eval_loss = evaluate();
      if (journal_) journal_->add(*metrics);
      if (journal_ && records_loss(metrics->step))
        trace::note("loss", std::to_string(done), fmt::format("{}", metrics->loss));
      if (is_due(options_.save_strategy, options_.save_steps, metrics->step)) {
        const auto phase = Scope::phase("checkpoint");
        saver_.save_checkpoint(metrics->step);
      }
    }
    finish();
  }

 private:
  // Nothing is written until every rank has seen the output folder as it was.
  void begin() {
    const auto phase = Scope::phase("setup");
    mesh_.world.barrier();
    if (mesh_.world.rank() != 0) return;
    prepare_output_folder(options_, plan_.first_step);
    journal_.emplace(plan_);
    journal_->print(describe(plan_, mesh_.device.is_cpu()));
    saver_.save_frozen_weights();
  }

  void finish() {
    const auto phase = Scope::phase("closing");
    mesh_.world.barrier();
    saver_.save_model(options_.output_dir);
    mesh_.world.barrier();
    if (journal_) journal_->print("Saved to " + options_.output_dir.string());
  }

  // Returns nothing if this rank has run out of data.
  std::optional<StepMetrics> train_step(std::int64_t done) {
    const auto started = std::chrono::steady_clock::now();
    const auto in_step = Scope::phase("data");
    inject_fault(options_, mesh_.world.rank(), done);
    const StepData data = batches_.at(done, mesh_.data.rank());
    const at::Tensor totals = at::zeros({kTotals}, at::device(mesh_.device).dtype(at::kDouble));
    strategy_->zero_gradients();
    for (std::int64_t i = 0; i < std::ssize(data.batches); ++i) {
      // A rank that has no rows left runs the filler, because the others need its collectives.
      if (data.batches[i].only_filler && options_.bug == Bug::uneven_batches) {
        trace::data_ran_out();
        return std::nullopt;
      }
      const at::Tensor loss =
          forward(data.batches[i], done * options_.gradient_accumulation_steps + i, totals);
      const auto phase = Scope::phase("backward");
      strategy_->backward(loss / data.targets, i + 1 == std::ssize(data.batches));
    }

    const auto phase = Scope::phase("optimizer");
    totals[kSquaredNorm] = squared_norm_share(*strategy_, mesh_);
    mesh_.world.all_reduce(totals, "loss and gradient norm")->wait();
    const double counted = data.targets * mesh_.tensor_size();
    StepMetrics metrics{.step = done + 1,
                        .epoch = (done + 1.0) / batches_.steps_per_epoch(),
                        .loss = totals[kLoss].item<double>() / counted,
                        .token_accuracy = totals[kCorrect].item<double>() / counted,
                        .grad_norm = std::sqrt(totals[kSquaredNorm].item<double>()),
                        .learning_rate = learning_rate_at(options_, done, plan_.steps),
                        .tokens = data.targets};
    if (!std::isfinite(metrics.grad_norm))
      throw std::runtime_error(
          fmt::format("the gradients of step {} are not finite. Lower --learning_rate", metrics.step));
    const double clip = options_.max_grad_norm > 0 ? options_.max_grad_norm / (metrics.grad_norm + 1e-6) : 1;
    sampler_.before_step();
    optimizer_.step(metrics.step, metrics.learning_rate, std::min(clip, 1.0));
    trace::step();
    metrics.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
    if (state_bytes_ == 0) state_bytes_ = state_bytes(*strategy_, optimizer_);
    metrics.state_bytes = state_bytes_;
    return metrics;
  }

  at::Tensor forward(const Batch& batch, std::int64_t pass, const at::Tensor& totals) {
    const auto phase = Scope::phase("forward");
    const at::Tensor tokens = on_device(batch, batch.tokens);
    const at::Tensor targets = on_device(batch, batch.targets);
    const at::Tensor logits = decoder_.logits(tokens, pass);
    if (options_.save_logits && pass == 0) saver_.save_logits(tokens, logits);
    at::Tensor loss = summed_loss(logits, targets);
    totals[kLoss].add_(loss.detach());
    totals[kCorrect].add_(count_correct(logits.detach(), targets));
    return loss;
  }

  // Ranks exchange counts, because without packing their logits differ in length.
  at::Tensor count_correct(const at::Tensor& logits, const at::Tensor& targets) {
    if (options_.bug != Bug::unpadded_gather) return (logits.argmax(-1) == targets).sum();
    const at::Tensor all_logits = mesh_.data.gathered(logits, "logits");
    const at::Tensor all_targets = mesh_.data.gathered(targets, "targets");
    return (all_logits.argmax(-1) == all_targets).sum(at::kDouble) / mesh_.data.size();
  }

  double evaluate() {
    const auto phase = Scope::phase("evaluation");
    const at::NoGradGuard no_grad;
    const BatchShape shape{.rows = static_cast<std::size_t>(options_.per_device_eval_batch_size),
                           .ranks = plan_.batch.ranks};
    Batches batches(plan_.eval_rows, shape, std::nullopt);
    const at::Tensor loss = at::zeros({1}, at::device(mesh_.device).dtype(at::kDouble));
    double targets = 0;
    for (std::int64_t i = 0; i < batches.steps_per_epoch(); ++i) {
      const StepData data = batches.at(i, mesh_.data.rank());
      const Batch& batch = data.batches[0];
      loss.add_(summed_loss(decoder_.logits(on_device(batch, batch.tokens), std::nullopt),
                            on_device(batch, batch.targets)));
      targets += data.targets;
    }
    mesh_.data.all_reduce(loss, "loss")->wait();
    return loss.item<double>() / targets;
  }

  [[nodiscard]] at::Tensor on_device(const Batch& batch, const std::vector<std::int64_t>& values) const {
    return at::tensor(values).view({batch.rows, batch.length}).to(mesh_.device);
  }

  [[nodiscard]] bool is_due(Cadence cadence, std::int64_t every, std::int64_t step) const {
    if (cadence == Cadence::epoch) return step % batches_.steps_per_epoch() == 0 || step == plan_.steps;
    return cadence == Cadence::steps && step % every == 0;
  }

  const Plan& plan_;
  const Options& options_;
  const Mesh& mesh_;
  std::unique_ptr<Strategy> strategy_;
  Decoder decoder_;
  Optimizer optimizer_;
  Sampler sampler_;
  Saver saver_;
  Batches batches_;
  std::optional<Journal> journal_;
  std::int64_t state_bytes_ = 0;
};

}  // namespace

int train_rank(const Plan& plan, const Placement& placement) {
  if (trace::join(placement) && !tracer::register_kernels(trace::locate))
    say("the collectives cannot be traced");
  // Outside the `try`, as destroying a group waits for its unfinished collectives.
  std::optional<Mesh> mesh;
  try {
    if (placement.local_rank == 0 && nccl_doctor_is_open()) {
      trace::note("version", "torch", TORCH_VERSION);
      for (const auto& [name, value] : provenance_of(plan)) trace::note("trainer", name, value);
    }
    mesh = join_mesh(plan.options, placement);
    Trainer(plan, *mesh).run();
    return 0;
  } catch (const std::exception& error) {
    const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
    const std::string message = torch_error != nullptr ? torch_error->what_without_backtrace() : error.what();
    say(fmt::format("rank {}: {}", placement.rank, message));
    trace::die(message);
  }
}

}  // namespace doctor::train
