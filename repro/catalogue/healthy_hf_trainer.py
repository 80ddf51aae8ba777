"""Healthy: a Hugging Face Trainer run on a tiny random Llama, with gradient
accumulation, logging and distributed evaluation."""

import tempfile

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2
)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(64, (72, 12))]
args = TrainingArguments(
    output_dir=tempfile.gettempdir(),
    use_cpu=True,
    ddp_backend="gloo",
    report_to="none",
    per_device_train_batch_size=2,
    num_train_epochs=1,
    logging_steps=4,
    save_strategy="no",
    disable_tqdm=True,
    ddp_find_unused_parameters=False,
    gradient_accumulation_steps=2,
    eval_strategy="steps",
    eval_steps=3,
)
trainer = Trainer(LlamaForCausalLM(config), args, train_dataset=rows, eval_dataset=rows[:12])
trainer.train()
