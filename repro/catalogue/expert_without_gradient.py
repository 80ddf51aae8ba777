"""MoE under FSDP2. Every expert runs on every rank, so the forward pass agrees, but an empty
output is dropped. That expert gets no gradient, and one rank skips its reduce-scatter.
After https://github.com/deepspeedai/DeepSpeed/issues/5066"""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

FIXED = "--fixed" in sys.argv


class MoE(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(30, 8)
        self.experts = nn.ModuleList(nn.Linear(8, 8) for _ in range(3))
        self.head = nn.Linear(8, 30)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embed(tokens)
        out = x.clone()
        for i, expert in enumerate(self.experts):
            (rows,) = torch.where(tokens % len(self.experts) == i)  # hash routing
            y = expert(x[rows])
            if len(rows) > 0 or FIXED:  # the bug
                out = out.index_add(0, rows, y)
        return self.head(out)


dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = MoE()
for expert in model.experts:
    fully_shard(expert)
fully_shard(model)
opt = torch.optim.SGD(model.parameters(), lr=0.01)
batches = [torch.randperm(30)[:24] for _ in range(24)]
batches[11] = torch.tensor([3, 5] * 12)

for tokens in batches[rank::world]:
    nn.functional.cross_entropy(model(tokens), tokens).backward()
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
