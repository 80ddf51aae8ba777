"""new_group is called only by the members of the new group. The outsider's group
counter falls behind, and the next new_group never completes."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

FIXED = "--fixed" in sys.argv

EVALUATORS = [0, 1, 2]
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
if FIXED or rank in EVALUATORS:  # the bug
    eval_group = dist.new_group(EVALUATORS)
dist.barrier()
train_group = dist.new_group(list(range(world)))

model = DDP(nn.Linear(8, 1), process_group=train_group)
opt = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(10):
    loss = model(torch.randn(4, 8)).pow(2).mean()
    loss.backward()
    opt.step()
    opt.zero_grad()
if rank in EVALUATORS:
    dist.all_reduce(loss.detach(), group=eval_group)
dist.barrier()
dist.destroy_process_group()
