import json
import signal

import pytest
from harness import CATALOGUE, assert_finding, forked, torchrun

INDEX = json.loads((CATALOGUE / "index.json").read_text())
FAULTY = [name for name, case in INDEX.items() if "kind" in case]
HEALTHY = [name for name, case in INDEX.items() if "kind" not in case or case["twin"]]


def test_the_index_lists_every_job():
    assert sorted(INDEX) == sorted(job.stem for job in CATALOGUE.glob("*.py"))


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_named_live_and_post_mortem(either, name):
    case = INDEX[name]
    expected = {key: case[key] for key in ("kind", "certainty", "culprit_ranks", "step") if key in case}
    # Between them, the two tracers' runs cover both ways in which torchrun starts a rank.
    launch = torchrun if either.tracer == "native" or name == "never_reaches_init" else forked
    either.start(launch(case["ranks"], CATALOGUE / f"{name}.py"), "--on-hang=abort")

    if case["certainty"] == "suspected":
        # A rank that is slow to start may be suspected first.
        live = either.live_report(
            lambda report: any(expected.items() <= found.items() for found in report["findings"])
        )
        assert live["verdict"] == "inconclusive"
        either.process.send_signal(signal.SIGTERM)
    status = either.wait()

    for report in (either.report(), either.analyze()):
        assert_finding(report, **expected)
        assert {rank["tracer"] for rank in report["ranks"]} - {None} == {either.tracer}
    if case["certainty"] == "proven":
        assert status == {"hangs": 124, "crashes": 1, "completes": 0}[case["ending"]]
        assert either.report()["verdict"] == "faulty"
    if case["kind"] in ("collective_mismatch", "deadlock"):
        assert either.report()["findings"][0]["location"]["file"].endswith(f"{name}.py")


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_job_raises_no_alarm(either, name):
    either.start(forked(INDEX[name]["ranks"], CATALOGUE / f"{name}.py", "--fixed"), "--on-hang=abort")
    assert [report for report in either.reports() if report["verdict"] == "faulty"] == []
    assert either.wait() == 0
    either.assert_healthy()
    assert either.analyze()["verdict"] == "healthy"
    if name == "healthy_slow_checkpoint":
        assert "resolved. The wait for rank 0 ended" in either.stderr
