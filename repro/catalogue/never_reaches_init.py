"""Each rank waits for its data shard to be staged before init_process_group.
The staging manifest is one short, so the last rank polls forever."""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

FIXED = "--fixed" in sys.argv


def wait_for_shard(shard: str, staged: set[str]) -> None:
    while shard not in staged:  # the bug
        time.sleep(0.5)


world = int(os.environ["WORLD_SIZE"])
manifest = {f"shard-{i}" for i in range(world if FIXED else world - 1)}
wait_for_shard(f"shard-{os.environ['RANK']}", manifest)

dist.init_process_group("gloo")
model = DDP(nn.Linear(8, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(10):
    model(torch.randn(4, 8)).pow(2).mean().backward()
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
