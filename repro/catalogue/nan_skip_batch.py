"""One rank skips a batch whose loss is NaN. Its all-reduces still match the others'
in size, one step out of phase, so nothing blocks until the end of the epoch."""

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
batches = torch.randn(48, 4, 8)
batches[15, 0, 0] = float("nan")

for batch in batches[rank::world]:
    loss = model(batch).pow(2).mean()
    finite = loss.isfinite().int()
    if FIXED:
        dist.all_reduce(finite, dist.ReduceOp.MIN)
    if not finite:
        continue  # the bug
    loss.backward()
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
