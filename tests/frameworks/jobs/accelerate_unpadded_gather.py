"""Accelerate. Evaluation gathers predictions that were padded batch by batch."""

import sys

import torch
from accelerate import Accelerator
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

FIXED = "--fixed" in sys.argv


def batches(lengths):
    texts = [torch.randint(1, 32, (length,)) for length in lengths]
    return DataLoader(texts, batch_size=2, collate_fn=lambda batch: pad_sequence(batch, batch_first=True))


accelerator = Accelerator(cpu=True)
torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(32, 8), nn.Linear(8, 32))
optimizer = torch.optim.AdamW(model.parameters())
model, optimizer, training, validation = accelerator.prepare(
    model, optimizer, batches(range(4, 52)), batches(range(4, 12))
)

for _ in range(2):
    model.train()
    for tokens in training:
        accelerator.backward(nn.functional.cross_entropy(model(tokens).transpose(1, 2), tokens))
        optimizer.step()
        optimizer.zero_grad()
    model.eval()
    for tokens in validation:
        with torch.no_grad():
            predictions = model(tokens).argmax(-1)
        if FIXED:
            predictions = accelerator.pad_across_processes(predictions, dim=1)
        predictions = accelerator.gather_for_metrics(predictions)  # the bug
accelerator.end_training()
