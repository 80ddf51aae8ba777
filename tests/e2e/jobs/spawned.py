"""Starts its own ranks, with no launcher's variables. Rank 1 goes wrong in the way that it is told to."""

import sys

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def train(rank, store, fault):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=3)
    dist.all_reduce(torch.ones(4))
    if rank == 1 and fault == "raise":
        raise ValueError("bad batch")
    if rank != 1:
        dist.all_reduce(torch.ones(4))
    dist.barrier()


if __name__ == "__main__":
    mp.spawn(train, args=tuple(sys.argv[1:]), nprocs=3)
