"""https://github.com/huggingface/trl/issues/2879, for trl 0.15.0. SFTTrainer itself gathers the logits for
its token accuracy. Without packing, their length differs from rank to rank."""

import sys

import tiny_llama
from datasets import Dataset
from trl import SFTConfig, SFTTrainer

FIXED = "--fixed" in sys.argv

trainer = SFTTrainer(
    tiny_llama.model(),
    SFTConfig(**tiny_llama.ARGUMENTS, packing=FIXED, max_seq_length=16 if FIXED else 128),
    train_dataset=Dataset.from_dict(tiny_llama.texts()),
    processing_class=tiny_llama.tokenizer(),
)
trainer.train()
