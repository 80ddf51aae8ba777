"""Rank 0 tokenises the whole corpus first, to fill the cache, and that outlasts the timeout
of the ranks that wait for it (5 s stands in for 30 minutes). The fix tokenises batch by batch.
After https://github.com/axolotl-ai-cloud/axolotl/issues/2684"""

import sys
import zlib
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

FIXED = "--fixed" in sys.argv

ROWS = 3_000_000


def tokenise(row: int) -> list[int]:
    text = f"row {row} of a very large corpus " * 200
    return [zlib.crc32(word.encode()) % 50 for word in text.split()][:16]


def prepare_dataset() -> list[list[int]]:
    group = dist.new_group(timeout=timedelta(seconds=5))
    if dist.get_rank() != 0:
        dist.barrier(group)
    dataset = [tokenise(row) for row in range(ROWS)]  # the bug
    if dist.get_rank() == 0:
        dist.barrier(group)
    return dataset


dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
get_row = tokenise if FIXED else prepare_dataset().__getitem__
torch.manual_seed(0)
model = DDP(nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 50)))
opt = torch.optim.SGD(model.parameters(), lr=0.01)

for step in range(10):
    tokens = torch.tensor(get_row(step * world + rank))
    nn.functional.cross_entropy(model(tokens[:-1]), tokens[1:]).backward()
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
