"""Times `analyze` beside torchfrtrace on the same Flight Recorder dumps, and beside grep on a long log."""

import argparse
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

DOCTOR = Path(__file__).resolve().parents[1] / "build/bin/nccl-doctor"
CULPRIT = 5
TIMEOUT = (
    "[rank{0}]:[E604 02:18:33.629058067 ProcessGroupNCCL.cpp:629] [Rank {0}] Watchdog caught collective "
    "operation timeout: WorkNCCL(SeqNum=5530, OpType=ALLREDUCE, NumelIn={1}, NumelOut={1}, "
    "Timeout(ms)=600000) ran for 600025 milliseconds before timing out.\n"
)


class Cost(NamedTuple):
    seconds: float
    mebibytes: float
    output: str


def cost_of(command: Sequence[str | Path]) -> Cost:
    """GNU time is the parent, as a child's peak memory starts from its parent's."""
    with tempfile.NamedTemporaryFile("r") as peak:
        start = time.perf_counter()
        timed = ["/usr/bin/time", "--quiet", "--format=%M", f"--output={peak.name}", *command]
        done = subprocess.run(timed, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
        return Cost(time.perf_counter() - start, int(peak.read()) / 1024, done.stdout)


def median_of(costs: list[Cost]) -> Cost:
    seconds, mebibytes, outputs = zip(*costs, strict=True)
    return Cost(statistics.median(seconds), statistics.median(mebibytes), outputs[0])


def analyze(path: Path) -> Cost:
    cost = cost_of([DOCTOR, "analyze", "--json", path])
    if json.loads(cost.output)["findings"][0]["culprit_ranks"] != [CULPRIT]:
        sys.exit(f"analyze did not name rank {CULPRIT}:\n{cost.output[:2000]}")
    return cost


def dump_of(ranks: int, issued: int, completed: int) -> bytes:
    frames = [{"name": f"function_{i}", "filename": f"/srv/model/part_{i}.py", "line": i} for i in range(12)]

    def entry(i: int) -> dict[str, Any]:
        created = 1_750_000_000_000_000_000 + i * 1_000_000
        return {
            "frames": list(frames),
            "record_id": i,
            "pg_id": 0,
            "process_group": ("0", "default_pg"),
            "collective_seq_id": i + 1,
            "p2p_seq_id": 0,
            "op_id": i + 1,
            "profiling_name": "nccl:all_reduce",
            "time_created_ns": created,
            "input_sizes": [[1024 * (i % 20 + 1)]],
            "input_dtypes": ["Float"],
            "output_sizes": [[1024 * (i % 20 + 1)]],
            "output_dtypes": ["Float"],
            "state": "completed" if i < completed else "scheduled",
            "time_discovered_started_ns": None,
            "time_discovered_completed_ns": created + 500_000 if i < completed else None,
            "retired": i < completed,
            "timeout_ms": 600_000,
            "is_p2p": False,
        }

    status = {"last_enqueued_collective": issued, "last_completed_collective": completed}
    dump = {
        "version": "2.4",
        "pg_config": {"0": {"name": "0", "desc": "default_pg", "ranks": str(list(range(ranks)))}},
        "pg_status": {"0": status | {"last_started_collective": -1}},
        "entries": [entry(i) for i in range(issued)],
    }
    return pickle.dumps(dump, protocol=2)


def measure_dumps(folder: Path, ranks: int, entries: int) -> None:
    waiting, absent = dump_of(ranks, entries, entries - 1), dump_of(ranks, entries - 1, entries - 1)
    for rank in range(ranks):
        (folder / f"trace_{rank}").write_bytes(absent if rank == CULPRIT else waiting)
    os.sync()
    before = [analyze(folder) for _ in range(3)]
    peer = cost_of([Path(sys.executable).with_name("torchfrtrace"), "--prefix=trace_", folder])
    if f"Missing rank(s) {{{CULPRIT}}}" not in peer.output and f"ranks: {{{CULPRIT}}}" not in peer.output:
        sys.exit(f"torchfrtrace did not name rank {CULPRIT}:\n{peer.output[-2000:]}")
    ours = median_of(before + [analyze(folder) for _ in range(3)])
    print(f"{ranks} dumps of {entries} entries, {len(waiting) * ranks / 2**20:.0f} MiB")
    print(f"  analyze       {ours.seconds:7.2f} s {ours.mebibytes:6.0f} MiB")
    print(f"  torchfrtrace  {peer.seconds:7.2f} s {peer.mebibytes:6.0f} MiB")
    print(f"  {peer.seconds / ours.seconds:.0f} times as fast (target 50),", end=" ")
    print(f"in {ours.mebibytes / peer.mebibytes:.3f} of the memory (target 0.1)")


def training_lines(step: int) -> str:
    return (
        f"0: [2026-02-19 08:00:13,412] [INFO] [logging.py:96:log_dist] [Rank 0] step={step}, skipped=0\n"
        f"0: {{'loss': {3 / (1 + step % 97):.4f}, 'grad_norm': 0.81, 'learning_rate': 2e-05, 'epoch': 0.3}}\n"
        f"0:  31%|###       | {step}/9000000 [10:02<22:10,  1.58s/it]\r"
        f"1: [rank{step % 8}]:[W219 08:00:19.756596090 reducer.cpp:1431] Warning: an unused parameter\n"
        f"1: node-1:{2250 + step % 8}:2309 [1] NCCL INFO Channel 00/0 : 1[1] -> 2[2] via P2P/CUMEM\n"
    )


def collective_lines(step: int) -> str:
    return "".join(
        f"node-1:{2250 + rank}:{2250 + rank} [{rank}] NCCL INFO AllReduce: opCount {step:x} sendbuff "
        f"0x7f3a4c000000 recvbuff 0x7f3a4c000000 count 262144 datatype 7 op 0 root 0 comm 0x55d0c8a{rank} "
        "[nranks=8] stream 0x55d0c7b21f40\n"
        for rank in range(8)
    )


def measure_log(log: Path, title: str, block: str, gigabytes: float) -> None:
    with log.open("w") as file:
        for rank in range(8):
            file.write(
                f"node-1:{2250 + rank}:{2250 + rank} [{rank}] NCCL INFO comm 0x55d0c8a{rank} rank {rank} "
                f"nranks 8 cudaDev {rank} busId 1000 commId 0x5d1e8c30a47bf926 - Init COMPLETE\n"
            )
        for _ in range(int(gigabytes * 1e9 / len(block)) + 1):
            file.write(block)
        file.writelines(TIMEOUT.format(rank, 64 if rank == CULPRIT else 4096) for rank in range(8))
    os.sync()
    turns = [(analyze(log), cost_of(["env", "LC_ALL=C", "grep", "-c", "Watchdog", log])) for _ in range(5)]
    ours, peer = (median_of(list(costs)) for costs in zip(*turns, strict=True))
    print(f"{log.stat().st_size / 1e9:.1f} GB of {title}")
    print(f"  analyze       {ours.seconds:7.2f} s {ours.mebibytes:6.0f} MiB")
    print(f"  grep          {peer.seconds:7.2f} s")
    print(f"  {ours.seconds / peer.seconds:.1f} times grep's time (target 5)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=1024, help="0 leaves the dumps out")
    parser.add_argument("--entries", type=int, default=2000)
    parser.add_argument("--gigabytes", type=float, default=1, help="0 leaves the logs out")
    flags = parser.parse_args()
    if flags.ranks:
        with tempfile.TemporaryDirectory() as folder:
            measure_dumps(Path(folder), flags.ranks, flags.entries)
    logs = {"a training loop's output": training_lines, "NCCL_DEBUG_SUBSYS=COLL": collective_lines}
    for title, lines in logs.items() if flags.gigabytes else ():
        with tempfile.TemporaryDirectory() as folder:
            measure_log(Path(folder, "job.log"), title, "".join(map(lines, range(2000))), flags.gigabytes)


if __name__ == "__main__":
    main()
