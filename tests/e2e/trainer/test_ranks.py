"""Where the trainer takes its rank from, and what it shows."""

import contextlib
import os
import pty

import pytest
from harness import torchrun
from training import TRAINER, column, command, train

FLAGS = ["--use_cpu", "--max_steps=3", "--output_dir=launched"]
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo", "-n", "2"]
# A test double: it sets the variables that srun does.
SRUN = """export SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=1
    SLURM_PROCID=1 SLURM_LOCALID=1 "$@" & SLURM_PROCID=0 SLURM_LOCALID=0 "$@" && wait $!"""
LAUNCHERS = {
    "torchrun": torchrun(2, "--no-python"),
    "mpirun": MPIRUN,
    "srun's variables": ["sh", "-c", SRUN, "srun"],
}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_launchers_ranks_train_as_local_ones_do(doctor, launcher):
    assert doctor.run([*LAUNCHERS[launcher], TRAINER, *FLAGS]) == 0
    doctor.assert_healthy()
    assert [(rank["job"], rank["steps"]) for rank in doctor.report()["ranks"]] == [(0, 3), (0, 3)]
    assert column(doctor.folder / "launched") == column(train(doctor, "local", "--nproc 2 --max_steps 3"))
    assert list(doctor.folder.glob(".train*")) == []


def test_a_batch_script_without_srun_is_one_rank(doctor):
    doctor.env |= {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "4"}
    train(doctor, "alone", "--max_steps 1")
    assert len(doctor.report()["ranks"]) == 1


def test_the_progress_bar_is_only_for_a_terminal(doctor):
    train(doctor, "piped", "--max_steps 2")
    assert "\r" not in doctor.stdout + (doctor.folder / "stderr").read_bytes().decode()
    ours, theirs = pty.openpty()
    assert doctor.run(command("--max_steps 2"), stderr=theirs) == 0
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while chunk := terminal.read(4096):
            shown += chunk
    assert b"\r[###############...............] 1/2  loss" in shown
