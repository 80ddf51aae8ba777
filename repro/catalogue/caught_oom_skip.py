"""One rank catches an out-of-memory error and skips the batch. Its next forward pass
broadcasts BatchNorm's buffers while the others reduce gradients.
After https://github.com/pytorch/pytorch/issues/44353"""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

FIXED = "--fixed" in sys.argv


class Attention(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.size(-1) > 256:  # stands in for a full GPU
            raise torch.OutOfMemoryError("CUDA out of memory")
        return x @ (x.mT @ x).softmax(-1)


dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = DDP(nn.Sequential(nn.Conv1d(4, 8, 3), nn.BatchNorm1d(8), Attention()))
opt = torch.optim.SGD(model.parameters(), lr=0.01)
frames = torch.randint(20, 60, (30,)).tolist()
frames[14] = 900

for length in frames[rank::world]:
    try:
        loss = model(torch.randn(2, 4, length)).pow(2).mean()
    except torch.OutOfMemoryError:
        loss = None
    skip = torch.tensor(int(loss is None))
    if FIXED:
        dist.all_reduce(skip, dist.ReduceOp.MAX)
    if skip:
        continue  # the bug
    loss.backward()
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
