"""Evaluation decodes with a model sharded by FSDP2, so each new token costs all-gathers.
The rank with the longest prompt finishes first and leaves the others decoding.
After https://github.com/huggingface/transformers/pull/33483"""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

FIXED = "--fixed" in sys.argv


@torch.no_grad()
def generate(model: nn.Module, tokens: torch.Tensor, max_length: int) -> torch.Tensor:
    while True:
        unfinished = torch.tensor(int(len(tokens) < max_length))
        if FIXED:
            dist.all_reduce(unfinished, dist.ReduceOp.MAX)
        if not unfinished:  # the bug
            return tokens[:max_length]
        tokens = torch.cat([tokens, model(tokens)[-1:].argmax(-1)])


dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 50))
fully_shard(model[1])
fully_shard(model)
opt = torch.optim.SGD(model.parameters(), lr=0.01)
torch.manual_seed(1 + rank)
reference = torch.randint(50, (12,))
prompt = reference[: [5, 8, 3][rank]]

for step in range(1, 9):
    tokens = torch.randint(50, (12,))
    nn.functional.cross_entropy(model(tokens[:-1]), tokens[1:]).backward()
    opt.step()
    opt.zero_grad()
    if step % 4 == 0:
        correct = (generate(model, prompt, len(reference)) == reference).sum()
        dist.all_reduce(correct)
dist.barrier()
dist.destroy_process_group()
