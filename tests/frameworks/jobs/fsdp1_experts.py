"""FullyShardedDataParallel with one unit for each expert. A rank runs only the experts that its tokens chose.
The units have one size, so its next all-gather completes, with another expert's weights."""

import sys

import tiny_mixtral
import torch
import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

FIXED = "--fixed" in sys.argv

dist.init_process_group("gloo")
unit = tiny_mixtral.SparseMoeBlock if FIXED else tiny_mixtral.Expert  # the bug
policy = ModuleWrapPolicy([tiny_mixtral.Layer, unit])
model = FullyShardedDataParallel(tiny_mixtral.model(), auto_wrap_policy=policy, device_id=torch.device("cpu"))
optimizer = torch.optim.AdamW(model.parameters())

for tokens in tiny_mixtral.batches(dist.get_rank()):
    model(tokens).backward()
    optimizer.step()
    optimizer.zero_grad()
dist.barrier()
dist.destroy_process_group()
