"""trl's SFTTrainer without packing. A metric gathers logits that each rank padded to its own longest text."""

import sys

import tiny_llama
from datasets import Dataset
from trl import SFTConfig, SFTTrainer

FIXED = "--fixed" in sys.argv


class WithConfidence(SFTTrainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        loss, outputs = super().compute_loss(model, inputs, True, num_items_in_batch)
        logits = outputs.logits.detach()
        if FIXED:
            logits = self.accelerator.pad_across_processes(logits, dim=1)
        logits = self.accelerator.gather_for_metrics(logits)  # the bug
        self.confidence = logits.softmax(-1).amax(-1).mean().item()
        return (loss, outputs) if return_outputs else loss


trainer = WithConfidence(
    tiny_llama.model(),
    SFTConfig(**tiny_llama.ARGUMENTS, packing=False, loss_type="nll"),
    train_dataset=Dataset.from_dict(tiny_llama.texts()),
    processing_class=tiny_llama.tokenizer(),
)
trainer.train()
