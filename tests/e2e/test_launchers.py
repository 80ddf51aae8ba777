import shlex
import sys

from harness import CATALOGUE, JOBS, assert_finding, forked, free_port, torchrun

MISMATCH = {"kind": "collective_mismatch", "certainty": "proven", "culprit_ranks": [1]}


def assert_hang_is_named(doctor, command, **expected):
    assert doctor.run(command, "--on-hang=abort") == 124
    assert_finding(doctor.report(), **MISMATCH, **expected)
    assert {rank["tracer"] for rank in doctor.report()["ranks"]} == {doctor.tracer}


def test_a_shell_script_that_wraps_torchrun(either):
    script = either.folder / "job.sh"
    script.write_text(
        f"cd /\npython -c 'print(1)'\n{shlex.join(map(str, torchrun(2, JOBS / 'skips_one.py')))} | cat\n"
    )
    assert_hang_is_named(either, ["bash", script])


def test_mp_spawn(either):
    assert_hang_is_named(either, [sys.executable, JOBS / "spawned.py", either.folder / "store", "skip"])


def test_an_exception_that_mp_spawn_catches_is_still_seen(doctor):
    assert doctor.run([sys.executable, JOBS / "spawned.py", doctor.folder / "store", "raise"]) == 1
    assert_finding(
        doctor.report(), kind="rank_died", culprit_ranks=[1], summary="Rank 1 raised ValueError: bad batch."
    )


def test_accelerate_launch(either):
    # Accelerate starts several local processes only for GPUs. The job itself then asks for the CPU.
    flags = [
        "--multi_gpu",
        "--num_processes=2",
        "--main_process_ip=127.0.0.1",
        f"--main_process_port={free_port()}",
    ]
    assert_hang_is_named(either, ["accelerate", "launch", *flags, JOBS / "accelerated.py"], step=6)


def test_deepspeed(either):
    hostfile = either.folder / "hostfile"
    hostfile.write_text("localhost slots=2\n")
    flags = [
        "--hostfile",
        hostfile,
        "--no_ssh_check",
        "--master_addr=127.0.0.1",
        f"--master_port={free_port()}",
    ]
    assert_hang_is_named(either, ["deepspeed", *flags, JOBS / "skips_one.py"])


def test_an_elastic_restart_is_a_new_attempt(doctor):
    assert doctor.run(torchrun(2, "--max-restarts=1", JOBS / "restarts.py"), "--on-hang=abort") == 0
    doctor.assert_healthy()
    findings = doctor.report()["findings"]
    assert [(found["kind"], found["culprit_ranks"], found["resolved"]) for found in findings] == [
        ("rank_died", [1], True)
    ]


def test_two_jobs_at_once_are_not_compared_with_each_other(doctor):
    jobs = [
        forked(2, CATALOGUE / name, "--fixed") for name in ("two_rank_early_stop.py", "wrong_reduction.py")
    ]
    commands = [shlex.join(map(str, job)) for job in jobs]
    assert doctor.run(["bash", "-c", " & ".join([*commands, "wait"])]) == 0
    doctor.assert_healthy()
    assert [rank["job"] for rank in doctor.report()["ranks"]] == [0, 0, 1, 1]


def by_hand(ranks, code):
    """As a script that starts each rank, and ends none when another fails."""
    place = f"MASTER_ADDR=127.0.0.1 MASTER_PORT={free_port()} WORLD_SIZE={len(ranks)}"
    python = shlex.join([sys.executable, "-c", f"import os, torch.distributed as dist\n{code}"])
    return ["bash", "-c", "".join(f"{place} RANK={rank} {python} & " for rank in ranks) + "wait"]


def test_those_that_wait_for_a_rank_that_died_while_joining_are_ended(doctor):
    job = by_hand([0, 1], "dist.init_process_group(['gloo', 'glooo'][int(os.environ['RANK'])])")
    assert doctor.run(job, "--on-hang=abort", "--stall-timeout=8") == 124
    assert_finding(doctor.report(), kind="rank_died", culprit_ranks=[1], waiting_ranks=[0])


def test_a_second_rank_0_is_not_taken_for_an_accident_of_the_network(doctor):
    job = by_hand([0, 0, 2], "dist.init_process_group('gloo')")
    assert doctor.run(job, "--on-hang=abort", "--stall-timeout=8") == 124
    assert_finding(doctor.report(), pattern="duplicate_rank", culprit_ranks=[], retry_can_help=False)
