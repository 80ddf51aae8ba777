"""Fills a folder for each fuzz target with valid inputs to start from."""

import json
import subprocess
import sys
from pathlib import Path

import flight_dumps
import test_logs
from harness import ROOT


def logs():
    yield from (log.read_bytes() for log in test_logs.SAMPLES.glob("*.log"))
    yield from (log.encode() for log, _ in test_logs.FAULTS.values())
    yield from (log.encode() for log in test_logs.UNCLEAR.values())


def flight_recorders():
    for last in ("all_reduce", "barrier", "reduce_scatter", "send 0->1", "recv 1<-0", "coalesced"):
        ranks = [flight_dumps.Recorder(rank, {"0": range(3), "1": [0, 1]}) for rank in range(3)]
        for rank in ranks:
            rank.issue(done=True)
        ranks[0].issue(last, group="1")
        ranks[1].issue("all_gather")
        for torch in flight_dumps.VERSIONS:
            for form in ("pickle", "json"):
                dumps = b"RANK".join(rank.dump(torch, form) for rank in ranks)
                yield from (dumps, dumps.replace(b"nccl:", b"gloo:"))


def sections(trace):
    at = 12
    while at < len(trace):
        start, size = at + 4, int.from_bytes(trace[at : at + 4], "little")
        at = start + size
        yield subprocess.check_output(["zstd", "--decompress"], input=trace[start:at])


def runs():
    for facts in (ROOT / "tests/dumps").rglob("run.json"):
        run = facts.read_bytes()
        traces = [trace.read_bytes() for trace in facts.parent.glob("*.trace")]
        yield b"FILE".join([run, *traces])
        yield b"FILE".join([run, *(b"SECTION".join(sections(trace)) for trace in traces)])


def messages():
    common = {"protocol": 1, "beat": 7, "job_size": 4}
    flags = dict.fromkeys(["aborts", "was_delayed", "in_distress", "has_finding"], False)
    signs = {
        "ranks": 2,
        "longest_wait_ns": 6 * 10**9,
        "held_in": [5],
        "waiting_percent": 30,
        "marks": [65537],
    }
    summary = common | flags | signs | {"stage": 0, "answered": 1}
    orders = {"office": 0, "order": 1, "request": 2, "stall": "", "inspect": [{"rank": 1, "is_root": True}]}
    board = (
        common | orders | {"run": "1f", "reporter": "a", "unix_ns": 10**18, "told": ["x"], "silent": ["b"]}
    )
    yield "\n".join(map(json.dumps, [summary, board, summary | {"held_in": [16]}, board])).encode()


SEEDS = {"log": logs, "flight_dump": flight_recorders, "messages": messages, "run_dump": runs}
for target, seeds in SEEDS.items():
    folder = Path(sys.argv[1], target)
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (folder / f"seed-{number}").write_bytes(seed)
