"""One verdict under each launcher, with a monitor for each host or for each rank."""

import os
import shlex
import sys

import pytest
from harness import CATALOGUE, JOBS, assert_finding, eventually
from slurm import start_slurm

MOE = CATALOGUE / "moe_empty_expert.py"
SKIPPED_EXPERT = {"kind": "collective_mismatch", "culprit_ranks": [2], "step": 4, "module": "experts.1"}
KILLED = {"kind": "rank_died", "certainty": "proven", "culprit_ranks": [1], "step": 6}
CASES = [(MOE, 4, SKIPPED_EXPERT), (CATALOGUE / "rank_sigkill.py", 3, KILLED)]
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="Slurm's daemons need the real root")


def as_rank(rank, size, job):
    """The job takes its place from the launcher's variables."""
    place = f"RANK=${rank} WORLD_SIZE=${size} MASTER_ADDR=node0 MASTER_PORT=29500"
    return ["sh", "-c", f"{place} exec {sys.executable} {job}"]


def assert_one_verdict(cluster, expected):
    assert cluster.hosts[0].wait() != 0
    for report in (cluster.report(), cluster.analyze()):
        assert_finding(report, **expected)
        assert {rank["host"] for rank in report["ranks"]} == {"node0", "node1"}
    assert cluster.reports_printed() == 1


@pytest.mark.parametrize(("job", "ranks", "expected"), CASES, ids=["hang", "kill"])
def test_mpirun_with_a_monitor_for_each_rank(cluster, job, ranks, expected):
    head, other = cluster.add_hosts(2)
    # In place of ssh, the second host runs the command that mpirun leaves for it.
    agent = cluster.folder / "agent"
    agent.write_text('#!/bin/sh\nshift; echo "$@" >daemon.new; mv daemon.new daemon; exec sleep 600\n')
    agent.chmod(0o700)
    mca = {"plm_rsh_agent": agent, "plm_rsh_no_tree_spawn": 1, "oob_tcp_if_include": "eth0"}
    settings = [word for name, value in mca.items() for word in ("--mca", name, value)]
    mpirun = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "--host", "node0:2,node1:2", *settings]
    job = as_rank("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", job)
    head.launch([*mpirun, "-n", ranks, *cluster.run("--on-hang=abort"), *job])
    eventually((cluster.folder / "daemon").exists)
    other.launch(["sh", "daemon"])
    assert_one_verdict(cluster, expected)


@needs_root
@pytest.mark.parametrize(("job", "ranks", "expected"), CASES, ids=["hang", "kill"])
def test_srun_with_a_monitor_for_each_rank(cluster, job, ranks, expected):
    head, _ = cluster.add_hosts(2)
    start_slurm(cluster)
    srun = ["srun", "--nodes=2", f"--ntasks={ranks}", "--kill-on-bad-exit"]
    head.launch([*srun, *cluster.run("--on-hang=abort"), *as_rank("SLURM_PROCID", "SLURM_NTASKS", job)])
    assert_one_verdict(cluster, expected)


@needs_root
def test_srun_with_torchrun_on_each_host(cluster):
    head, _ = cluster.add_hosts(2)
    start_slurm(cluster)
    torchrun = f"torchrun --nnodes 2 --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint node0:29400 {MOE}"
    head.launch(["srun", "--nodes=2", *cluster.run("--on-hang=abort"), *shlex.split(torchrun)])
    assert_one_verdict(cluster, SKIPPED_EXPERT)
    assert head.wait() == 124


def start_elastic(cluster, hosts, nodes, job, *flags):
    for host in cluster.add_hosts(hosts):
        meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=node0:29400", f"--local-addr={host.name}"]
        timing = "--rdzv-conf=last_call_timeout=20,keep_alive_interval=1,keep_alive_max_attempt=8"
        host.env["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
        host.start(
            ["torchrun", f"--nnodes={nodes}", "--max-restarts=3", *meeting, timing, job],
            "--on-hang=abort",
            *flags,
        )


def resolved_findings(report):
    assert report["verdict"] == "healthy", report
    return [
        (found["kind"], found["culprit_ranks"], found["job"], found["resolved"])
        for found in report["findings"]
    ]


def test_an_elastic_restart_is_another_attempt(cluster):
    start_elastic(cluster, 2, "2", JOBS / "fails_once.py")
    eventually((cluster.folder / "started").exists)
    (cluster.folder / "raise").touch()
    assert cluster.wait() == [0, 0]
    for report in (cluster.report(), cluster.analyze()):
        assert resolved_findings(report) == [("rank_died", [1], 0, True)]
        assert [rank["job"] for rank in report["ranks"]] == [0, 0, 1, 1]


def test_an_elastic_job_that_takes_in_a_host_has_no_fault(cluster):
    page = ["--on-finding", f"touch {cluster.folder}/paged"]
    start_elastic(cluster, 2, "2:3", JOBS / "fails_once.py", *page)
    first = cluster.hosts
    eventually((cluster.folder / "started").exists)
    start_elastic(cluster, 1, "2:3", JOBS / "fails_once.py", *page)
    assert [*cluster.wait(), *(host.wait() for host in first)] == [0, 0, 0]
    for report in (cluster.report(), cluster.analyze()):
        assert resolved_findings(report) == []
        assert [rank["job"] for rank in report["ranks"]] == [0, 0, 1, 1, 1]
    assert not (cluster.folder / "paged").exists()


def test_an_elastic_job_goes_on_without_a_host_that_has_died(cluster):
    start_elastic(cluster, 3, "2:3", JOBS / "fails_once.py")
    eventually((cluster.folder / "started").exists)
    cluster.doctor.analysis_once(
        lambda report: [rank["operations"] > 0 for rank in report["ranks"]] == [True] * 3
    )
    cluster.hosts[2].kill()
    assert cluster.wait()[:2] == [0, 0]
    for report in (cluster.report(), cluster.analyze()):
        (dead,) = [rank["rank"] for rank in report["ranks"] if rank["host"] == "node2"]
        assert resolved_findings(report) == [("rank_died", [dead], 0, True)]
