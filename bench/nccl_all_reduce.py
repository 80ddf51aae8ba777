"""What tracing adds to a small all_reduce on NCCL, beside PyTorch's Flight Recorder. It needs a GPU.

Two ranks share the first GPU, so the time that an operation takes there means nothing. What is timed is how
long the host takes to queue it. With two GPUs or more, each rank has its own, and the time to finish is
given too.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

DOCTOR = Path(__file__).resolve().parents[1] / "build/bin/nccl-doctor"
CALLS_PER_TURN = 50
VARIANTS = {
    "untraced": None,
    "flight recorder": None,
    "--nccl off": ["--nccl=off"],
    "--gpu-progress off": ["--gpu-progress=off"],
    "default": [],
    "--gpu-progress kernels": ["--gpu-progress=kernels"],
}


def be_a_rank(seconds: float) -> None:
    import torch
    import torch.distributed as dist

    rank, shared = int(os.environ["RANK"]), torch.cuda.device_count() < 2
    if shared:
        os.environ["NCCL_HOSTID"] = f"doctor-{rank}"
    torch.cuda.set_device(0 if shared else rank)
    dist.init_process_group("nccl")
    tensor, turns = torch.zeros(1, device="cuda"), []
    dist.barrier()
    deadline = time.monotonic() + seconds
    while not tensor.item():
        started = time.perf_counter()
        for _ in range(CALLS_PER_TURN):
            dist.all_reduce(tensor)
        queued = time.perf_counter()
        torch.cuda.synchronize()
        turns.append((queued - started, time.perf_counter() - started))
        dist.all_reduce(tensor.fill_(time.monotonic() > deadline))
    if rank == 0:
        queue, finish = (median(times) * 1e6 / CALLS_PER_TURN for times in zip(*turns, strict=True))
        Path("times.json").write_text(json.dumps({"queue": queue} | ({} if shared else {"finish": finish})))
    dist.destroy_process_group()


def measure(variant: str, seconds: float) -> dict[str, float]:
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*launcher, "--nproc-per-node=2", str(Path(__file__).resolve()), f"--seconds={seconds}"]
    if (flags := VARIANTS[variant]) is not None:
        command = [str(DOCTOR), "run", *flags, "--", *command]
    entries = "2000" if variant == "flight recorder" else "0"
    env = os.environ | {"TORCH_FR_BUFFER_SIZE": entries, "TORCH_NCCL_TRACE_BUFFER_SIZE": entries}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(command, cwd=folder, env=env, check=True)
        times: dict[str, float] = json.loads(Path(folder, "times.json").read_text())
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="for each variant")
    seconds = parser.parse_args().seconds
    if "RANK" in os.environ:
        return be_a_rank(seconds)
    times = {variant: measure(variant, seconds) for variant in VARIANTS}
    for what, untraced in times.pop("untraced").items():
        print(f"To {what} a call, untraced: {untraced:.2f} us")
        peer = times["flight recorder"][what] - untraced
        for variant, own in times.items():
            added = own[what] - untraced
            print(f"  {variant:24} {added:+6.2f} us, {added / peer:.2f} of Flight Recorder's")


if __name__ == "__main__":
    main()
