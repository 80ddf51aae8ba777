"""One sample is missing from the cache, so a DataLoader worker fetches it from a
store that never answers (a pipe stands in for the dead connection)."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, Dataset, DistributedSampler

FIXED = "--fixed" in sys.argv


class Samples(Dataset):
    def __init__(self) -> None:
        self.cache = {i: torch.randn(8) for i in range(120) if FIXED or i != 73}
        self.store, self.store_peer = os.pipe()

    def __len__(self) -> int:
        return 120

    def __getitem__(self, index: int) -> torch.Tensor:
        if index not in self.cache:
            raw = os.read(self.store, 32)  # the bug
            return torch.frombuffer(raw, dtype=torch.float32)
        return self.cache[index]


dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
model = DDP(nn.Linear(8, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.01)
data = Samples()
loader = DataLoader(data, batch_size=4, num_workers=1, sampler=DistributedSampler(data, shuffle=False))

for batch in loader:
    model(batch).pow(2).mean().backward()
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
