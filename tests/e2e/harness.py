"""Runs the built nccl-doctor on real jobs, each in a folder of its own and on the loopback interface."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DOCTOR = Path(os.environ.get("DOCTOR_UNDER_TEST", ROOT / "build/bin/nccl-doctor"))
JOBS = ROOT / "tests/e2e/jobs"
CATALOGUE = ROOT / "repro/catalogue"
FORKING = [str(JOBS / "forking_torchrun.py"), "--run-path", "--start-method=fork"]
PYTORCH = [int(number) for number in version("torch").split(".")[:2]]
PATIENCE = 300  # only so that a broken test ends

ANALYZE_STATUS = {"healthy": 0, "faulty": 1, "inconclusive": 3}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(ranks, *arguments):
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        *rendezvous,
        *arguments,
    ]


def forked(ranks, *arguments):
    """torchrun with ranks that it forks, so that PyTorch is imported once. It takes a third of the time."""
    return [sys.executable, *FORKING, *torchrun(ranks, *arguments)[3:]]


def in_turn(jobs):
    """One `forked` job after another, each given as its ranks and arguments."""
    arguments = [[str(word) for word in forked(*job)[2:]] for job in jobs]
    return [sys.executable, JOBS / "in_turn.py", json.dumps(arguments)]


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)
    return result


def tell(doctor, what):
    """For jobs/until_told.py."""
    (doctor.folder / "go.new").write_text(what)
    (doctor.folder / "go.new").rename(doctor.folder / "go")


def start_until_told(doctor, *flags, **popen):
    doctor.start(forked(3, JOBS / "until_told.py"), *flags, **popen)
    eventually((doctor.folder / "started").exists)


def open_findings(report):
    return [finding for finding in report["findings"] if not finding["resolved"]]


def assert_finding(report, **expected):
    findings = open_findings(report)
    assert [{key: finding[key] for key in expected} for finding in findings] == [expected], report


class Doctor:
    def __init__(self, folder, tracer="native"):
        self.folder = folder
        self.tracer = tracer
        self.out = folder / "out"
        self.shm = folder / "shm"
        self.shm.mkdir()
        self.process = None
        self.program = [DOCTOR]
        self.env = os.environ | {
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            "HF_HUB_OFFLINE": "1",
            "PYTHONPATH": ":".join(
                filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests/e2e/site")])
            ),
            "PYTHONDONTWRITEBYTECODE": "",
            "NCCL_DOCTOR_SHM": str(self.shm),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "DOCTOR_TEST": str(folder),  # marks this test's own processes
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_processes()
        if self.process:
            self.process.wait()
            print(self.stdout, self.stderr)  # pytest shows it on a failure

    def start(self, command, *flags, **popen):
        tracer = ["--tracer=portable"] if self.tracer == "portable" else []
        out = ["--out", self.out] if self.out else []
        with open(self.folder / "stdout", "w") as stdout, open(self.folder / "stderr", "w") as stderr:
            options = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr} | popen
            arguments = [*self.program, "run", *out, *tracer, *flags, "--", *command]
            self.process = subprocess.Popen(arguments, env=self.env, cwd=self.folder, **options)
        return self.process

    def wait(self):
        """Returns the exit status, having checked that nothing was left behind."""
        status = self.process.wait(PATIENCE)
        assert self.processes() == []
        assert list(self.shm.iterdir()) == []
        return status

    def run(self, command, *flags, **popen):
        self.start(command, *flags, **popen)
        return self.wait()

    def run_untraced(self, command):
        options = {"capture_output": True, "text": True, "timeout": PATIENCE}
        return subprocess.run(command, env=self.env, cwd=self.folder, check=True, **options)

    def cli(self, *arguments, **more):
        options = {"capture_output": True, "text": True, "timeout": PATIENCE, "cwd": self.folder} | more
        return subprocess.run([*self.program, *arguments], env=self.env, check=False, **options)

    def replay(self, *arguments, dumps=None):
        """Replays the last run, and returns replay.json."""
        done = self.cli("replay", "--yes", "--out", self.folder / "again", dumps or self.out, *arguments)
        print(done.stderr)
        assert done.returncode in (0, 1)
        result = json.loads((self.folder / "again/replay.json").read_text())
        assert done.returncode == (result["outcome"] != "reproduced")
        assert self.processes() == []
        return result

    def launch(self):
        (path,) = self.out.glob("*/launch.json")
        return json.loads(path.read_text())

    def analyze(self, path=None):
        done = self.cli("analyze", "--json", path or self.out)
        report = json.loads(done.stdout)
        assert done.returncode == ANALYZE_STATUS[report["verdict"]]
        return report

    def report(self):
        return json.loads((self.out / "report.json").read_text())

    def reports(self):
        """Every report that is seen while the job runs."""
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None:
            assert time.monotonic() < deadline, "waited too long"
            with contextlib.suppress(FileNotFoundError):
                yield self.report()
            time.sleep(0.05)

    def live_report(self, condition=open_findings):
        report = next(filter(condition, self.reports()), None)
        assert report, "the job ended first"
        return report

    def analysis_once(self, condition):
        """For a job that has no finding, and so no report.json until it ends."""

        def analysis():
            done = self.cli("analyze", "--json", self.out)
            report = json.loads(done.stdout) if done.stdout else None
            return report if report and condition(report) else time.sleep(0.5)

        return eventually(analysis)

    def assert_healthy(self):
        assert self.report()["verdict"] == "healthy", self.report()
        assert {rank["tracer"] for rank in self.report()["ranks"]} == {self.tracer}
        assert "the tracer failed" not in self.stderr

    @property
    def stdout(self):
        return (self.folder / "stdout").read_text(errors="replace")

    @property
    def stderr(self):
        return (self.folder / "stderr").read_text(errors="replace")

    def processes(self):
        """The ids of the live processes that this test started, however far removed."""
        mark = f"DOCTOR_TEST={self.folder}".encode()
        found = []
        for environ in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if mark in environ.read_bytes().split(b"\0"):
                    found.append(int(environ.parent.name))
        return found

    def kill_processes(self):
        while pids := self.processes():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
