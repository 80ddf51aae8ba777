"""Destroys a group right after a backward pass, many times. The model's is the last reference to it."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
for _ in range(60):
    model = DistributedDataParallel(torch.nn.Linear(8, 1), process_group=dist.new_group())
    model(torch.ones(8)).sum().backward()
    dist.destroy_process_group(model.process_group)
    del model
dist.destroy_process_group()
