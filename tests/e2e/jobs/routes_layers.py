"""Under FSDP2, some ranks run other layers at step 4. The arguments are those ranks, and their layers.

At a `!` they run out of memory, and go on to the next batch. With `--agree` they first tell the others,
and with `--last` that batch is the last. With `--twice` they run the whole model once more.
"""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader

USUAL = "0123"
STEPS = 5 if "--last" in sys.argv else 8
MICRO_BATCHES = 3 if "--accumulate" in sys.argv else 1


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(5))
        self.head = nn.Linear(4, 1)

    def forward(self, hidden, route):
        for index in route:
            if index == "!":
                raise MemoryError
            hidden = self.layers[int(index)](hidden)
        return self.head(hidden).sum()


dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (dist.get_world_size(),))
model = Stack()
for module in (*model.layers, model):
    fully_shard(module, mesh=mesh)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for count, batch in enumerate(DataLoader(torch.randn(4 * STEPS * MICRO_BATCHES, 4), batch_size=4)):
    step, part = divmod(count, MICRO_BATCHES)
    departs = (step, part) == (4, MICRO_BATCHES // 2) and str(dist.get_rank()) in sys.argv[1]
    model.set_requires_gradient_sync(part == MICRO_BATCHES - 1)
    try:
        loss = model(batch, sys.argv[2] if departs else USUAL)
    except MemoryError:
        loss = None
    if "--agree" in sys.argv:
        dist.all_reduce(torch.tensor(float(loss is None)))
    if loss is None:
        continue
    if departs and "--twice" in sys.argv:
        loss += model(batch, USUAL)
    loss.backward()
    if part == MICRO_BATCHES - 1:
        optimizer.step()
        optimizer.zero_grad()
dist.barrier()
dist.destroy_process_group()
