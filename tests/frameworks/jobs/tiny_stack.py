"""A stack of layers that ZeRO-3 prefetches, and a training in which rank 1 takes another route at step 7."""

import tiny_vlm
import torch
from torch import nn

USUAL = range(6)


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(32, 32) for _ in USUAL)

    def forward(self, hidden, route):
        for index in route:
            layer = self.layers[index]
            hidden = hidden + layer(hidden)
        return hidden.pow(2).mean()


def train(route, on_every_rank):
    engine = tiny_vlm.engine(
        Stack,
        stage=3,
        stage3_param_persistence_threshold=40,
        stage3_prefetch_bucket_size=3000,
        stage3_max_reuse_distance=0,
    )
    for step in range(tiny_vlm.STEPS):
        departs = step == 7 and (engine.global_rank == 1 or on_every_rank)
        engine.backward(engine(torch.randn(4, 32), route if departs else USUAL))
        engine.step()
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
