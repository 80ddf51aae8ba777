"""DeepSpeed ZeRO-3 gathers the weights of each module as it runs, and a rank runs only the experts that its
tokens chose. As in https://github.com/huggingface/accelerate/issues/2256."""

import sys

import deepspeed
import tiny_mixtral
import torch
from deepspeed.utils import set_z3_leaf_modules

FIXED = "--fixed" in sys.argv

# Saves compiling an operator that only inference uses.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

model = tiny_mixtral.model()
if FIXED:
    set_z3_leaf_modules(model, [tiny_mixtral.SparseMoeBlock])

config = {"train_micro_batch_size_per_gpu": 4, "zero_optimization": tiny_mixtral.ZERO_3}
engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)

for tokens in tiny_mixtral.batches(engine.global_rank):
    engine.backward(engine(tokens))
    engine.step()
torch.distributed.barrier()
torch.distributed.destroy_process_group()
