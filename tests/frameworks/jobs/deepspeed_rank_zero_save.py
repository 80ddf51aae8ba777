"""Rank 0 alone saves under ZeRO-2, whose gradients are reduced in another group than the save's barrier."""

import sys

import tiny_vlm
import torch

engine = tiny_vlm.engine(stage=2)
for step in range(tiny_vlm.STEPS):
    engine.backward(engine(*tiny_vlm.batch()))
    engine.step()
    if step == 5 and (engine.global_rank == 0 or "--fixed" in sys.argv):
        engine.save_checkpoint("checkpoints")
torch.distributed.barrier()
torch.distributed.destroy_process_group()
