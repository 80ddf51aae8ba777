"""Times `analyze`, and a live verdict, on a simulated job of many hosts. simulator/job.hpp describes the job.

The files go where TMPDIR says.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from analyze import DOCTOR, cost_of, median_of

SIMULATOR = DOCTOR.parents[1] / "bench/simulator"


def plan_of(ranks: int, records: int, *variants: str) -> tuple[int, list[str]]:
    culprit = ranks * 5 // 7
    return culprit, [str(ranks), str(records), str(culprit), *variants]


def check(report: str, culprit: int) -> None:
    if [finding["culprit_ranks"] for finding in json.loads(report)["findings"]] != [[culprit]]:
        sys.exit(f"rank {culprit} was not named:\n{report[:2000]}")


def measure_analyze(ranks: int, records: int, *variants: str) -> None:
    culprit, plan = plan_of(ranks, records, *variants)
    with tempfile.TemporaryDirectory() as out:
        subprocess.run([SIMULATOR, "dumps", out, *plan], check=True)
        os.sync()
        commands: list[list[str | Path]] = [
            [DOCTOR, "analyze", "--json", out],
            [SIMULATOR, "read", out],
            ["sh", "-c", 'find "$0" -type f -exec cat {} + | wc -c', out],
        ]
        turns = [
            [cost_of(command) for command in commands] for _ in range(1 if "every-group" in variants else 3)
        ]
    ours, unpack, cat = (median_of(list(costs)) for costs in zip(*turns, strict=True))
    check(ours.output, culprit)
    print(
        f"{ranks:6} ranks {records:5} records {' '.join(variants):11} {int(cat.output) / 2**20:5.0f} MiB:"
        f" {ours.seconds:5.2f} s {ours.mebibytes:5.0f} MiB; {ours.seconds / unpack.seconds:4.1f} times"
        f" reading and unpacking ({unpack.seconds:.2f} s), {ours.seconds / cat.seconds:4.1f} times cat"
    )


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure_live(hosts: int, records: int, *variants: str) -> None:
    culprit, plan = plan_of(hosts * 8, records, *variants)
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryDirectory() as out,
        subprocess.Popen([SIMULATOR, "hosts", out, *plan], stdout=pipe, text=True) as simulator,
    ):
        assert simulator.stdout
        simulator.stdout.readline()
        began = time.monotonic()
        with subprocess.Popen(
            [DOCTOR, "run", "--out", out, "--", "sleep", "120"], stderr=pipe, text=True
        ) as run:
            assert run.stderr
            try:
                simulator.stdout.readline()
                fault, cpu = time.monotonic(), cpu_seconds(run.pid)
                next(line for line in run.stderr if f"Rank {culprit} " in line)
                took = time.monotonic() - fault
                check(Path(out, "report.json").read_text(), culprit)
                peak = Path(f"/proc/{run.pid}/status").read_text().split("VmHWM:")[1].split()[0]
            finally:
                simulator.kill()
                run.terminate()
                time.sleep(0.5)
                run.kill()
    print(
        f"{hosts:6} hosts {' '.join(variants):7} named after {took:5.2f} s; the reporter took"
        f" {cpu / (fault - began):.1%} of a core before the fault, and {int(peak) / 1024:.0f} MiB at most"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=16384, help="the most; a multiple of 2,048")
    parser.add_argument("--records", type=int, default=2000)
    parser.add_argument("--only", choices=["analyze", "live"])
    flags = parser.parse_args()
    if flags.only != "live":
        for ranks in (flags.ranks // 16, flags.ranks // 4, flags.ranks):
            measure_analyze(ranks, flags.records)
        measure_analyze(flags.ranks, flags.records, "absent")
        measure_analyze(flags.ranks, flags.records, "every-group")
    if flags.only != "analyze":
        for hosts in (flags.ranks // 128, flags.ranks // 8):
            measure_live(hosts, flags.records)
        measure_live(flags.ranks // 8, flags.records, "absent")


if __name__ == "__main__":
    main()
