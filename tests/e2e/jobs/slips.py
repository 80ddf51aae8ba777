"""A model with no wrapper, whose ranks part at step 3 and block only at the end. The argument says how."""

import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
weight = torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.01)

for step in range(12):
    loss = (weight * torch.randn(4)).pow(2).mean()
    if sys.argv[1] == "batch" and (rank, step) == (1, 3):
        continue
    loss.backward()
    dist.all_reduce(weight.grad)
    if sys.argv[1] == "log" and rank == 0 and step == 3:
        dist.all_reduce(loss.detach())
    optimizer.step()
    optimizer.zero_grad()
dist.barrier()
dist.destroy_process_group()
