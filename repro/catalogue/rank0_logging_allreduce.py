"""The loss is averaged for logging inside an `if rank == 0` block, so rank 0's
scalar all-reduce meets the other ranks' gradient all-reduce."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

FIXED = "--fixed" in sys.argv


def global_mean(value: torch.Tensor) -> float:
    value = value.detach().clone()
    dist.all_reduce(value)
    return float(value / dist.get_world_size())


dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
model = DDP(nn.Linear(8, 8))
opt = torch.optim.SGD(model.parameters(), lr=0.01)

for step in range(1, 13):
    loss = model(torch.randn(4, 8)).pow(2).mean()
    loss.backward()
    opt.step()
    opt.zero_grad()
    if (FIXED or rank == 0) and step % 4 == 0:
        print(f"step {step} loss {global_mean(loss):.3f}")  # the bug
dist.barrier()
dist.destroy_process_group()
