"""MoE with one FSDP2 unit per expert, all the same size. A rank that routes no
token to an expert skips its all-gather, and silently pairs up with the wrong one."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

FIXED = "--fixed" in sys.argv


class MoE(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("router", torch.eye(8, 4))
        self.experts = nn.ModuleList(nn.Linear(8, 8) for _ in range(4))
        self.head = nn.Linear(8, 4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        choice = (x @ self.router).argmax(-1)
        out = torch.zeros_like(x)
        for i, expert in enumerate(self.experts):
            mask = choice == i
            if not mask.any() and not FIXED:  # the bug
                continue
            out[mask] = expert(x[mask])
        return self.head(out)


dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
model = MoE()
for expert in model.experts:
    fully_shard(expert)
fully_shard(model)
opt = torch.optim.SGD(model.parameters(), lr=0.01)
data = torch.Generator().manual_seed(33 + rank)

for _ in range(10):
    model(torch.randn(16, 8, generator=data)).pow(2).mean().backward()
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
