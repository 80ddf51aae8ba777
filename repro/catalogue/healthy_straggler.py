"""Healthy but slow: rank 2 reads from a slow disk and arrives 0.45 s late at
every gradient all-reduce. The job finishes correctly."""

import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


def load_batch(latency: float) -> torch.Tensor:
    time.sleep(latency)
    return torch.randn(4, 8)


dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
model = DDP(nn.Linear(8, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.01)

for _ in range(30):
    model(load_batch(0.5 if rank == 2 else 0.05)).pow(2).mean().backward()
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
