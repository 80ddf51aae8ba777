"""Under ZeRO-3, one rank drops a layer that it has prefetched, and so gathers the next one twice."""

import sys

import tiny_vlm
import torch
from torch import nn


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(32, 32) for _ in range(6))

    def forward(self, hidden, dropped):
        for index, layer in enumerate(self.layers):
            if index != dropped:
                hidden = hidden + layer(hidden)
        return hidden.pow(2).mean()


engine = tiny_vlm.engine(
    Stack,
    stage=3,
    stage3_param_persistence_threshold=40,
    stage3_prefetch_bucket_size=3000,
    stage3_max_reuse_distance=0,
)
for step in range(tiny_vlm.STEPS):
    drops = step == 7 and (engine.global_rank == 1 or "--fixed" in sys.argv)
    engine.backward(engine(torch.randn(4, 32), 3 if drops else None))
    engine.step()
torch.distributed.barrier()
torch.distributed.destroy_process_group()
