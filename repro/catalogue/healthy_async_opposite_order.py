"""Healthy: two groups are entered in opposite order, asynchronously, and the default
group is destroyed and created again halfway."""

import time

import torch
import torch.distributed as dist

store, rank, world = next(dist.rendezvous("env://"))
for lifetime in range(2):
    dist.init_process_group("gloo", store=dist.PrefixStore(str(lifetime), store), rank=rank, world_size=world)
    groups = [dist.new_group(), dist.new_group()]
    for _ in range(3):
        works = []
        for index in (0, 1) if rank % 2 else (1, 0):
            works.append(
                dist.all_reduce(torch.ones(4 + index + lifetime), group=groups[index], async_op=True)
            )
            time.sleep(0.7)
        for work in works:
            work.wait()
    dist.barrier()
    dist.destroy_process_group()
