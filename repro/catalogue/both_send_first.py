"""Two ranks swap embeddings to use as negatives in a contrastive loss. Both send
before they receive, and a send does not return until it is received.
After https://github.com/NVIDIA/nccl/issues/479"""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

FIXED = "--fixed" in sys.argv


def exchange(mine: torch.Tensor, peer: int) -> torch.Tensor:
    theirs = torch.empty_like(mine)
    if FIXED:
        ops = [dist.P2POp(dist.isend, mine, peer), dist.P2POp(dist.irecv, theirs, peer)]
        for request in dist.batch_isend_irecv(ops):
            request.wait()
    else:
        dist.send(mine, peer)  # the bug
        dist.recv(theirs, peer)
    return theirs


dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
model = DDP(nn.Linear(8, 8))
opt = torch.optim.SGD(model.parameters(), lr=0.01)

for _ in range(10):
    embeddings = model(torch.randn(4, 8))
    negatives = exchange(embeddings.detach(), 1 - rank)
    logits = embeddings @ torch.cat([embeddings, negatives]).T
    nn.functional.cross_entropy(logits, torch.arange(4)).backward()
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
