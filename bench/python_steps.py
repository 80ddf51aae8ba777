"""What the tracer adds to a Python job's training step: its fingerprints, and its marks of the phases.

Fingerprints cost less than two runs of one job differ by, so they are timed inside the job. The marks are
timed on a step that has almost nothing to compute, beside the same step untraced.
"""

import argparse
import itertools
import json
import operator
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from turns import ENV, time_in_turns

DOCTOR = Path(__file__).resolve().parents[1] / "build/bin/nccl-doctor"


def make_step(layers: int, width: int) -> Callable[[], None]:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    net = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(layers)))
    model = torch.nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    batch = torch.randn(width, width)

    def step() -> None:
        model(batch).pow(2).mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def time_fingerprints(layers: int, steps: int) -> None:
    step = make_step(layers, 192)
    spent = 0.0

    def timed(method: Callable[..., None]) -> Callable[..., None]:
        def call(*args: Any) -> None:
            nonlocal spent
            started = time.perf_counter()
            method(*args)
            spent += time.perf_counter() - started

        return call

    samples: Any = sys.modules["nccl_doctor_tracer.samples"]
    samples.before_step, samples.after_step = timed(samples.before_step), timed(samples.after_step)
    shares = []
    for _ in range(2):
        spent, started = 0.0, time.perf_counter()
        for _ in range(steps):
            step()
        seconds = time.perf_counter() - started
        shares.append(spent / seconds)
    print(
        f"  {2 * layers:3} parameters, {seconds / steps * 1e3:5.1f} ms a step: "
        f"{shares[0]:.3%} of the first {steps} steps, and {shares[1]:.3%} of the next"
    )


def serve_hollow_steps(output_dir: Path) -> None:
    step = make_step(1, 2)
    output_dir.mkdir()
    with open(output_dir / "metrics.jsonl", "a", buffering=1) as metrics:
        for _ in itertools.count():
            started = time.perf_counter()
            step()
            print(json.dumps({"seconds": time.perf_counter() - started}), file=metrics)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--steps", type=int, default=1024, help="in each half of a run that takes fingerprints"
    )
    parser.add_argument("--layers", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--output_dir", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.layers:
        return time_fingerprints(args.layers, args.steps)
    if args.output_dir:
        return serve_hollow_steps(args.output_dir)

    job = [sys.executable, str(Path(__file__).resolve())]
    print("Fingerprints", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        command = [str(DOCTOR), "run", "--", *job, "--layers=16", f"--steps={args.steps}"]
        subprocess.run(command, cwd=folder, env=ENV, stderr=subprocess.DEVNULL, check=True)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    traced, untraced, again = time_in_turns(
        [[str(DOCTOR), "run", "--", *job], job, job], turns=60, seconds=0.05
    )
    added, control = (median(map(operator.sub, times, untraced)) * 1e6 for times in (traced, again))
    print(f"Tracing a DDP step of {median(untraced) * 1e6:.0f} us: {added:+.0f} us (control {control:+.0f})")


if __name__ == "__main__":
    main()
