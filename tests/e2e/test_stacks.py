"""What an absent rank is doing, and that finding out does it no harm."""

import os
import signal
import subprocess
import sys

import pytest
from harness import DOCTOR, JOBS, eventually, forked, open_findings
from training import command

# The function that is named, what is said of it, and the pattern.
WAYS = {
    "spin": ("spin", "is spinning in spin", "spinning"),
    "lock": ("lock", "is blocked on a lock in lock", "blocked_on_lock"),
    "gil": ("gil", "is holding the GIL and blocked on I/O in gil", "gil_held"),
    "gil_in_thread": ("gil", "is waiting for the GIL in gil_in_thread", "gil_held"),
    "thread": ("prefetch", "its thread prefetch is blocked on I/O", "blocked_on_io"),
    "store": ("store", "is waiting on the store in store", "store_wait"),
    "workers": ("collate", "its DataLoader worker is blocked on I/O", "stuck_data_loader"),
    "stopped_worker": ("stopped_worker", "its DataLoader worker is stopped", "stuck_data_loader"),
    "checkpoint": ("checkpoint", "is making progress (", "slow_work"),
}
AS_RANK = {"RANK": "0", "WORLD_SIZE": "1"}


def start_stuck(doctor, *ways):
    for way in ways:
        os.mkfifo(doctor.folder / way)
    doctor.start(forked(2, JOBS / "gets_stuck.py", *ways), "--stall-timeout=2")


def release(doctor, way):
    if way == "stopped_worker":
        os.kill(int((doctor.folder / "worker.pid").read_text()), signal.SIGCONT)
    else:
        (doctor.folder / way).write_text("x")


def finding_that_says(doctor, words):
    def says(report):
        return [finding for finding in open_findings(report) if words in finding["summary"]]

    return says(doctor.live_report(says))[0]


def test_each_way_of_being_stuck_is_named_and_the_job_goes_on_unharmed(doctor):
    start_stuck(doctor, *WAYS)
    for way, (function, words, pattern) in WAYS.items():
        finding = finding_that_says(doctor, words)
        assert (finding["culprit_ranks"], finding["location"]["function"]) == ([1], function), way
        assert finding["pattern"] == pattern
        release(doctor, way)
    assert doctor.wait() == 0
    doctor.assert_healthy()


def test_a_spawned_worker_is_named_live_and_post_mortem(doctor):
    (doctor.folder / "job.py").write_text(
        "import multiprocessing, signal, time\n"
        "def decode():\n"
        "    time.sleep(1000)\n"
        "if __name__ == '__main__':\n"
        "    import torch.distributed as dist\n"
        "    signal.signal(signal.SIGTERM, signal.SIG_DFL)\n"
        "    dist.init_process_group('gloo')\n"
        "    if dist.get_rank() == 1:\n"
        "        worker = multiprocessing.get_context('spawn').Process(target=decode)\n"
        "        worker.start()\n"
        "        worker.join()\n"
        "    dist.barrier()\n"
    )
    doctor.start(forked(2, "job.py"), "--stall-timeout=2")
    finding_that_says(doctor, "is sleeping in decode (job.py:3)")
    # An interrupt is dated a little early, and a stall that is then too short is not reported.
    doctor.live_report(lambda report: open_findings(report)[0]["blocked_ms"] > 3000)
    doctor.process.send_signal(signal.SIGTERM)
    doctor.wait()
    for report in (doctor.report(), doctor.analyze()):
        assert open_findings(report)[0]["location"]["function"] == "decode"


@pytest.mark.parametrize(("fault", "state"), [("stall", "sleeping"), ("stop", "stopped")])
def test_a_rank_without_python_has_its_native_stack_and_is_left_as_it_was(doctor, fault, state):
    def has_stack(report):
        stacks = [stack for finding in open_findings(report) for stack in finding["stacks"]]
        return any(
            s["ranks"] == [1] and s["state"].startswith(state) and "train_rank" in str(s) for s in stacks
        )

    doctor.start(command(f"--nproc 2 --fault {fault} --fault_rank 1 --fault_step 1"), "--stall-timeout=2")
    pid = doctor.live_report(has_stack)["ranks"][1]["pid"]
    with open(f"/proc/{pid}/status") as status:
        assert f"({state})" in status.read()


@pytest.fixture
def without_ptrace(doctor):
    """Root may trace even a process that is not dumpable, so it gives that right up."""
    if os.geteuid() == 0:
        doctor.program = ["setpriv", "--bounding-set=-sys_ptrace", DOCTOR]
    return doctor


def test_without_ptrace_rights_the_python_stack_is_still_taken(without_ptrace):
    start_stuck(without_ptrace, "undumpable")
    finding = finding_that_says(without_ptrace, "ptrace is not permitted")
    assert finding["location"]["function"] == "undumpable"
    release(without_ptrace, "undumpable")
    assert without_ptrace.wait() == 0


def test_the_responder_is_out_of_the_jobs_way(doctor):
    script = (
        "import multiprocessing, os, signal, threading\n"
        "def threads(): return len(os.listdir('/proc/self/task'))\n"
        "print(threads(), threading.active_count(), len(os.listdir('/proc/self/fd')), flush=True)\n"
        "print(signal.pthread_sigmask(signal.SIG_BLOCK, []), flush=True)\n"
        "if os.fork() == 0: os._exit(threads())\n"
        "print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)\n"
        "child = multiprocessing.get_context('fork').Process(target=lambda: os._exit(threads()))\n"
        "child.start(); child.join(); print(child.exitcode)\n"
    )
    doctor.env |= AS_RANK
    assert doctor.run([sys.executable, "-W", "ignore", "-c", script]) == 0
    assert doctor.stdout.splitlines() == ["2 1 4", "set()", "1", "2"]


@pytest.mark.parametrize("kills", [0, 1])
def test_a_sigkill_is_the_oom_killers_only_if_its_count_rises(doctor, kills):
    """The counter is a file of the test's, which a private mount puts in the kernel's place."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    counter = doctor.folder / "vmstat"
    counter.write_text("oom_kill 7\n")
    mounts = f'mount -t tmpfs none /sys/fs/cgroup && mount --bind "{counter}" /proc/vmstat'
    if subprocess.run([*unshare, "sh", "-c", mounts], capture_output=True, check=False).returncode != 0:
        pytest.skip("private mounts are not permitted")
    doctor.program = [*unshare, "sh", "-c", f'{mounts} && exec "$@"', "sh", DOCTOR]

    doctor.env |= AS_RANK
    doctor.start([sys.executable, "-c", "import signal; signal.pause()"])
    trace = eventually(lambda: next(doctor.out.glob("*/*.trace"), None))
    counter.write_text(f"oom_kill {7 + kills}\n")
    os.kill(int(trace.name.split("-")[0]), signal.SIGKILL)
    doctor.wait()
    for report in (doctor.report(), doctor.analyze()):
        assert ("out-of-memory killer" in report["ranks"][0]["state"]) == bool(kills), report


def test_what_a_rank_does_on_being_stopped_is_not_taken_for_its_stall(doctor):
    doctor.start(forked(2, JOBS / "saves_when_stopped.py"))
    doctor.live_report(lambda report: any("is sleeping" in found["summary"] for found in report["findings"]))
    doctor.process.send_signal(signal.SIGTERM)
    doctor.wait()
    assert (doctor.folder / "checkpoint").stat().st_size == 900_000
    for report in (doctor.report(), doctor.analyze()):
        assert "is sleeping" in open_findings(report)[0]["summary"]
