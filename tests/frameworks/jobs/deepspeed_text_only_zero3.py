"""Under ZeRO-3, one rank gets a batch with no image. The whole model is prefetched in one gather."""

import sys

import tiny_vlm
import torch

engine = tiny_vlm.engine(stage=3, stage3_param_persistence_threshold=0)
for step in range(tiny_vlm.STEPS):
    tokens, image = tiny_vlm.batch()
    if (engine.global_rank, step) == (1, 6):
        image = torch.zeros_like(image) if "--fixed" in sys.argv else None
    engine.backward(engine(tokens, image))
    engine.step()
torch.distributed.barrier()
torch.distributed.destroy_process_group()
