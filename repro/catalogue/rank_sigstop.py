"""One rank is frozen mid-training, as by a debugger, a cgroup freezer or a
wedged node. It keeps its sockets open and none of its threads run."""

import os
import signal

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
model = DDP(nn.Linear(8, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.01)

for step in range(12):
    if rank == 2 and step == 4:
        os.kill(os.getpid(), signal.SIGSTOP)
    model(torch.randn(4, 8)).pow(2).mean().backward()
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
