"""`run --cupti`, on a test double of CUPTI."""

import sys

import pytest
from nccl_scenarios import BUILT, run_scenario

pytestmark = pytest.mark.skipif(not list(BUILT.glob("double/libcupti.so*")), reason="this build has no CUPTI")

TRY_TO_SUBSCRIBE = """
import ctypes, os
cupti = ctypes.CDLL("libcupti.so")
ctypes.CDLL("libcuda.so.1").cudaSetDevice(0)
for _ in range(2):
    print(cupti.cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), None, None) == 0)
    ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).nccl_doctor_release_cupti()
"""


def test_a_stuck_rank_shows_its_cuda_call_and_last_kernels(doctor):
    doctor.env["LD_LIBRARY_PATH"] = str(BUILT / "double")
    finding = run_scenario(
        doctor,
        [BUILT / "linked_program"],
        "stuck_kernel",
        "--cupti",
        until=lambda found: len(found["clues"]) == 2,
    )
    kernels = ", ".join(["ncclDevKernel_Generic"] * 3)
    assert finding["clues"] == [
        "On rank 1, a thread is in cudaStreamSynchronize.",
        f"On rank 1, the last finished kernels, newest first, are {kernels}.",
    ]


def test_another_profiler_can_subscribe_once_it_has_let_go(doctor):
    doctor.env["LD_LIBRARY_PATH"] = str(BUILT / "double")
    assert doctor.run([sys.executable, "-c", TRY_TO_SUBSCRIBE], "--cupti") == 0
    assert doctor.stdout.split() == ["False", "True"]


def test_it_lets_go_before_torch_profiler_starts(doctor):
    script = "import sys, torch\nwith torch.profiler.profile(): print('profiling', file=sys.stderr)"
    assert doctor.run([sys.executable, "-c", script], "--cupti") == 0
    assert doctor.stderr.index("torch.profiler needs CUPTI") < doctor.stderr.index("profiling\n")


def test_it_steps_aside_for_nsight(doctor):
    doctor.env["CUDA_INJECTION64_PATH"] = "libToolsInjection64.so"
    assert doctor.run(["printenv", "CUDA_INJECTION64_PATH"], "--cupti") == 0
    assert doctor.stdout == "libToolsInjection64.so\n"
    assert "--cupti is off: Nsight" in doctor.stderr
