"""Healthy: the main threads wait for each other in two groups, until a second thread serves one."""

import threading

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
first, second = dist.new_group(), dist.new_group()
if dist.get_rank() == 0:
    helper = threading.Timer(5, dist.all_reduce, [torch.ones(1)], {"group": second})
    helper.start()
    dist.all_reduce(torch.ones(1), group=first)
    helper.join()
else:
    dist.all_reduce(torch.ones(1), group=second)
    dist.all_reduce(torch.ones(1), group=first)
dist.destroy_process_group()
