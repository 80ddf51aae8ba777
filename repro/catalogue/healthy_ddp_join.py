"""Healthy: ranks have different numbers of batches, and Join shadows the missing
collectives from different call sites and at different step counts."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel as DDP

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
model = DDP(nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 1)))
opt = torch.optim.SGD(model.parameters(), lr=0.01)

for _ in range(2):
    with Join([model]):
        for batch in torch.randn(4 + 3 * rank, 4, 8):
            model(batch).pow(2).mean().backward()
            opt.step()
            opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
