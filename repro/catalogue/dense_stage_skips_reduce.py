"""Pipeline stages sum each auxiliary loss that they have recorded. The first stage has no
MoE layer and has recorded none, so it goes on to send the next batch.
After https://github.com/NVIDIA/Megatron-LM/issues/1444"""

import sys

import torch
import torch.distributed as dist
from torch import nn

FIXED = "--fixed" in sys.argv

LOG_INTERVAL = 4


def reduce_aux_losses(tracker: dict[str, torch.Tensor]) -> None:
    if FIXED:
        tracker.setdefault("z_loss", torch.zeros(dist.get_world_size()))
    for values in tracker.values():  # the bug
        dist.all_reduce(values)


dist.init_process_group("gloo")
stage, stages = dist.get_rank(), dist.get_world_size()
torch.manual_seed(stage)
model = nn.Linear(8, 8)
opt = torch.optim.SGD(model.parameters(), lr=0.01)
tracker = {}

for step in range(1, 11):
    x, grad = torch.randn(4, 8), torch.ones(4, 8)
    if stage > 0:
        dist.recv(x, stage - 1)
    out = model(x.requires_grad_())
    if stage > 0:  # the first stage is dense
        tracker.setdefault("z_loss", torch.zeros(stages))[stage] += out.detach().logsumexp(-1).pow(2).mean()
    if stage < stages - 1:
        dist.send(out.detach(), stage + 1)
        dist.recv(grad, stage + 1)
    out.backward(grad)
    if stage > 0:
        dist.send(x.grad, stage - 1)
    opt.step()
    opt.zero_grad()
    if step % LOG_INTERVAL == 0:
        reduce_aux_losses(tracker)
        tracker.clear()
dist.barrier()
dist.destroy_process_group()
