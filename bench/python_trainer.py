"""The trainer's peer: the same model and step in Python, with transformers and PyTorch's DDP or FSDP2.

Like the trainer, it starts its own ranks and writes each step's seconds to OUTPUT_DIR/metrics.jsonl. It
runs until it is killed.
"""

import argparse
import json
import time
from pathlib import Path

import torch
import torch.distributed as dist
import transformers
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def train(rank: int, args: argparse.Namespace) -> None:
    store = dist.FileStore(str(args.output_dir / "store"), args.nproc)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=args.nproc)
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model_id, use_cache=False).train()
    vocabulary = model.config.vocab_size
    if args.strategy == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    else:
        mesh = init_device_mesh("cpu", (args.nproc,))
        for module in (*model.model.layers, model):
            fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, weight_decay=0, fused=True)

    with open(args.output_dir / "metrics.jsonl", "a", buffering=1) as metrics:
        while True:
            started = time.perf_counter()
            tokens = torch.randint(vocabulary, (args.per_device_train_batch_size, args.max_seq_length))
            optimizer.zero_grad()
            loss = model(input_ids=tokens, labels=tokens).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            total = loss.detach()
            dist.all_reduce(total)
            row = {"loss": total.item() / args.nproc, "seconds": time.perf_counter() - started}
            if rank == 0:
                print(json.dumps(row), file=metrics)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model_id", type=Path, required=True)
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--strategy", choices=["ddp", "fsdp2"], required=True)
    parser.add_argument("--nproc", type=int, required=True)
    parser.add_argument("--per_device_train_batch_size", type=int, default=4)
    parser.add_argument("--max_seq_length", type=int, default=128)
    args = parser.parse_args()
    args.output_dir.mkdir()
    torch.multiprocessing.start_processes(train, (args,), args.nproc, start_method="fork")


if __name__ == "__main__":
    main()
