"""An IterableDataset deals whole files to the ranks, and the files differ in length.
The rank with the fewest rows starts validation while the others still train.
After https://github.com/pytorch/pytorch/issues/141069"""

import sys
from collections.abc import Iterator
from itertools import islice

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, IterableDataset

FIXED = "--fixed" in sys.argv

ROWS_PER_FILE = [20, 16, 20, 20, 12, 16]


class Rows(IterableDataset):
    def __iter__(self) -> Iterator[torch.Tensor]:
        for rows in ROWS_PER_FILE[dist.get_rank() :: dist.get_world_size()]:  # the bug
            yield from torch.randn(rows, 8)


@torch.no_grad()
def validate(model: nn.Module) -> float:
    loss = model(torch.randn(16, 8)).pow(2).mean()
    dist.all_reduce(loss)
    return loss.item() / dist.get_world_size()


dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(rank)
model = DDP(nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1)))
opt = torch.optim.SGD(model.parameters(), lr=0.01)
loader = DataLoader(Rows(), batch_size=4)
steps_per_epoch = min(sum(ROWS_PER_FILE[r::world]) for r in range(world)) // 4 if FIXED else None

for _ in range(2):
    for batch in islice(loader, steps_per_epoch):
        model(batch).pow(2).mean().backward()
        opt.step()
        opt.zero_grad()
    validate(model)
dist.barrier()
dist.destroy_process_group()
