"""Accelerate. Each rank stops early on its own loss, and rank 1 meets an easy batch."""

import sys

import torch
from accelerate import Accelerator

FIXED = "--fixed" in sys.argv

accelerator = Accelerator(cpu=True)
torch.manual_seed(accelerator.process_index)
model = torch.nn.Linear(8, 1, bias=False)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.001))
batches = torch.randn(12, 16, 8)
if accelerator.process_index == 1:
    batches[5] = 0

for batch in batches:
    loss = (model(batch) - batch.sum(1, keepdim=True)).pow(2).mean()
    accelerator.backward(loss)
    optimizer.step()
    optimizer.zero_grad()
    if FIXED:
        if loss < 0.01:
            accelerator.set_trigger()
        if accelerator.check_trigger():
            break
    elif loss < 0.01:  # the bug
        break
accelerator.wait_for_everyone()
accelerator.end_training()
