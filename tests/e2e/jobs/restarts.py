"""Rank 1 raises on the first attempt only."""

import os

import torch
import torch.distributed as dist

attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
store, rank, size = next(dist.rendezvous("env://"))
dist.init_process_group("gloo", store=dist.PrefixStore(attempt, store), rank=rank, world_size=size)
for step in range(5):
    if attempt == "0" and rank == 1 and step == 2:
        raise ValueError("bad batch")
    dist.all_reduce(torch.ones(4))
dist.destroy_process_group()
