"""What each tracer adds to a one-element all_reduce on one Gloo rank, beside PyTorch's Flight Recorder.

Each variant is a process that stays alive, and they take short turns on one core, so that a drift in the
machine's speed reaches all alike. A process's memory layout matters too, so it all repeats with new ones.
"""

import argparse
import functools
import importlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import FunctionType

DOCTOR = Path(__file__).resolve().parents[1] / "build/bin/nccl-doctor"
CALLS_PER_TURN = 200
PACED_CALLS = 20
WARM_UP_TURNS = 10
DEEP_FRAMES = 60
TRACERS = {"native": "auto", "portable": "portable"}
VARIANTS = ("untraced", "flight recorder", *TRACERS)


def as_under_fsdp(turn: Callable[[], float]) -> Callable[[], float]:
    """Puts many frames under the calls, each with code of its own, and one that names a module."""

    class Unit:
        def unshard(self, inner: Callable[[], float]) -> float:
            return inner()

    def call(inner: Callable[[], float]) -> float:
        return inner()

    unit = Unit()
    if "NCCL_DOCTOR_RINGS" in os.environ:
        subjects = importlib.import_module("nccl_doctor_tracer.subjects")
        subjects.name(unit, "layer")
        subjects.watch(Unit, "unshard", 0)
    for _ in range(DEEP_FRAMES):
        turn = functools.partial(FunctionType(call.__code__.replace(), {}), turn)
    return functools.partial(unit.unshard, turn)


def serve_turns(paced: bool, inference: bool, deep: bool) -> None:
    """Answers each line of input with the microseconds that a call took in one turn."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    matrix = torch.ones(128, 128)

    def back_to_back() -> float:
        start = time.perf_counter()
        for _ in range(CALLS_PER_TURN):
            dist.all_reduce(tensor)
        return (time.perf_counter() - start) / CALLS_PER_TURN

    def after_work() -> float:
        until = time.perf_counter() + 1e-3
        while (start := time.perf_counter()) < until:
            matrix.mm(matrix).relu_()
        dist.all_reduce(tensor)
        return time.perf_counter() - start

    def turn() -> float:
        return statistics.median(after_work() for _ in range(PACED_CALLS)) if paced else back_to_back()

    take = as_under_fsdp(turn) if deep else turn
    with torch.inference_mode(inference):
        tensor = torch.zeros(1)
        for _ in sys.stdin:
            print(take() * 1e6, flush=True)
    dist.destroy_process_group()


def start(variant: str, folder: Path) -> "subprocess.Popen[str]":
    command = [sys.executable, __file__, "--serve", *sys.argv[1:]]
    if variant in TRACERS:
        command = [
            str(DOCTOR),
            "run",
            f"--out={folder / variant}",
            f"--tracer={TRACERS[variant]}",
            "--",
            *command,
        ]
    entries = "2000" if variant == "flight recorder" else "0"
    env = os.environ | {"TORCH_FR_BUFFER_SIZE": entries, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)


def take_turn(worker: "subprocess.Popen[str]") -> float:
    assert worker.stdin and worker.stdout
    print(file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def measure(turns: int, order: random.Random, paced: bool) -> dict[str, float]:
    """The untraced time, and what each other variant adds to it."""
    with tempfile.TemporaryDirectory() as folder:
        workers = {variant: start(variant, Path(folder)) for variant in VARIANTS}
        rounds = [
            {variant: take_turn(workers[variant]) for variant in order.sample(VARIANTS, len(VARIANTS))}
            for _ in range(WARM_UP_TURNS + turns)
        ][WARM_UP_TURNS:]
        for worker in workers.values():
            worker.communicate()
        calls = (WARM_UP_TURNS + turns) * (PACED_CALLS if paced else CALLS_PER_TURN)
        for tracer in TRACERS:
            (rank,) = json.loads(Path(folder, tracer, "report.json").read_text())["ranks"]
            if (rank["tracer"], rank["operations"]) != (tracer, calls):
                sys.exit(f"the {tracer} tracer did not record the calls: {rank}")
    added = {
        variant: statistics.median(times[variant] - times["untraced"] for times in rounds)
        for variant in VARIANTS
    }
    return added | {"untraced": statistics.median(times["untraced"] for times in rounds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9, help="sets of new processes")
    parser.add_argument("--turns", type=int, default=100, help="turns that each process takes")
    parser.add_argument("--paced", action="store_true", help="compute for a millisecond before each call")
    parser.add_argument(
        "--inference", action="store_true", help="where there is no autograd fallback to spare"
    )
    parser.add_argument(
        "--deep", action="store_true", help="from a deep stack that names a module, as FSDP's"
    )
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        return serve_turns(args.paced, args.inference, args.deep)

    order = random.Random(0)
    runs = [measure(args.turns, order, args.paced) for _ in range(args.repeats)]
    middle = {variant: statistics.median(run[variant] for run in runs) for variant in VARIANTS}
    print(f"{'untraced':16} {middle['untraced']:6.2f} us a call")
    for variant in VARIANTS[1:]:
        low, high = min(run[variant] for run in runs), max(run[variant] for run in runs)
        ratio = middle[variant] / middle["flight recorder"]
        added = f"{middle[variant]:+6.2f} us ({low:+.2f} to {high:+.2f})"
        print(f"{variant:16} {added}, {ratio:.2f} of Flight Recorder's")


if __name__ == "__main__":
    main()
