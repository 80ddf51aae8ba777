"""Healthy: rank 0 spends 13 s writing a checkpoint to slow storage while the
other ranks wait in a barrier, then training carries on."""

import tempfile
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


def save_checkpoint(state: dict[str, torch.Tensor]) -> None:
    with tempfile.TemporaryFile() as file:
        for _ in range(13):
            torch.save(state, file)
            file.flush()
            time.sleep(1)


dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
model = DDP(nn.Linear(8, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.01)

for step in range(1, 13):
    model(torch.randn(4, 8)).pow(2).mean().backward()
    opt.step()
    opt.zero_grad()
    if step == 8:
        if rank == 0:
            save_checkpoint(model.module.state_dict())
        dist.barrier()
    if step > 8:
        time.sleep(1)  # so that the warning is withdrawn while the job runs, and not by its last report
dist.barrier()
dist.destroy_process_group()
