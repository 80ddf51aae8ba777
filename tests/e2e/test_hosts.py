"""One job on several hosts. tests/cluster/ has the slower tests, with the catalogue, mpirun and Slurm."""

import json
import re
import shutil
import signal
import sys

import pytest
from cluster import Host
from harness import assert_finding, eventually, open_findings
from training import TRAINER

UNEVEN = ["--bug=uneven-batches"]
ENDLESS = ["--max_steps=100000000", "--logging_steps=100000000"]
RAN_OUT = {"kind": "collective_mismatch", "certainty": "proven", "pattern": "uneven_batches"}


def start_trainer(cluster, rank, flags, *run_flags, out=None, under=()):
    """There is one rank on each host."""
    place = [f"RANK={rank}", f"WORLD_SIZE={len(cluster.hosts)}", f"MASTER_ADDR={cluster.hosts[0].address}"]
    command = [*under, "env", *place, TRAINER, "--use_cpu", "--save_strategy=no", *flags]
    cluster.hosts[rank].start(command, *run_flags, out=out)


def start_trainers(cluster, flags, *run_flags, outs=None):
    for rank in range(len(cluster.hosts)):
        start_trainer(cluster, rank, flags, *run_flags, out=outs and outs[rank])


def start_endless(cluster, hosts, *run_flags):
    """Returns the reporter, once every host has saved some steps."""
    cluster.add_hosts(hosts)
    start_trainers(cluster, ENDLESS, *run_flags)
    reporter = cluster.reporter()
    cluster.doctor.analysis_once(
        lambda report: all(rank["steps"] > 2 for rank in report["ranks"] or [{"steps": 0}])
    )
    return reporter


def test_a_hang_is_reported_once_and_ends_every_host_though_they_share_a_name(cluster):
    cluster.add_hosts(4, name="node")
    start_trainers(cluster, UNEVEN, "--on-hang=abort")
    assert cluster.wait() == [124] * 4
    for report in (cluster.report(), cluster.analyze()):
        assert_finding(report, **RAN_OUT, culprit_ranks=[3], waiting_ranks=[0, 1, 2])
        assert report["gaps"] == []
    assert cluster.reports_printed() == 1
    assert "several monitors" in cluster.doctor.cli("replay", "--yes", cluster.out).stderr


def test_one_host_pages_and_every_host_leaves_the_termination_message(cluster):
    cluster.add_hosts(3)
    folder = cluster.doctor.folder
    for rank in range(3):
        outlets = ["--on-finding", f"cat >>{folder}/pages", f"--termination-log={folder}/message{rank}"]
        start_trainer(cluster, rank, UNEVEN, "--on-hang=abort", *outlets)
    assert cluster.wait() == [124] * 3
    page = json.loads((folder / "pages").read_text())  # two would not be JSON
    assert_finding(page, **RAN_OUT)
    for rank in range(3):
        assert page["findings"][0]["headline"] in (folder / f"message{rank}").read_text()


def test_a_job_can_use_the_folder_of_one_that_was_killed(cluster):
    start_endless(cluster, 2)
    assert cluster.analyze()["running"]
    for host in cluster.hosts:
        host.kill()

    again = cluster.add_hosts(2)
    start_trainers(cluster, ["--max_steps=5"])
    assert cluster.wait() == [0, 0]
    for report in (cluster.report(), cluster.analyze()):
        assert (report["verdict"], [rank["steps"] for rank in report["ranks"]]) == ("healthy", [5, 5])
        assert [rank["host"] for rank in report["ranks"]] == [host.name for host in again]
    assert cluster.reports_printed() == 1


@pytest.mark.parametrize(("end", "status"), [(Host.lose_power, 124), (Host.kill, 1)])
def test_a_job_that_is_requeued_while_the_last_one_is_still_there_is_not_ended_with_it(cluster, end, status):
    pages = cluster.doctor.folder / "pages"
    flags = ["--on-hang=abort", "--stall-timeout=15", "--on-finding", f"cat >>{pages}"]
    waiter = start_endless(cluster, 2, *flags)
    old_run = cluster.board()["run"]
    end(next(host for host in cluster.hosts if host is not waiter))

    again = cluster.add_hosts(2)
    start_trainers(cluster, ENDLESS, *flags)
    assert waiter.wait() == status
    eventually(lambda: cluster.board()["run"] != old_run or again[0].process.poll() is not None)
    assert [host.process.poll() for host in again] == [None, None]
    eventually(lambda: cluster.board()["has_every_rank"])
    for host in again:
        host.signal_monitor(signal.SIGTERM)
    cluster.wait()
    for report in (cluster.report(), cluster.analyze()):
        assert report["findings"] == []
        assert [rank["host"] for rank in report["ranks"]] == [host.name for host in again]
    assert_finding(json.loads(pages.read_text()), pattern="silent_host")  # two would not be JSON


def test_a_requeued_job_that_hangs_during_the_last_ones_abort_is_ended_and_pages_once(cluster):
    pages = cluster.doctor.folder / "pages"
    flags = ["--on-hang=abort", "--on-finding", f"echo $NCCL_DOCTOR_FINDING_KIND >>{pages}"]
    slow_to_end = ["sh", "-c", "trap '' TERM; \"$@\"; sleep 600", "sh"]
    old = cluster.add_hosts(2)
    for rank in range(2):
        start_trainer(cluster, rank, UNEVEN, *flags, under=slow_to_end)
    eventually(lambda: "ending the job" in cluster.output)
    hears_late, _ = cluster.add_hosts(2)
    hears_late.monitor_env["REPLY_MILLISECONDS"] = 900
    start_trainers(cluster, UNEVEN, *flags)
    assert [*cluster.wait(), *(host.wait() for host in old)] == [124] * 4
    assert pages.read_text().split() == ["collective_mismatch"] * 2


def test_a_reporter_that_leaves_before_the_others_has_paged_for_them(cluster):
    cluster.add_hosts(2)
    pages = cluster.doctor.folder / "pages"
    flags = ["--on-hang=abort", "--stall-timeout=20", "--on-finding", f"cat >>{pages}"]
    place = ["env", "WORLD_SIZE=2", "MASTER_PORT=29500", f"MASTER_ADDR={cluster.hosts[0].address}"]
    fails = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.1)\nopen('no such config')"
    cluster.hosts[1].start([*place, "RANK=1", sys.executable, "-c", fails], *flags)
    eventually(cluster.board)
    joins = "import torch.distributed as dist; open('go', 'w'); dist.init_process_group('gloo')"
    cluster.hosts[0].start([*place, "RANK=0", sys.executable, "-c", joins], *flags)
    assert cluster.wait() == [124, 1]
    assert_finding(json.loads(pages.read_text()), kind="rank_died", culprit_ranks=[1])


def test_a_host_that_hears_from_no_other_says_where_it_waits(cluster):
    cluster.add_hosts(2)
    stall = ["--fault=stall", "--fault_rank=1", "--fault_step=3", "--fault_seconds=5", "--max_steps=6"]
    start_trainers(cluster, stall, "--on-hang=abort", "--stall-timeout=2", outs=["0", "1"])
    assert cluster.wait() == [0, 0]
    assert re.search("rank 0 has not moved .* since all_reduce .* That needs rank 1", cluster.hosts[0].output)
    assert "rank 1 has not moved" not in cluster.output


def test_when_the_reporters_host_is_killed_another_names_it(cluster):
    dead = start_endless(cluster, 3)
    dead.kill()
    assert 0 not in cluster.wait()
    rank = cluster.hosts.index(dead)
    for report in (cluster.report(), cluster.analyze()):
        assert_finding(
            report, kind="rank_died", pattern="silent_host", severity="error", culprit_ranks=[rank]
        )
        assert report["ranks"][rank]["steps"] > 2
    assert cluster.reports_printed() == 1
    assert f"went silent at step {report['findings'][0]['step']}, on {dead.name}." in cluster.output


def test_a_cut_link_is_a_transport_stall_and_blames_no_rank(cluster):
    start_endless(cluster, 2, "--on-hang=abort", "--stall-timeout=10")
    cluster.hosts[1].cut_link()
    assert cluster.wait() == [124, 124]
    for report in (cluster.report(), cluster.analyze()):
        assert_finding(report, kind="transport_stall", culprit_ranks=[], waiting_ranks=[0, 1])
        assert report["gaps"] == []


def test_the_stall_timeout_is_that_of_the_monitor_that_asks_for_the_abort(cluster):
    cluster.add_hosts(2)
    stall = ["--fault=stall", "--fault_rank=1", "--fault_step=3", "--fault_seconds=5", "--max_steps=6"]
    start_trainer(cluster, 0, stall, "--stall-timeout=1")
    eventually(cluster.board)
    start_trainer(cluster, 1, stall, "--on-hang=abort")
    assert cluster.wait() == [0, 0]
    assert cluster.report()["verdict"] == "healthy"


def test_a_host_whose_folder_hangs_is_not_blamed_while_its_ranks_go_on(cluster):
    reporter = start_endless(cluster, 2, "--on-hang=abort", "--stall-timeout=10")
    (reporter.folder / "slow").touch()
    eventually(lambda: cluster.reporter() is not reporter)
    cluster.doctor.analysis_once(lambda report: "has gone silent" in "".join(report["gaps"]))
    assert cluster.analyze()["findings"] == []
    (reporter.folder / "slow").unlink()
    eventually(lambda: cluster.board()["silent"] == [])
    for host in cluster.hosts:
        host.signal_monitor(signal.SIGTERM)
    assert 124 not in cluster.wait()
    assert open_findings(cluster.report()) == []
    assert cluster.reports_printed() == 1


def test_folders_that_are_gathered_analyze_as_one_and_another_runs_is_left_out(cluster):
    cluster.add_hosts(2)
    for run in ("first", "second"):
        start_trainers(cluster, ["--max_steps=20"], outs=[f"{run}/0", f"{run}/1"])
        assert cluster.wait() == [0, 0]
    assert cluster.output.count("`analyze` joins their folders") == 4
    report = cluster.doctor.analyze(cluster.folder / "first")
    assert (report["verdict"], [rank["steps"] for rank in report["ranks"]]) == ("healthy", [20, 20])

    shutil.rmtree(cluster.folder / "second/1")
    shutil.copytree(cluster.folder / "first/1", cluster.folder / "second/1")
    report = cluster.doctor.analyze(cluster.folder / "second")
    assert (report["verdict"], report["findings"]) == ("inconclusive", [])
    assert "its times show that it is another run's" in "".join(report["notes"])

    shutil.rmtree(cluster.folder / "second/1")
    cluster.doctor.cli("run", "--out=second/1", "--", "false")
    (failed,) = cluster.folder.glob("second/1/*/run.json")
    began = json.loads(next(cluster.folder.glob("second/0/*/run.json")).read_text())["started_unix_ms"]
    failed.write_text(json.dumps(json.loads(failed.read_text()) | {"started_unix_ms": began + 1}))
    report = cluster.doctor.analyze(cluster.folder / "second")
    assert [rank["steps"] for rank in report["ranks"]] == [20, 0]
    assert "The command exited with status 1, and no rank was traced." in report["gaps"][0]
