"""Times training jobs side by side. They all stay alive, and all but one are stopped at any moment, so that
a drift in the machine's speed reaches each alike.
"""

import contextlib
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

Command = Sequence[str | Path]
ENV = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "TORCH_FR_BUFFER_SIZE": "0"}


class Job:
    """A command that takes --output_dir, and adds a row with `seconds` to metrics.jsonl there each step."""

    def __init__(self, command: Command, folder: Path) -> None:
        self.metrics = folder / "output/metrics.jsonl"
        self.log = folder / "log"
        self.read = 0
        with self.log.open("w") as log:
            arguments = [*command, f"--output_dir={self.metrics.parent}"]
            self.process = subprocess.Popen(
                arguments, cwd=folder, env=ENV, stdout=log, stderr=log, start_new_session=True
            )

    def new_steps(self) -> list[float]:
        if self.process.poll() is not None:
            sys.exit(f"{self.process.args!r} ended:\n{self.log.read_text()}")
        if not self.metrics.exists():
            return []
        with self.metrics.open("rb") as rows:
            rows.seek(self.read)
            whole = [row for row in rows if row.endswith(b"\n")]
        self.read += sum(map(len, whole))
        return [json.loads(row)["seconds"] for row in whole]

    def take_turn(self, seconds: float) -> float:
        """The median step. The first of a turn is left out, as it spans the pause."""
        self.new_steps()
        os.killpg(self.process.pid, signal.SIGCONT)
        steps: list[float] = []
        while len(steps) < 4:
            time.sleep(seconds)
            steps += self.new_steps()
        os.killpg(self.process.pid, signal.SIGSTOP)
        return statistics.median(steps[1:])

    def end(self) -> None:
        for number in (signal.SIGTERM, signal.SIGCONT):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)
        self.process.wait()


def time_in_turns(commands: Sequence[Command], turns: int, seconds: float = 0.1) -> list[list[float]]:
    """For each command, the seconds that a step took in each turn."""
    with contextlib.ExitStack() as cleanup:
        jobs = []
        for command in commands:
            job = Job(command, Path(cleanup.enter_context(tempfile.TemporaryDirectory())))
            cleanup.callback(job.end)
            job.take_turn(0.1)  # to warm up
            jobs.append(job)
        rounds = [
            {job: job.take_turn(seconds) for job in random.sample(jobs, len(jobs))} for _ in range(turns)
        ]
    return [[times[job] for times in rounds] for job in jobs]
