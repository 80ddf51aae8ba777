"""One rank takes the maximum where the others sum. Nothing blocks, and the metric is wrong."""

import sys

import torch
import torch.distributed as dist
from torch import nn

FIXED = "--fixed" in sys.argv

dist.init_process_group("gloo")
rank = dist.get_rank()
model = nn.Linear(8, 1)
opt = torch.optim.SGD(model.parameters(), lr=0.01)

for step in range(6):
    loss = model(torch.randn(4, 8)).pow(2).mean()
    loss.backward()
    debugging = rank == 1 and step == 3 and not FIXED
    dist.all_reduce(loss.detach(), dist.ReduceOp.MAX if debugging else dist.ReduceOp.SUM)  # the bug
    opt.step()
    opt.zero_grad()
dist.destroy_process_group()
