"""The torchtitan report: composable replicate() on top of tensor parallelism. The
optimizer's parameters never receive a gradient, so the loss never goes down."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed._composable.replicate import replicate
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

FIXED = "--fixed" in sys.argv

dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))
parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
if FIXED:
    fully_shard(model, mesh=mesh["dp"])
else:
    replicate(model, device_mesh=mesh["dp"])  # the bug
opt = torch.optim.SGD(model.parameters(), lr=0.01)
torch.manual_seed(mesh["dp"].get_local_rank())

for _ in range(40):
    model(torch.randn(4, 8)).pow(2).mean().backward()
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
