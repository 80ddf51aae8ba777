"""Stands in for a framework whose objects name modules. The size of each all_reduce says which call it is."""

import gc

import torch
import torch.distributed as dist
from nccl_doctor_tracer import subjects

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)


class Unit:
    def gather(self, size, then=None):
        dist.all_reduce(torch.ones(size))
        if then:
            then()

    def reduce(self, other, size):
        dist.all_reduce(torch.ones(size))
        return lambda: other  # which keeps it in a cell


subjects.watch(Unit, "gather", 0)
subjects.watch(Unit, "reduce", 1)
first, second = Unit(), Unit()
subjects.name(first, "first")
subjects.name(second, "zweite Schicht ü")

first.gather(1, then=lambda: (second.gather(2), dist.all_reduce(torch.ones(3))))
first.reduce(second, 4)
dist.all_reduce(torch.ones(5))

gone = [Unit() for _ in range(1000)]
for unit in gone:
    subjects.name(unit, "gone")
addresses = set(map(id, gone))
del gone, unit
gc.collect()
successor = next(unit for unit in [Unit() for _ in range(10_000)] if id(unit) in addresses)
successor.gather(6)
subjects.name(first, "renamed")
first.gather(7)
dist.destroy_process_group()
