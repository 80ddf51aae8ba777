"""The trainer's steps beside Python DDP's and FSDP2's, ZeRO-3's state beside DDP's, and what tracing adds.

Tracing costs less than two runs of one job differ by. So its cost is measured on a model that has the
default's layers, and therefore its modules and collectives, but next to nothing to compute.
"""

import argparse
import json
import operator
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean, median, stdev

from turns import ENV, Command, time_in_turns

BIN = Path(__file__).resolve().parents[1] / "build/bin"
UNTRACED: Command = [BIN / "nccl-doctor-train", "--use_cpu"]
TRACED: Command = [BIN / "nccl-doctor", "run", "--", "train", "--use_cpu"]
PYTHON: Command = [sys.executable, Path(__file__).resolve().with_name("python_trainer.py")]
ENDLESS = ["--max_steps=100000000", "--logging_steps=100000000", "--save_strategy=no"]
PEERS = {"ddp": "ddp", "zero3": "fsdp2"}
MODELS = {
    "default Llama": "",
    "default Mixtral": "--num_experts 8",
    "3M Llama": "--hidden_size 256 --intermediate_size 704 --num_hidden_layers 4",
}
HOLLOW = """--hidden_size 4 --intermediate_size 2 --num_attention_heads 2 --num_key_value_heads 1
    --max_seq_length 2 --per_device_train_batch_size 1 --learning_rate 0"""


def train_one_step(folder: Path, flags: str) -> Path:
    """Saves the model as it began."""
    output = Path(tempfile.mkdtemp(dir=folder))
    command = [*UNTRACED, *flags.split(), "--max_steps=1", "--learning_rate=0", f"--output_dir={output}"]
    subprocess.run(command, env=ENV, check=True, stdout=subprocess.DEVNULL)
    return output


def compare_steps(folder: Path, turns: int) -> None:
    print("A step on 2 ranks, traced, beside Python's, untraced")
    for name, flags in MODELS.items():
        shared = ["--nproc=2", f"--model_id={train_one_step(folder, flags)}"]
        for strategy, peer in PEERS.items():
            commands = [
                [*TRACED, *shared, *ENDLESS, f"--strategy={strategy}"],
                [*PYTHON, *shared, f"--strategy={peer}"],
            ]
            ours, theirs = time_in_turns(commands, turns)
            times = f"{strategy:5} {median(ours) * 1e3:6.1f} ms  {peer:5} {median(theirs) * 1e3:6.1f} ms"
            print(f"  {name:16} {times}  ratio {median(map(operator.truediv, ours, theirs)):.2f}")


def compare_state(folder: Path) -> None:
    print("Bytes of parameters, gradients and moments that a rank keeps")
    for ranks in (2, 4, 7):
        outputs = (train_one_step(folder, f"--nproc {ranks} --strategy {strategy}") for strategy in PEERS)
        ddp, zero3 = (json.loads((output / "metrics.jsonl").read_text())["state_bytes"] for output in outputs)
        print(f"  {ranks} ranks  ddp {ddp}  zero3 {zero3}  ratio {zero3 / ddp * ranks:.3f}/N")


def with_margin(seconds: list[float]) -> str:
    """The mean, and twice its standard error."""
    return f"{mean(seconds) * 1e6:+5.1f} +- {2 * stdev(seconds) / len(seconds) ** 0.5 * 1e6:4.1f} us"


def measure_tracing(turns: int, repeats: int) -> None:
    print("What tracing adds to a step of the default model; the control is a second untraced process")
    cores = os.sched_getaffinity(0)
    for flags in ("--strategy ddp", "--strategy zero3", "--strategy zero3 --num_experts 8"):
        shared = [*flags.split(), *ENDLESS]
        (steps,) = time_in_turns([[*UNTRACED, *shared, "--nproc=2"]], turns)
        commands = [[*trainer, *shared, *HOLLOW.split()] for trainer in (TRACED, UNTRACED, UNTRACED)]
        os.sched_setaffinity(0, {max(cores)})
        runs = [time_in_turns(commands, turns, seconds=0.02) for _ in range(repeats)]
        os.sched_setaffinity(0, cores)
        added = [median(map(operator.sub, traced, untraced)) for traced, untraced, _ in runs]
        control = [median(map(operator.sub, again, untraced)) for _, untraced, again in runs]
        share = f"of {median(steps) * 1e3:.1f} ms: {mean(added) / median(steps):.2%}"
        print(f"  {flags:33} {with_margin(added)} {share}  (control {with_margin(control)})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=15, help="turns that each job takes")
    parser.add_argument("--repeats", type=int, default=30, help="sets of new processes, for tracing")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare_steps(Path(folder), args.turns)
        compare_state(Path(folder))
    measure_tracing(args.turns, args.repeats)


if __name__ == "__main__":
    main()
