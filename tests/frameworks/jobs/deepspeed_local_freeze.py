"""DeepSpeed ZeRO-3 with gradient accumulation. Rank 1 alone freezes a weight, and skips its reduction."""

import sys

import deepspeed
import tiny_mixtral
import torch

FIXED = "--fixed" in sys.argv

# Saves compiling an operator that only inference uses.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

model = tiny_mixtral.model()
config = {
    "train_micro_batch_size_per_gpu": 4,
    "gradient_accumulation_steps": 2,
    "zero_optimization": tiny_mixtral.ZERO_3,
}
engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)

for tokens in tiny_mixtral.batches(0):
    if engine.global_steps == 3 and (engine.global_rank == 1 or FIXED):  # the bug
        model.layers[0].qkv.weight.requires_grad = False
    engine.backward(engine(tokens))
    engine.step()
torch.distributed.barrier()
torch.distributed.destroy_process_group()
