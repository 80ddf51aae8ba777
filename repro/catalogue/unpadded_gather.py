"""packing=false: logits are gathered for a token-accuracy metric without padding.
Batches are truncated to MAX_LEN, so it works until one rank draws a short one."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

FIXED = "--fixed" in sys.argv

MAX_LEN = 16
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(rank)
model = DDP(nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 50)))
opt = torch.optim.SGD(model.parameters(), lr=0.01)
lengths = [40] * 48
lengths[22] = 11

for length in lengths[rank::world]:
    tokens = torch.randint(50, (2, min(length, MAX_LEN)))
    if FIXED:
        tokens = nn.functional.pad(tokens, (0, MAX_LEN - tokens.size(1)))
    logits = model(tokens)
    gathered = [torch.empty_like(logits) for _ in range(world)]
    dist.all_gather(gathered, logits.detach())  # the bug
    nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten()).backward()
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
