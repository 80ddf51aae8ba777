"""A circular pipeline. After warm-up the first stage also receives before it
sends, so every stage waits for its predecessor."""

import sys

import torch
import torch.distributed as dist
from torch import nn

FIXED = "--fixed" in sys.argv

WARMUP_STEPS = 4
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(rank)
model = nn.Linear(8, 8)
opt = torch.optim.SGD(model.parameters(), lr=0.01)
before, after = (rank - 1) % world, (rank + 1) % world
inbox = torch.randn(4, 8)

for step in range(10):
    out = model(inbox)
    out.pow(2).mean().backward()
    if rank == 0 and (FIXED or step < WARMUP_STEPS):
        dist.send(out.detach(), after)
        dist.recv(inbox, before)
    else:
        dist.recv(inbox, before)  # the bug
        dist.send(out.detach(), after)
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
