"""What the tracer adds to a Python job's training step: its fingerprints, and its marks of the phases.

Fingerprints cost less than two runs of one job differ by, so they are timed inside the job. So is what FSDP2
adds to the marks. The rest are timed on a step with almost nothing to compute, beside the same step untraced.
"""

import argparse
import gc
import json
import operator
import os
import random
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import mean, median, stdev
from types import FunctionType
from typing import Any

from turns import ENV, time_in_turns

DOCTOR = Path(__file__).resolve().parents[1] / "build/bin/nccl-doctor"
SHARDED_LAYERS = 16
TURN = 16  # steps
WORK = 1e-3  # seconds


def make_step(layers: int, width: int, sharded: bool = False) -> Callable[[], None]:
    import torch
    import torch.distributed as dist
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    net = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(layers)))
    if sharded:
        for unit in (*net, net):
            fully_shard(unit)
    model = net if sharded else torch.nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    batch = torch.randn(width, width)

    def step() -> None:
        model(batch).pow(2).mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def time_fingerprints(layers: int, steps: int) -> None:
    """Every other turn goes unseen by the sampler, so that the timer's own cost cancels out."""
    step = make_step(layers, 192)
    tracer: Any = sys.modules["nccl_doctor_tracer.steps"]
    series: Any = sys.modules["nccl_doctor_tracer.series"]
    series.SHARE_OF_TIME /= 2  # it sees half of the steps, and all of the time
    in_hooks = 0.0

    def timed(hook: Callable[[object], None]) -> Callable[[object], None]:
        def call(optimizer: object) -> None:
            nonlocal in_hooks
            started = time.perf_counter()
            hook(optimizer)
            in_hooks += time.perf_counter() - started

        return call

    def take_turn(sampling: bool) -> float:
        nonlocal in_hooks
        tracer.SAMPLING, in_hooks = sampling, 0.0
        for _ in range(TURN):
            step()
        return in_hooks

    tracer._begin_step, tracer._end_step = timed(tracer._begin_step), timed(tracer._end_step)
    take_turn(False)  # to warm up
    shares = []
    for _ in range(2):
        started = time.perf_counter()
        added = sum(take_turn(True) - take_turn(False) for _ in range(steps // TURN))
        seconds = (time.perf_counter() - started) / 2
        shares.append(added / seconds)
    print(
        f"  {2 * layers:3} parameters, {seconds / steps * 1e3:5.1f} ms a step: "
        f"{shares[0]:.3%} of the first {steps} steps, and {shares[1]:.3%} of the next"
    )


def time_fsdp_marks(turns: int) -> None:
    """Every other turn runs with the tracer's wrappers taken off FSDP2's classes."""
    step = make_step(SHARDED_LAYERS, 2, sharded=True)
    step()
    wrappers = [
        (owner, name, function)
        for module in [one for name, one in sys.modules.items() if ".fsdp._fully_shard." in name]
        for owner in vars(module).values()
        if isinstance(owner, type) and owner.__module__ == module.__name__
        for name, function in vars(owner).items()
        if isinstance(function, FunctionType) and "nccl_doctor_tracer" in function.__code__.co_filename
    ]
    assert wrappers

    def take_turn(marked: bool) -> float:
        for owner, name, function in wrappers:
            setattr(owner, name, function if marked else vars(function)["__wrapped__"])
        return min(timeit.repeat(step, "gc.enable()", repeat=4, number=1, globals={"gc": gc}))

    rounds = [{marked: take_turn(marked) for marked in random.sample((False, True), 2)} for _ in range(turns)]
    pairs = [(times[False], times[True]) for times in rounds]
    added = [median(marked - bare for bare, marked in pairs[part::5]) * 1e6 for part in range(5)]
    print(
        f"  FSDP2, {SHARDED_LAYERS} layers {median(bare for bare, _ in pairs) * 1e6:5.0f} us: "
        f"{median(added):+4.0f} us more ({min(added):+.0f} to {max(added):+.0f})"
    )


def serve_hollow_steps(output_dir: Path, collectives: int) -> None:
    """Each of the further collectives comes with a millisecond of work, which is not counted."""
    import torch
    import torch.distributed as dist

    step = make_step(1, 2)
    matrix, tensor = torch.ones(128, 128), torch.zeros(1)

    def seconds_of(part: Callable[..., object], *arguments: object) -> float:
        until = time.perf_counter() + (WORK if collectives else 0)
        while (started := time.perf_counter()) < until:
            matrix.mm(matrix).relu_()
        part(*arguments)
        return time.perf_counter() - started

    output_dir.mkdir()
    with open(output_dir / "metrics.jsonl", "a", buffering=1) as metrics:
        while True:
            seconds = sum(seconds_of(dist.all_reduce, tensor) for _ in range(collectives)) + seconds_of(step)
            print(json.dumps({"seconds": seconds}), file=metrics)


def time_whole_steps(job: list[str], collectives: int, repeats: int) -> None:
    job = [*job, f"--collectives={collectives}"]
    commands = [[str(DOCTOR), "run", "--", *job], job, job]
    runs = [time_in_turns(commands, turns=12, seconds=0.05) for _ in range(repeats)]
    added = [median(map(operator.sub, traced, untraced)) for traced, untraced, _ in runs]
    control = [median(map(operator.sub, again, untraced)) for _, untraced, again in runs]
    step = median(median(untraced) for _, untraced, _ in runs) + (collectives + 1) * WORK * bool(collectives)
    print(
        f"  DDP and {collectives:3} more collectives, {step * 1e3:5.1f} ms: {mean(added) * 1e6:+4.0f}"
        f" +- {2 * stdev(added) / repeats**0.5 * 1e6:.0f} us, {mean(added) / step:+.2%}"
        f" (control {mean(control) * 1e6:+.0f} us)",
        flush=True,
    )


def run_traced(job: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [DOCTOR, "run", "--", *job], cwd=folder, env=ENV, stderr=subprocess.DEVNULL, check=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--steps", type=int, default=1024, help="in each half of a run that takes fingerprints"
    )
    parser.add_argument("--repeats", type=int, default=8, help="sets of new processes; at least 2")
    parser.add_argument("--layers", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--output_dir", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--collectives", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--sharded", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.layers:
        return time_fingerprints(args.layers, args.steps)
    if args.output_dir:
        return serve_hollow_steps(args.output_dir, args.collectives)
    if args.sharded:
        return time_fsdp_marks(100 * args.repeats)

    job = [sys.executable, str(Path(__file__).resolve())]
    print("Fingerprints", flush=True)
    run_traced([*job, "--layers=16", f"--steps={args.steps}"])
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print("Tracing a step; the control is a second untraced process")
    for collectives in (0, 100):
        time_whole_steps(job, collectives, args.repeats)
    run_traced([*job, "--sharded", f"--repeats={args.repeats}"])


if __name__ == "__main__":
    main()
