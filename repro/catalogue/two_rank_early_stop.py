"""Two ranks, so there is no majority: one stops early on its local loss and goes to the barrier."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

FIXED = "--fixed" in sys.argv

dist.init_process_group("gloo")
rank = dist.get_rank()
model = DDP(nn.Linear(8, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.01)
validation_loss = [[0.9] * 12, [0.9] * 6 + [0.1] * 6][rank]

for loss in validation_loss:
    if FIXED:
        total = torch.tensor(loss)
        dist.all_reduce(total)
        loss = total.item() / 2
    if loss < 0.2:  # the bug
        break
    model(torch.randn(4, 8)).pow(2).mean().backward()
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
