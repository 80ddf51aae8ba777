"""On a 2x2 (dp, tp) mesh one rank spins forever in negative sampling. Its tp and dp
peers wait for it, and the fourth rank waits for a peer that is itself innocent."""

import random
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh

FIXED = "--fixed" in sys.argv


def pick_negative(labels: list[int]) -> int:
    index = 0
    if FIXED and len(set(labels)) == 1:
        return index
    while labels[index] == labels[0]:  # the bug
        index = random.randrange(len(labels))
    return index


dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
torch.manual_seed(mesh["tp"].get_local_rank())
model = nn.Linear(8, 4, bias=False)
opt = torch.optim.SGD(model.parameters(), lr=0.01)
label_batches = [[0, 1, 2, 1] for _ in range(40)]
label_batches[23] = [2, 2, 2, 2]

for labels in label_batches[rank::world]:
    negative = pick_negative(labels)
    out = model(torch.randn(4, 8))
    loss = (out[0] * out[negative]).sum()
    dist.all_reduce(loss.detach().clone(), group=mesh.get_group("tp"))
    loss.backward()
    dist.all_reduce(model.weight.grad, group=mesh.get_group("dp"))
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
