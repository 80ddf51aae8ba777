"""transformers' Trainer. A callback evaluates on rank 0 alone, and evaluation gathers from every rank."""

import sys

import tiny_llama
from transformers import Trainer, TrainerCallback, TrainingArguments

FIXED = "--fixed" in sys.argv


class Evaluate(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step == 4:
            if state.is_world_process_zero or FIXED:  # the bug
                trainer.evaluate(rows[:8])


rows = tiny_llama.rows()
arguments = TrainingArguments(**tiny_llama.ARGUMENTS, gradient_accumulation_steps=2)
trainer = Trainer(tiny_llama.model(), arguments, train_dataset=rows, callbacks=[Evaluate()])
trainer.train()
