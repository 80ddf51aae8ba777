"""Healthy: trains under torch.compile, with `deepspeed` or `fsdp1`. Saves losses and graph sizes."""

import json
import sys
from pathlib import Path

import tiny_mixtral
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

framework, output = sys.argv[1:]
graphs, losses = [], []


def measure(graph, _):
    graphs.append(len(graph.graph.nodes))
    return graph


torch.manual_seed(0)
model = nn.Sequential(tiny_mixtral.Expert(), nn.Tanh(), tiny_mixtral.Expert())
if framework == "deepspeed":
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    config = {"train_micro_batch_size_per_gpu": 4, "zero_optimization": tiny_mixtral.ZERO_3}
    model, *_ = deepspeed.initialize(
        model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config
    )
    model.compile(backend=measure)
    backward, step = model.backward, model.step
else:
    dist.init_process_group("gloo")
    policy = ModuleWrapPolicy([tiny_mixtral.Expert])
    model = FullyShardedDataParallel(
        model, auto_wrap_policy=policy, device_id=torch.device("cpu"), use_orig_params=True
    )
    model = torch.compile(model, backend=measure)
    backward, step = torch.Tensor.backward, torch.optim.AdamW(model.parameters()).step

torch.manual_seed(dist.get_rank())
for batch in torch.randn(4, 4, tiny_mixtral.WIDTH):
    loss = (model(batch) - batch).pow(2).mean()
    backward(loss)
    step()
    losses.append(loss.item())
if dist.get_rank() == 0:
    Path(output).write_text(json.dumps({"graphs": graphs, "losses": losses}))
dist.barrier()
dist.destroy_process_group()
