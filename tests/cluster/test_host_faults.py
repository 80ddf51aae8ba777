"""Faults of the hosts and of the monitors, under multi-node torchrun."""

import signal
import sys
import time

from harness import JOBS, assert_finding, eventually, open_findings, tell

DIVERGED = {"kind": "collective_mismatch", "certainty": "proven", "culprit_ranks": [1]}


def start_until_told(cluster, ranks, *flags):
    """Returns the reporter."""
    cluster.start_torchrun(ranks, [JOBS / "until_told.py"], *flags)
    eventually((cluster.folder / "started").exists)
    cluster.doctor.analysis_once(
        lambda report: sum(rank["operations"] > 9 for rank in report["ranks"]) == sum(ranks)
    )
    return cluster.reporter()


def ranks_on(host, report):
    return [rank["rank"] for rank in report["ranks"] if rank["host"] == host.name]


def test_a_host_that_loses_power_is_named_and_the_rest_are_ended(cluster):
    start_until_told(cluster, [1, 2], "--on-hang=abort", "--stall-timeout=15")
    cluster.hosts[1].lose_power()
    live = cluster.live_report(open_findings)
    assert (live["verdict"], live["findings"][0]["culprit_ranks"]) == ("inconclusive", [1, 2])
    assert cluster.hosts[0].wait() == 124
    for report in (cluster.report(), cluster.analyze()):
        assert_finding(
            report, kind="rank_died", pattern="silent_host", culprit_ranks=[1, 2], waiting_ranks=[0]
        )
        assert min(rank["operations"] for rank in report["ranks"]) > 9


def test_a_hang_after_the_reporter_is_killed_is_reported_by_another_and_its_ranks_are_not_lost(cluster):
    reporter = start_until_told(cluster, [1, 1, 1])
    reporter.signal_monitor(signal.SIGKILL)
    eventually(lambda: cluster.reporter() is not reporter)
    tell(cluster.doctor, "diverge")
    eventually(cluster.reports_printed)
    (unseen,) = ranks_on(reporter, cluster.report())
    (finding,) = open_findings(cluster.report())
    if unseen == 1:
        assert (finding["pattern"], finding["culprit_ranks"]) == ("silent_host", [])
    else:
        assert finding["kind"] == "collective_mismatch"
        assert set(finding["culprit_ranks"]) <= {1}
    assert_finding(reporter.analyze(), **DIVERGED)


def test_what_a_killed_reporter_has_printed_is_not_printed_again(cluster):
    reporter = start_until_told(cluster, [1, 1, 1])
    tell(cluster.doctor, "diverge")
    eventually(lambda: cluster.board()["told"])
    reporter.signal_monitor(signal.SIGKILL)
    cluster.live_report(lambda report: report["gaps"])
    for host in cluster.hosts:
        if host is not reporter:
            host.signal_monitor(signal.SIGTERM)
    cluster.wait()
    assert_finding(cluster.report(), **DIVERGED)
    assert cluster.reports_printed() == 1


def test_nobody_reads_the_traces_of_a_healthy_job(cluster):
    start_until_told(cluster, [1, 1])
    before = eventually(lambda: (board := cluster.board())["order"] == 0 and board)
    eventually(lambda: cluster.board()["beat"] > before["beat"] + 12)
    assert cluster.board()["request"] == before["request"]


def test_a_folder_that_hangs_for_every_host_silences_none(cluster):
    reporter = start_until_told(cluster, [1, 1], "--on-hang=abort", "--stall-timeout=4")
    for host in cluster.hosts:
        (host.folder / "slow").touch()
    time.sleep(12)
    for host in cluster.hosts:
        (host.folder / "slow").unlink()
    beat = cluster.board()["beat"]
    eventually(lambda: cluster.board()["beat"] > beat + 8)
    assert (cluster.reporter(), cluster.board()["silent"]) == (reporter, [])
    tell(cluster.doctor, "finish")
    assert cluster.wait() == [0, 0]
    assert (cluster.report()["verdict"], cluster.report()["findings"]) == ("healthy", [])


def test_two_hosts_that_are_given_one_rank_are_both_named(cluster):
    hosts = cluster.add_hosts(3)
    place = ["env", "WORLD_SIZE=3", "MASTER_PORT=29500", f"MASTER_ADDR={hosts[0].address}"]
    for host, rank in zip(hosts, (0, 1, 1), strict=True):
        command = [*place, f"RANK={rank}", sys.executable, JOBS / "until_told.py"]
        host.start(command, "--on-hang=abort", "--stall-timeout=15")
    assert cluster.wait() == [124] * 3
    for report in (cluster.report(), cluster.analyze()):
        assert_finding(report, kind="startup", pattern="duplicate_rank", culprit_ranks=[])
        (finding,) = open_findings(report)
        assert finding["headline"] == "Rank 1 was started more than once, and rank 2 not at all."
        assert all(f"on {host.name}" in finding["summary"] for host in hosts[1:])
