"""The ranks sample to different lengths from the model itself, as `engine.module.generate` does."""

import sys

import tiny_vlm
import torch

engine = tiny_vlm.engine(
    stage=3, stage3_param_persistence_threshold=0, stage3_max_reuse_distance=0, stage3_prefetch_bucket_size=0
)
for step in range(tiny_vlm.STEPS):
    engine.backward(engine(*tiny_vlm.batch()))
    engine.step()
    if step == 5:
        for _ in range(3 if "--fixed" in sys.argv else 3 + 2 * engine.global_rank):
            with torch.no_grad():
                engine.module(*tiny_vlm.batch())
torch.distributed.barrier()
torch.distributed.destroy_process_group()
