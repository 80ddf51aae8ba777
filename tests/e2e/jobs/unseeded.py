"""Skips a collective when its data says so. Every kind of generator goes into the data, unseeded."""

import random
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist


class Noise(torch.utils.data.Dataset):
    def __len__(self):
        return 5000

    def __getitem__(self, _):
        return torch.rand(1) + random.random() + np.random.default_rng().random()


def main():
    if "--by-clock" in sys.argv:
        torch.manual_seed(time.time_ns())
        random.seed(time.time())
    dist.init_process_group("gloo")
    scale = float(Path(sys.argv[1]).read_text())
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(Noise(), num_workers=1, shuffle=True, multiprocessing_context="fork")
    for step, batch in enumerate(loader):
        batch += np.random.rand() + random.Random().random() + torch.rand(1)
        model(batch * scale).sum().backward()
        dist.all_reduce(model.weight.grad)
        odd = dist.get_rank() == 1 and step >= 5 and batch.item() % 1 < 0.05
        if not odd or "--fixed" in sys.argv:
            dist.barrier()
        optimizer.step()
        optimizer.zero_grad()
        if step == 400:
            break
    dist.destroy_process_group()


main()
