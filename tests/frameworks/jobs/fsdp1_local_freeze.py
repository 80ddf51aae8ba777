"""FullyShardedDataParallel. Rank 1 alone freezes a unit, and skips its reduction."""

import sys

import tiny_mixtral
import torch
import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

FIXED = "--fixed" in sys.argv

dist.init_process_group("gloo")
policy = ModuleWrapPolicy([tiny_mixtral.Layer, tiny_mixtral.SparseMoeBlock])
model = FullyShardedDataParallel(tiny_mixtral.model(), auto_wrap_policy=policy, device_id=torch.device("cpu"))
optimizer = torch.optim.AdamW(model.parameters())

for step, tokens in enumerate(tiny_mixtral.batches(dist.get_rank())):
    if step == 3 and (dist.get_rank() == 1 or FIXED):  # the bug
        model.layers[0].moe.requires_grad_(False)
    model(tokens).backward()
    optimizer.step()
    optimizer.zero_grad()
dist.barrier()
dist.destroy_process_group()
