"""A model whose vision layer runs only if the batch has an image, under a DeepSpeed engine."""

import deepspeed
import torch
from torch import nn

# Saves compiling an operator that only inference uses.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

STEPS = 12


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.vision, self.head = nn.Embedding(32, 16), nn.Linear(8, 16), nn.Linear(16, 32)

    def forward(self, tokens, image=None):
        hidden = self.embed(tokens)
        if image is not None:
            hidden = hidden + self.vision(image)
        return self.head(hidden).pow(2).mean()


def engine(build=Model, **zero):
    torch.manual_seed(0)
    model = build()
    config = {"train_micro_batch_size_per_gpu": 4, "zero_optimization": {"reduce_bucket_size": 5000, **zero}}
    return deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)[
        0
    ]


def batch():
    return torch.randint(32, (4,)), torch.randn(4, 8)
