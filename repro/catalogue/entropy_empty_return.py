"""GRPO trains on the tokens above a global entropy quantile. When all of one rank's
completions are truncated and masked out, it returns before the gather.
After https://github.com/huggingface/trl/issues/3933"""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

FIXED = "--fixed" in sys.argv


def high_entropy_mask(entropies: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    if not mask.any() and not FIXED:
        return mask  # the bug
    padded = entropies.masked_fill(~mask, float("nan"))
    gathered = [torch.empty_like(padded) for _ in range(dist.get_world_size())]
    dist.all_gather(gathered, padded)
    return mask & (entropies >= torch.cat(gathered).nanquantile(0.8))


MAX_LEN = 12
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = DDP(nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 50)))
opt = torch.optim.SGD(model.parameters(), lr=0.01)
completion_lengths = torch.randint(4, MAX_LEN, (30, 2, 1))
completion_lengths[16] = MAX_LEN

for lengths in completion_lengths[rank::world]:
    tokens = torch.randint(50, (2, MAX_LEN))
    mask = (torch.arange(MAX_LEN) < lengths) & (lengths < MAX_LEN)
    policy = torch.distributions.Categorical(logits=model(tokens))
    keep = high_entropy_mask(policy.entropy().detach(), mask)
    loss = -(policy.log_prob(tokens) * keep).sum() / mask.sum().clamp(min=1)
    loss.backward()
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
