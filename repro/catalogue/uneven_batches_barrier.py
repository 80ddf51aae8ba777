"""Each rank reads its own file and one file is a batch short, so that rank
reaches the end-of-epoch barrier while the others still reduce gradients."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

FIXED = "--fixed" in sys.argv

ROWS_PER_FILE = [32, 28, 32]
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
model = DDP(nn.Linear(8, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.01)
batches = torch.randn(ROWS_PER_FILE[rank], 8).split(4)
if FIXED:
    batches = batches[: min(ROWS_PER_FILE) // 4]

for batch in batches:  # the bug
    model(batch).pow(2).mean().backward()
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
