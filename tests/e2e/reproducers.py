"""Writes the script that `repro` makes of some evidence, and checks the diagnosis that it gets."""

import ast
import re
import sys

from harness import assert_finding


def write_reproducer(doctor, evidence):
    """Returns the script, and its RANKS and RECORDED."""
    done = doctor.cli("repro", evidence)
    assert done.returncode == 0, done.stderr
    script = doctor.folder / "repro.py"
    print(script.read_text())
    assert len(script.read_text().splitlines()) <= 60
    assigned = {
        node.targets[0].id: node.value
        for node in ast.parse(script.read_text()).body
        if isinstance(node, ast.Assign)
    }
    return script, {name: ast.literal_eval(assigned[name]) for name in ("RANKS", "RECORDED")}


def assert_reproducer_shows(doctor, evidence, finding):
    script, constants = write_reproducer(doctor, evidence)
    played = [
        int(re.match(r"was rank (\d+)", constants["RECORDED"][rank])[1]) for rank in range(constants["RANKS"])
    ]
    culprits = [rank for rank, recorded in enumerate(played) if recorded in finding["culprit_ranks"]]
    assert bool(culprits) == bool(finding["culprit_ranks"])
    # Forking spares each rank an import of PyTorch.
    forking = (
        "import functools, runpy, torch.multiprocessing as mp;"
        "mp.spawn = functools.partial(mp.start_processes, start_method='fork');"
        f"runpy.run_path({str(script)!r}, run_name='__main__')"
    )
    patience = ["--stall-timeout=3"] if finding["kind"] == "missing_rank" else []
    doctor.run([sys.executable, "-c", forking], "--on-hang=abort", *patience)
    certainty = "suspected" if finding["kind"] == "missing_rank" else "proven"
    assert_finding(doctor.report(), kind=finding["kind"], culprit_ranks=culprits, certainty=certainty)
    return constants
