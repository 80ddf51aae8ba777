"""Rank 1 leaves the loop an all_reduce early."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
for _ in range(5 if dist.get_rank() == 1 else 6):
    dist.all_reduce(torch.ones(4))
dist.barrier()
