"""Rank 1 runs out of batches, destroys the group, and takes a while over saving its state."""

import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank = dist.get_rank()
model = DistributedDataParallel(torch.nn.Linear(2, 1))  # it keeps the connections open
for _ in range(4 - rank):
    model(torch.ones(2)).sum().backward()
dist.destroy_process_group()
time.sleep(5)
Path("saved").touch()
