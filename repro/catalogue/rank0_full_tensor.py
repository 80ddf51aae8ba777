"""Only rank 0 saves a tensor-parallel model, and full_tensor() is an all-gather.
The other ranks wait for the save in a barrier.
After https://github.com/huggingface/transformers/pull/48569"""

import sys
import tempfile

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

FIXED = "--fixed" in sys.argv


def save_model(model: nn.Module) -> None:
    is_main = dist.get_rank() == 0
    if is_main or FIXED:
        state = model.state_dict()
        for name, value in state.items():
            if isinstance(value, DTensor):
                state[name] = value.full_tensor()  # the bug
    if is_main:
        with tempfile.TemporaryFile() as file:
            torch.save(state, file)
    dist.barrier()


dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (dist.get_world_size(),))
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 24), nn.ReLU(), nn.Linear(24, 8))
parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
opt = torch.optim.SGD(model.parameters(), lr=0.01)

for step in range(1, 11):
    model(torch.randn(4, 8)).pow(2).mean().backward()
    opt.step()
    opt.zero_grad()
    if step % 5 == 0:
        save_model(model)
dist.destroy_process_group()
