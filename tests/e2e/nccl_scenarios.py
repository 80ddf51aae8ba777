"""Runs the plain NCCL program's scenarios, on the test doubles or on a GPU."""

import json
import signal
from pathlib import Path

from harness import ROOT, assert_finding, open_findings

BUILT = ROOT / "build/tests/nccl"
SCENARIOS = json.loads((ROOT / "tests/nccl/scenarios.json").read_text())
HEALTHY = [name for name, finding in SCENARIOS.items() if not finding]


def run_scenario(doctor, command, name, *flags, patience=1, until=lambda finding: True, **changes):
    """Checks the report, live and post-mortem, and returns its finding if it should have one."""
    expected = SCENARIOS.get(name, {}) | changes
    if name == "never_joins":  # only a launcher's variables can say that the rank belongs on this host
        doctor.env |= {"WORLD_SIZE": "3", "LOCAL_WORLD_SIZE": "3"}
    doctor.start([*command, name], "--nccl=on", f"--stall-timeout={patience}", *flags)
    if not expected:
        findings = [finding for report in doctor.reports() for finding in report["findings"]]
        assert [finding for finding in findings if finding["certainty"] == "proven"] == []
        assert doctor.wait() == 0
        assert doctor.report()["verdict"] == doctor.analyze()["verdict"] == "healthy", doctor.report()
        return None

    def is_due(finding):
        return expected.items() <= finding.items() and until(finding)

    if expected.get("effect") not in ("crash", "wrong_data"):
        doctor.live_report(lambda report: any(map(is_due, open_findings(report))))
        doctor.process.send_signal(signal.SIGTERM)
    doctor.wait()
    for report in (doctor.report(), doctor.analyze()):
        assert_finding(report, **expected)
    return open_findings(doctor.analyze())[0]


def read_callbacks(path):
    """Each line of callback_log.cpp's as a dictionary."""
    rows = [line.split() for line in Path(path).read_text().splitlines()]
    return [{"call": row[0], "thread": row[1]} | dict(pair.split("=") for pair in row[2:]) for row in rows]
