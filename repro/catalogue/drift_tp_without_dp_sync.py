"""Tensor parallelism on a (dp, tp) mesh with nothing reducing gradients over dp.
The tp collectives look healthy while the two replicas drift apart."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

FIXED = "--fixed" in sys.argv

dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))
parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
opt = torch.optim.SGD(model.parameters(), lr=0.01)
torch.manual_seed(mesh["dp"].get_local_rank())

for _ in range(40):
    loss = model(torch.randn(4, 8)).pow(2).mean()
    loss.backward()
    for parameter in model.parameters() if FIXED else ():  # the bug
        dist.all_reduce(parameter.grad.to_local(), group=mesh.get_group("dp"))
    opt.step()
    opt.zero_grad()
    dist.all_reduce(loss.detach(), group=mesh.get_group("dp"))
dist.barrier()
dist.destroy_process_group()
