"""Two towers are reduced in overlapping sub-groups, largest gradient first. The
order is rank-local, so ranks 1 and 2 end up entering the groups in opposite order."""

import sys

import torch
import torch.distributed as dist
from torch import nn

FIXED = "--fixed" in sys.argv

MEMBERS = {"text": [0, 1, 2], "vision": [1, 2, 3]}
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
groups = {name: dist.new_group(ranks) for name, ranks in MEMBERS.items()}
model = nn.ModuleDict({name: nn.Linear(8, 1, bias=False) for name in MEMBERS if rank in MEMBERS[name]})
opt = torch.optim.SGD(model.parameters(), lr=0.01)
scales = [{"text": 2.0, "vision": 1.0} for _ in range(40)]
scales[14]["vision"] = 5.0

for scale in scales[rank::world]:
    sum(tower(torch.full((8,), scale[name])) for name, tower in model.items()).backward()
    order = sorted(model, key=lambda name: -model[name].weight.grad.norm())  # the bug
    for name in sorted(model) if FIXED else order:
        dist.all_reduce(model[name].weight.grad, group=groups[name])
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
