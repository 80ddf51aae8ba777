"""A vision-language model under FSDP2. A text-only batch skips the vision tower, so one
rank gathers the decoder's weights while the other gathers the tower's.
After https://github.com/pytorch/torchtitan/pull/4777"""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

FIXED = "--fixed" in sys.argv


class VisionLanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(50, 8)
        self.vision_tower = nn.Sequential(nn.Linear(12, 16), nn.GELU(), nn.Linear(16, 8))
        self.decoder = nn.Linear(8, 50)

    def forward(self, tokens: torch.Tensor, pixels: torch.Tensor | None) -> torch.Tensor:
        x = self.embed(tokens)
        if pixels is not None:  # the bug
            x = x + self.vision_tower(pixels)
        elif FIXED:
            x = x + 0 * self.vision_tower(torch.zeros(1, 12))
        return self.decoder(x)


dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = VisionLanguageModel()
for module in (model.vision_tower, model.decoder, model):
    fully_shard(module)
opt = torch.optim.SGD(model.parameters(), lr=0.01)
batches = [{"tokens": torch.randint(50, (6,)), "pixels": torch.randn(1, 12)} for _ in range(20)]
del batches[13]["pixels"]

for batch in batches[rank::world]:
    logits = model(batch["tokens"], batch.get("pixels"))
    nn.functional.cross_entropy(logits, batch["tokens"]).backward()
    opt.step()
    opt.zero_grad()
dist.barrier()
dist.destroy_process_group()
