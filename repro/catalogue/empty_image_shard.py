"""Each batch's images are split over the ranks, rounding up. A batch with too few leaves the
last rank none, and it raises. The other ranks see only a lost connection.
After https://github.com/allenai/molmo2/issues/26"""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

FIXED = "--fixed" in sys.argv


def local_patches(images: torch.Tensor) -> torch.Tensor:
    rank, world = dist.get_rank(), dist.get_world_size()
    per_rank = -(-len(images) // world)
    shard = images[rank * per_rank : (rank + 1) * per_rank]
    if FIXED:
        return shard.flatten(1)
    return shard.view(len(shard), -1)  # the bug


dist.init_process_group("gloo")
torch.manual_seed(0)
model = DDP(nn.Linear(3 * 4 * 4, 8))
opt = torch.optim.SGD(model.parameters(), lr=0.01)

for count in [6, 4, 9, 5, 6, 8]:
    images = torch.randn(count, 3, 4, 4)
    (model(local_patches(images)).pow(2).sum() / count).backward()
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
