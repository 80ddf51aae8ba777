"""transformers' Trainer. A callback stops training when a file appears, and only rank 1 sees the file."""

import sys
from pathlib import Path

import tiny_llama
import torch
import torch.distributed as dist
from transformers import Trainer, TrainerCallback, TrainingArguments

FIXED = "--fixed" in sys.argv


class StopOnRequest(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        request = Path(f"stop-on-node-{args.process_index}")
        if args.process_index == 1 and state.global_step == 7:
            request.touch()
        stop = torch.tensor(int(request.exists()))
        if FIXED:
            dist.all_reduce(stop, dist.ReduceOp.MAX)
        if stop:  # the bug
            control.should_training_stop = True


arguments = TrainingArguments(**tiny_llama.ARGUMENTS)
trainer = Trainer(tiny_llama.model(), arguments, train_dataset=tiny_llama.rows(), callbacks=[StopOnRequest()])
trainer.train()
trainer.accelerator.wait_for_everyone()
