#include "trainer/loop/save.hpp"

#include <ATen/ops/zeros.h>

#include "trainer/files/model_files.hpp"
#include "trainer/files/output_folder.hpp"
#include "trainer/model/weights.hpp"
#include "trainer/plan/resume.hpp"

namespace doctor::train {
namespace {

namespace fs = std::filesystem;

// A slice's own value, or one of its moments.
struct Piece {
  std::string name;
  Slice slice;
};

void append(AtomicFile& file, const at::Tensor& tensor) {
  const at::Tensor dense = tensor.cpu().contiguous();
  file.write({static_cast<const char*>(dense.data_ptr()), dense.nbytes()});
}

at::Tensor whole_of(const Saver& saver, const Slice& slice) {
  const ParameterSpec& parameter = *slice.parameter;
  if (!saver.strategy.sharded()) return join_parts(saver.mesh, parameter, slice.value);
  // Slices are uneven, so each rank puts its own among zeros. Summing the bits keeps the sign of a zero.
  const at::Tensor local = at::zeros(local_shape(saver.mesh, parameter), saver.mesh.device);
  local.view(-1).narrow(0, slice.offset, slice.value.numel()).copy_(slice.value);
  saver.mesh.data.all_reduce(local.view(at::kInt), parameter.name)->wait();
  return join_parts(saver.mesh, parameter, local);
}

void save_pieces(const Saver& saver, const fs::path& path, const std::vector<Piece>& pieces) {
  const at::NoGradGuard no_grad;
  std::vector<TensorHeader> headers;
  for (const Piece& piece : pieces) headers.push_back({piece.name, piece.slice.parameter->shape});
  auto file = saver.mesh.world.rank() == 0 ? std::optional(begin_safetensors(path, headers)) : std::nullopt;
  for (const Piece& piece : pieces) {
    const at::Tensor whole = whole_of(saver, piece.slice);
    if (file) append(*file, whole);
  }
  if (file) file->commit();
}

void drop_old_checkpoints(const Options& options) {
  auto saved = checkpoints_in(options.output_dir);
  for (; options.save_total_limit > 0 && std::ssize(saved) > options.save_total_limit;
       saved.erase(saved.begin()))
    remove_checkpoint(saved.begin()->second);
}

}  // namespace

void Saver::save_model(const fs::path& folder) const {
  std::vector<Piece> pieces;
  for (const Slice& slice : strategy.slices()) pieces.push_back({slice.parameter->stored, slice});
  save_pieces(*this, folder / weights_file(plan.options), pieces);
  if (mesh.world.rank() == 0) write_model_files(folder, plan);
}

void Saver::save_checkpoint(std::int64_t step) const {
  const fs::path checkpoint = checkpoint_path(plan.options.output_dir, step);
  const fs::path partial = partial_name(checkpoint);
  if (mesh.world.rank() == 0) {
    remove_all(partial);
    create_directory(partial);
  }
  save_model(partial);
  std::vector<Piece> pieces;
  for (const auto& [slice, moments] : optimizer.entries()) {
    for (std::size_t i = 0; i < moments.size() && moments[i].defined(); ++i)
      pieces.push_back(
          {slice.parameter->stored + kMomentNames[i], {slice.parameter, moments[i], slice.offset}});
  }
  save_pieces(*this, partial / kOptimizerFile, pieces);
  if (mesh.world.rank() != 0) return;
  write_trainer_state(partial, plan, step);
  remove_checkpoint(checkpoint);
  publish(checkpoint);
  drop_old_checkpoints(plan.options);
}

void Saver::save_frozen_weights() const {
  if (mesh.world.rank() != 0 || plan.options.lora_rank == 0 || !plan.options.model_id.empty()) return;
  const fs::path folder = base_model_folder(plan.options);
  create_directory(folder);
  std::vector<TensorHeader> headers;
  for (const ParameterSpec& parameter : plan.parameters) {
    if (!parameter.trainable) headers.push_back({parameter.stored, parameter.shape});
  }
  AtomicFile file = begin_safetensors(folder / "model.safetensors", headers);
  for (const ParameterSpec& parameter : plan.parameters) {
    if (!parameter.trainable) append(file, initial_weight(plan, parameter));
  }
  file.commit();
  write_model_config(folder, plan);
}

void Saver::save_logits(const at::Tensor& tokens, const at::Tensor& logits) const {
  if (mesh.world.rank() != 0) return;
  AtomicFile file =
      begin_safetensors(plan.options.output_dir / "logits.safetensors",
                        {{"input_ids", tokens.sizes().vec(), "I64"}, {"logits", logits.sizes().vec()}});
  append(file, tokens);
  append(file, logits.detach());
  file.commit();
}

}  // namespace doctor::train
