"""A multimodal model under DDP: one rank gets a text-only batch, so its vision
branch receives no gradient and its bucket is never reduced."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

FIXED = "--fixed" in sys.argv


class Captioner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.text = nn.Linear(8, 4)
        self.vision = nn.Linear(8, 4)

    def forward(self, text: torch.Tensor, image: torch.Tensor | None) -> torch.Tensor:
        out = self.text(text)
        if image is not None:  # the bug
            out = out + self.vision(image)
        return out


dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = DDP(Captioner(), find_unused_parameters=FIXED)
opt = torch.optim.SGD(model.parameters(), lr=0.01)
samples = [(torch.randn(4, 8), torch.randn(4, 8)) for _ in range(30)]
samples[13] = (torch.randn(4, 8), None)

for text, image in samples[rank::world]:
    model(text, image).pow(2).mean().backward()
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
