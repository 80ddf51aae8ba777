"""A language model with Mixtral's sparse block as it first was: a module for each expert, called only
if the router sends it a token. Current transformers keeps all experts in one tensor."""

import torch
from torch import nn
from torch.nn import functional

VOCABULARY, WIDTH, EXPERTS, TOP_K = 64, 16, 4, 2

# The usual sizes, scaled to the model. DeepSpeed's defaults would keep all of it gathered.
ZERO_3 = {
    "stage": 3,
    "reduce_bucket_size": WIDTH**2,
    "stage3_prefetch_bucket_size": int(0.9 * WIDTH**2),
    "stage3_param_persistence_threshold": WIDTH,
    "stage3_max_reuse_distance": WIDTH**2,
    "sub_group_size": 1000,  # so that one step of the engine is several of the optimizer
}


class Expert(nn.Module):
    def __init__(self):
        super().__init__()
        self.w1 = nn.Linear(WIDTH, 2 * WIDTH, bias=False)
        self.w2 = nn.Linear(2 * WIDTH, WIDTH, bias=False)
        self.w3 = nn.Linear(WIDTH, 2 * WIDTH, bias=False)

    def forward(self, x):
        return self.w2(functional.silu(self.w1(x)) * self.w3(x))


class SparseMoeBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(WIDTH, EXPERTS, bias=False)
        self.experts = nn.ModuleList(Expert() for _ in range(EXPERTS))

    def forward(self, x):
        tokens = x.flatten(0, 1)
        scores, choices = self.gate(tokens).topk(TOP_K)
        weights = scores.softmax(-1)
        out = torch.zeros_like(tokens)
        for number, expert in enumerate(self.experts):
            rows, slots = torch.where(choices == number)
            if len(rows) > 0:
                out = out.index_add(0, rows, expert(tokens[rows]) * weights[rows, slots, None])
        return out.view_as(x)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.norm = nn.RMSNorm(WIDTH)
        self.moe = SparseMoeBlock()

    def forward(self, x):
        x = x + functional.scaled_dot_product_attention(*self.qkv(x).chunk(3, -1), is_causal=True)
        return x + self.moe(self.norm(x))


class Mixtral(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.Sequential(Layer())
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, tokens):
        logits = self.head(self.layers(self.embed(tokens[:, :-1])))
        return functional.cross_entropy(logits.transpose(1, 2), tokens[:, 1:])


def model():
    torch.manual_seed(0)
    return Mixtral()


def batches(rank):
    """Every batch reaches every expert, except one of rank 1: it repeats a token, which picks two of them."""
    tokens = torch.randint(VOCABULARY, (24, 4, 17), generator=torch.Generator().manual_seed(rank))
    if rank == 1:
        tokens[5] = 0
    return tokens
