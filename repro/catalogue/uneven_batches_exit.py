"""The batch count does not divide by the world size; the last rank runs out
of data first and exits with status 0 while the others are still training."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

FIXED = "--fixed" in sys.argv

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = DDP(nn.Linear(8, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.01)
batches = torch.randn(27, 4, 8)
if FIXED:
    batches = batches[: len(batches) // world * world]
mine = batches[rank::world]  # the bug

for batch in mine:
    model(batch).pow(2).mean().backward()
    opt.step()
    opt.zero_grad()
dist.destroy_process_group()
