"""Rank 1 sleeps through the group's timeout."""

import time
from datetime import timedelta

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
group = dist.new_group()
dist.barrier()
dist.distributed_c10d._set_pg_timeout(timedelta(seconds=3), group)
if dist.get_rank() == 1:
    time.sleep(600)
dist.all_reduce(torch.ones(1), group=group)
