import json
import re
import subprocess
import sys

import pytest
from harness import JOBS, PYTORCH, ROOT, assert_finding, forked, torchrun

ONE_RANK = """
import torch, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
"""


def test_ddp_losses_are_bit_identical_with_and_without_the_tracer(either):
    either.run_untraced(forked(2, JOBS / "losses.py", "untraced"))
    assert either.run(forked(2, JOBS / "losses.py", "traced")) == 0
    either.assert_healthy()
    for rank in (0, 1):
        traced = (either.folder / f"traced{rank}").read_text()
        assert traced == (either.folder / f"untraced{rank}").read_text()
        assert len(set(traced.split())) > 25
    # Compiled steps are not counted, except where Dynamo cannot trace the optimizer's wrapper.
    steps = 25 if sys.version_info >= (3, 13) and PYTORCH < [2, 16] else 20
    assert [rank["steps"] for rank in either.report()["ranks"]] == [steps, steps]


def test_every_kind_of_operation_is_recorded_and_gives_its_result(either):
    assert either.run(forked(3, JOBS / "every_operation.py")) == 0
    either.assert_healthy()
    assert [rank["operations"] for rank in either.report()["ranks"]] == [19, 19, 19]


def test_both_tracers_know_every_operator_of_this_pytorch():
    import torch.distributed

    names = torch._C._dispatch_get_all_op_names()
    operators = {name.removeprefix("c10d::") for name in names if name.startswith("c10d::")} - {
        "check_for_nan"
    }
    native = re.findall(r'Operator\{"(\w+)"', (ROOT / "tracer/torch/operators.hpp").read_text())
    portable = re.findall(
        r'"(\w+)": \(Kind', (ROOT / "tracer/python/nccl_doctor_tracer/operators.py").read_text()
    )
    assert native == portable
    assert "allreduce_" in operators
    assert operators <= set(native)


def test_every_way_through_the_dispatcher_is_recorded_once_and_behaves_as_untraced(either):
    command = [sys.executable, JOBS / "dispatch_modes.py"]
    assert either.run(command) == 0
    assert either.stdout == either.run_untraced(command).stdout
    for seen in ("[True]", "a mode saw c10d.allreduce_", "['c10d::allreduce_']", "own autograd kernel ran"):
        assert seen in either.stdout
    assert [rank["operations"] for rank in either.report()["ranks"]] == [10]


def test_a_tensor_without_storage_does_not_trouble_the_tracer(either):
    script = """
def loss(x):
    dist.all_gather([torch.empty_like(x)], x.detach())
    return x.sum()
print(torch.func.grad(loss)(torch.ones(2)))
"""
    assert either.run([sys.executable, "-c", ONE_RANK + script]) == 0
    assert "the tracer failed" not in either.stderr
    assert [rank["operations"] for rank in either.report()["ranks"]] == [1]


def test_the_typed_kernels_fit_this_pytorch(doctor):
    """One that did not would give way to the boxed kernel, which is only slower."""
    script = """
names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("c10d::")]
print(*(name[6:] for name in names if torch._C._dispatch_has_kernel_for_dispatch_key(name, "AutogradCPU")))
"""
    assert doctor.run([sys.executable, "-c", ONE_RANK + script]) == 0
    typed = re.findall(r'name == "(\w+)"', (ROOT / "tracer/torch/kernel.cpp").read_text())
    assert "allreduce_" in typed
    assert sorted(doctor.stdout.split()) == sorted(typed)


def test_an_operation_is_for_the_innermost_named_subject_among_its_callers_arguments(either):
    assert either.run([sys.executable, JOBS / "names_subjects.py"]) == 0
    trace = either.folder / "trace.json"
    assert either.cli("analyze", "--perfetto", trace, either.out).returncode == 0
    events = json.loads(trace.read_text())["traceEvents"]
    names = [event["name"] for event in events if event["name"].startswith("all_reduce")]
    modules = [name.partition("other: ")[2].removesuffix(")") for name in names]
    assert modules == ["first", "zweite Schicht ü", "first", "zweite Schicht ü", "", "", "renamed"]


def test_the_tracer_keeps_no_tensor_alive(either):
    script = """
import time, weakref
tensor = torch.ones(8)
alive = weakref.ref(tensor.untyped_storage())
dist.all_reduce(tensor)
del tensor
while alive() is not None:
    time.sleep(0.01)
"""
    assert either.run(["timeout", "120", sys.executable, "-c", ONE_RANK + script]) == 0
    either.assert_healthy()


def test_a_cycle_that_a_second_thread_will_break_ends_no_job(either):
    assert either.run(forked(2, JOBS / "second_thread.py"), "--on-hang=abort") == 0
    either.assert_healthy()


def test_a_timeout_is_blamed_on_the_absent_rank_and_not_on_those_that_raised(either):
    assert either.run(forked(3, JOBS / "times_out.py")) == 1
    assert_finding(either.report(), kind="missing_rank", severity="error", culprit_ranks=[1])


def test_pytorchs_debug_detail_mode_does_not_hide_the_culprit(either):
    either.env["TORCH_DISTRIBUTED_DEBUG"] = "DETAIL"
    # Not a DDP job: on Gloo, recent PyTorch crashes in DDP's constructor in this mode, traced or not.
    assert either.run(forked(3, JOBS / "skips_one.py"), "--on-hang=abort") != 0
    assert_finding(either.report(), kind="collective_mismatch", culprit_ranks=[1])


def test_the_fake_back_end_is_not_taken_for_a_job_with_ranks_missing(doctor):
    script = """
import torch, torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore
dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=8)
dist.all_reduce(torch.ones(1))
"""
    assert doctor.run([sys.executable, "-c", script]) == 0
    assert doctor.report()["findings"] == []


def test_with_no_compiler_the_portable_tracer_is_used_and_the_user_is_told(doctor):
    doctor.env |= {"CXX": "no-such-compiler", "XDG_CACHE_HOME": str(doctor.folder / "cache")}
    assert doctor.run(torchrun(2, JOBS / "skips_one.py"), "--on-hang=abort") == 124
    assert_finding(doctor.report(), culprit_ranks=[1])
    assert doctor.report()["ranks"][0]["tracer"] == "portable"
    assert doctor.stderr.count("there is no compiler no-such-compiler") == 1


def test_the_users_own_sitecustomize_and_path_are_kept(doctor):
    (doctor.folder / "sitecustomize.py").write_text("MINE = 1")
    doctor.env["PYTHONPATH"] = str(doctor.folder)
    command = [
        sys.executable,
        "-c",
        "import sys, sitecustomize; print(sitecustomize.MINE, sys.path, 'torch' in sys.modules)",
    ]
    assert doctor.run(command) == 0
    assert doctor.stdout == doctor.run_untraced(command).stdout


def test_a_job_that_could_not_be_traced_is_not_called_healthy(doctor):
    assert doctor.run([sys.executable, "-I", "-c", ONE_RANK]) == 0
    assert doctor.analyze()["verdict"] == "inconclusive"
    assert "The job was not traced" in doctor.stderr


@pytest.mark.parametrize("language", [["cc", "-std=c99"], ["c++", "-xc++"]], ids=["c", "c++"])
def test_the_c_header_marks_steps_and_does_nothing_without_a_doctor(doctor, language):
    program = doctor.folder / "program"
    flags = ["-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{ROOT}/build/include"]
    subprocess.run([*language, *flags, JOBS / "marks_steps.c", "-o", program], check=True)
    alone = doctor.run_untraced([program])
    assert (alone.stdout, alone.stderr, list(doctor.shm.iterdir())) == ("trained\n", "", [])
    assert doctor.run([program]) == 0
    assert [(rank["steps"], rank["state"]) for rank in doctor.report()["ranks"]] == [
        (7, "exited with status 0")
    ]


def test_a_signal_during_a_wait_still_raises_in_the_job(either):
    assert either.run(forked(2, JOBS / "interrupted_backward.py")) == 0
    assert either.stdout == "interrupted\n"


def test_what_a_signal_handler_raises_inside_the_tracer_reaches_the_job(doctor):
    assert doctor.run(forked(1, JOBS / "interrupted_hook.py")) == 0
    assert "the job caught it" in doctor.stdout
    doctor.assert_healthy()


def test_a_group_can_be_freed_right_after_its_last_operation(either):
    assert either.run(forked(4, JOBS / "drops_groups.py")) == 0
    either.assert_healthy()
