"""Each rank holds the same values in a layout of its own. With `apart`, rank 1 changes its last one."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor, Replicate, init_device_mesh

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
values = torch.randn(9, 13, generator=torch.Generator().manual_seed(0))
layouts = [
    values.clone(),
    torch.cat([torch.ones(2, 13), values, torch.ones(1, 13)])[2:-1],  # inside a larger storage
    values.t().contiguous().t(),
    values.double(),
]
local = layouts[rank]
weight = nn.Parameter(DTensor.from_local(local, init_device_mesh("cpu", (world,)), [Replicate()]))
optimizer = torch.optim.SGD([weight], lr=0)
for step in range(8):
    weight.grad = torch.ones_like(weight)
    if step == 3 and rank == 1 and sys.argv[1:] == ["apart"]:
        with torch.no_grad():
            weight.to_local()[-1, -1] += 1
    optimizer.step()
dist.barrier()
dist.destroy_process_group()
