#include "trainer/files/model_files.hpp"

#include "trainer/files/json_file.hpp"
#include "trainer/files/mapped_file.hpp"

namespace doctor::train {
namespace {

namespace fs = std::filesystem;

void write_file(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

void write_adapter_config(const fs::path& folder, const Options& options) {
  write_json_file(folder / "adapter_config.json",
                  {{"peft_type", "LORA"},
                   {"task_type", options.task_type},
                   {"base_model_name_or_path", fs::absolute(base_model_folder(options)).string()},
                   {"r", options.lora_rank},
                   {"lora_alpha", options.lora_alpha},
                   {"lora_dropout", options.lora_dropout},
                   {"target_modules", options.lora_target_modules},
                   {"bias", "none"}});
}

}  // namespace

void write_model_config(const fs::path& folder, const Plan& plan) {
  write_file(folder / "config.json", plan.model.json);
}

void write_model_files(const fs::path& folder, const Plan& plan) {
  const Options& options = plan.options;
  // Given both a model and an adapter, transformers would put an earlier run's on top of this one's.
  if (options.lora_rank > 0) {
    write_adapter_config(folder, options);
    for (const char* name : {"config.json", "model.safetensors"}) remove(folder / name);
  } else {
    write_model_config(folder, plan);
    for (const char* name : {"adapter_config.json", "adapter_model.safetensors"}) remove(folder / name);
  }
  const bool own_tokenizer = !options.model_id.empty() && options.tokenizer == "auto";
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
                           "chat_template.jinja", "generation_config.json"}) {
    if (own_tokenizer && exists(options.model_id / name)) {
      write_file(folder / name, MappedFile(options.model_id / name).bytes());
    } else if (options.overwrite_output_dir) {
      remove(folder / name);
    }
  }
}

}  // namespace doctor::train
