"""Under Accelerate, rank 1 stops early."""

import torch
from accelerate import Accelerator

accelerator = Accelerator(cpu=True)
model = torch.nn.Linear(8, 1)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.01))
for _ in range(6 if accelerator.process_index == 1 else 9):
    accelerator.backward(model(torch.randn(4, 8)).sum())
    optimizer.step()
    optimizer.zero_grad()
accelerator.wait_for_everyone()
