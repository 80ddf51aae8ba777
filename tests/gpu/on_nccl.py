"""Runs a job of the catalogue, which asks for Gloo and the CPU, on NCCL and the first GPU."""

import os
import runpy
import sys

import torch
import torch.distributed as dist
from torch.distributed import device_mesh

os.environ["NCCL_HOSTID"] = f"doctor-{os.environ['RANK']}"
os.environ["LOCAL_RANK"] = "0"
init_process_group, init_device_mesh = dist.init_process_group, device_mesh.init_device_mesh


def on_nccl(_backend=None, *args, **kwargs):
    return init_process_group("nccl", *args, **kwargs)


def on_the_gpu(_device, *args, **kwargs):
    return init_device_mesh("cuda", *args, **kwargs)


def reset_on_the_cpu(linear, reset=torch.nn.Linear.reset_parameters):
    device = linear.weight.device
    reset(linear.cpu())
    linear.to(device)


def drawn_on_the_cpu(draw):
    """The job's fault may depend on its data, and a GPU draws other numbers from the same seed."""
    return lambda *args, **kwargs: draw(*args, **kwargs | {"device": "cpu"}).cuda()


torch.rand, torch.randn, torch.randint = map(drawn_on_the_cpu, (torch.rand, torch.randn, torch.randint))
dist.init_process_group = on_nccl
device_mesh.init_device_mesh = dist.init_device_mesh = on_the_gpu
torch.nn.Linear.reset_parameters = reset_on_the_cpu
torch.cuda.set_device(0)
torch.set_default_device("cuda")
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
