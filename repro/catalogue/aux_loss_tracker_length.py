"""Pipeline stages sum their per-layer auxiliary losses at each log call. MoE stages leave room
for the multi-token-prediction layer and the dense stage does not: 15 elements against 14.
After https://github.com/NVIDIA/Megatron-LM/pull/3401"""

import sys

import torch
import torch.distributed as dist
from torch import nn

FIXED = "--fixed" in sys.argv

LAYERS, MTP_LAYERS, LOG_INTERVAL = 14, 1, 5


def reduce_aux_losses(tracker: dict[str, torch.Tensor]) -> float:
    if "load_balancing" not in tracker:
        tracker["load_balancing"] = torch.zeros(LAYERS + MTP_LAYERS if FIXED else LAYERS)  # the bug
    values = tracker.pop("load_balancing")
    dist.all_reduce(values)
    return values.mean().item()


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
        values = tracker.setdefault("load_balancing", torch.zeros(LAYERS + MTP_LAYERS))
        values[stage] += out.detach().softmax(-1).mean(0).var()
    if stage < stages - 1:
        dist.send(out.detach(), stage + 1)
        dist.recv(grad, stage + 1)
    out.backward(grad)
    if stage > 0:
        dist.send(x.grad, stage - 1)
    opt.step()
    opt.zero_grad()
    if step % LOG_INTERVAL == 0:
        aux_loss = reduce_aux_losses(tracker)
dist.barrier()
dist.destroy_process_group()
