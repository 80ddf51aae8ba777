"""The plain NCCL program and the kernels, on a GPU."""

import subprocess

import pytest
from harness import ROOT
from nccl_scenarios import BUILT, SCENARIOS, read_callbacks, run_scenario

PROGRAM = [BUILT / "gpu_program"]
LOGGER = str(BUILT / "libnccl-profiler-log5.so")
PATIENCE = 3


def test_the_kernels_agree_with_their_twins():
    subprocess.run([ROOT / "build/tests/gpu_kernel_tests"], check=True, timeout=60)


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(doctor, name):
    doctor.env["NCCL_PROFILER_PLUGIN"] = LOGGER
    run_scenario(doctor, PROGRAM, name, patience=PATIENCE)
    assert name == "never_joins" or read_callbacks(doctor.folder / "callbacks-0.log")


@pytest.mark.parametrize("name", ["stuck_kernel", "stuck_after_all_to_all", "pauses_after_a_broadcast"])
def test_the_kernels_own_reports(doctor, name):
    run_scenario(doctor, PROGRAM, name, "--gpu-progress=kernels", patience=PATIENCE)


def test_cupti_shows_the_call_and_the_kernels(doctor):
    def has_both(finding):
        return len(finding["clues"]) == 2

    finding = run_scenario(doctor, PROGRAM, "stuck_kernel", "--cupti", patience=PATIENCE, until=has_both)
    assert "cudaStreamSynchronize" in finding["clues"][0]
    assert "ncclDevKernel" in finding["clues"][1]


def test_the_double_makes_the_calls_that_nccl_does(doctor):
    def story():
        rows = [row for row in read_callbacks(doctor.folder / "callbacks-0.log") if row["call"] == "start"]
        types = {row["handle"]: row["type"] for row in rows}
        return {(row["thread"], row["type"], types.get(row["parent"]), row.get("dtype")) for row in rows}

    doctor.env |= {"NCCL_PROFILER_PLUGIN": LOGGER, "CALLBACK_LOG_MASK": "3911"}
    doctor.run_untraced([*PROGRAM, "pauses_after_a_broadcast"])
    real = story()
    doctor.env["LD_LIBRARY_PATH"] = f"{BUILT / 'double'}:{doctor.env.get('LD_LIBRARY_PATH', '')}"
    doctor.run_untraced([BUILT / "linked_program", "pauses_after_a_broadcast"])
    assert story() == real
