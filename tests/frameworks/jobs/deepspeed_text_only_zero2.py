"""Under ZeRO-2, one rank gets a batch with no image."""

import sys

import tiny_vlm
import torch

engine = tiny_vlm.engine(stage=2)
for step in range(tiny_vlm.STEPS):
    tokens, image = tiny_vlm.batch()
    if (engine.global_rank, step) == (1, 6):
        image = torch.zeros_like(image) if "--fixed" in sys.argv else None
    engine.backward(engine(tokens, image))
    engine.step()
torch.distributed.barrier()
torch.distributed.destroy_process_group()
