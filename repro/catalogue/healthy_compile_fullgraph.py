"""Healthy: a functional collective inside one compiled graph. Tracing must not break the graph."""

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch import nn

dist.init_process_group("gloo")
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 1))


@torch.compile(fullgraph=True, backend="aot_eager")
def mean_prediction(batch: torch.Tensor) -> torch.Tensor:
    return funcol.all_reduce(model(batch).mean(), "sum", dist.group.WORLD) + 0


with torch.no_grad():
    for _ in range(10):
        mean_prediction(torch.randn(4, 8)).item()
dist.barrier()
dist.destroy_process_group()
