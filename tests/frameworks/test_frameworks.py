"""Each job runs a real framework twice: with its fault, and with `--fixed`."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import pytest
from harness import ROOT, assert_finding, forked, open_findings

JOBS = Path(__file__).parent / "jobs"


class Case(NamedTuple):
    finding: dict  # fields of the only finding
    line: str  # part of the line that it points at
    fix: str  # a regular expression that its advice matches
    steps: int  # that the twin takes
    venv: str = "current"


def found(pattern, culprits, step, kind="collective_mismatch", **more):
    return {"kind": kind, "pattern": pattern, "culprit_ranks": culprits, "step": step, **more}


CASES = {
    "trainer_rank_zero_evaluate": Case(
        found("rank_only_collective", [0], 4), "trainer.evaluate(", "is_world_process_zero", 30
    ),
    "trainer_local_stop": Case(found("left_loop_early", [1], 7), "trainer.", "should_training_stop", 7),
    # Where two ranks differ only in a size, neither is the wrong one.
    "trl_unpadded_logits": Case(
        found("unpadded_gather", [], 0), "gather_for_metrics(logits)", "pad_across_processes", 30
    ),
    "trl_packing_false": Case(found("unpadded_gather", [], 0), "trainer.train()", "packing", 30, "trl-0.15"),
    "accelerate_unpadded_gather": Case(
        found("unpadded_gather", [], 12), "gather_for_metrics(predictions)", "pad_across_processes", 24
    ),
    "accelerate_early_stop": Case(found("left_loop_early", [1], 6), "accelerator.", "set_trigger", 6),
    "lightning_rank_zero_log": Case(
        found("rank_only_collective", [0], 4), "sync_dist=True", "rank_zero_only|is_global_zero", 30
    ),
    "lightning_uneven_batches": Case(
        found("uneven_batches", [1], 10), "trainer.fit(", "limit_train_batches", 30
    ),
    "deepspeed_mixtral": Case(
        found("skipped_module", [1], 5, phase="forward", module="layers.0.moe.experts.0"),
        "expert(tokens[rows])",
        "set_z3_leaf_modules",
        24,
    ),
    "deepspeed_text_only_zero2": Case(
        found("unused_parameter", [1], 6, phase="backward"), "engine.backward(", "dummy", 12
    ),
    "deepspeed_text_only_zero3": Case(
        found("skipped_module", [1], 6, phase="forward", module="vision"),
        "self.head(",
        "even with no input",
        12,
    ),
    "deepspeed_layer_drop": Case(
        found("skipped_module", [1], 7, phase="forward", module="layers.3"),
        "layer(hidden)",
        "even with no input",
        12,
    ),
    "deepspeed_layer_repeat": Case(
        found("skipped_module", [1], 7, phase="forward", module="layers.2"),
        "layer(hidden)",
        "equally often",
        12,
    ),
    "deepspeed_rank_zero_save": Case(
        found("rank_only_collective", [0], 6, kind="deadlock"), "save_checkpoint", "needs every rank", 12
    ),
    "deepspeed_unequal_samples": Case(found("unequal_forwards", [], 6), "self.embed(", "dummy forwards", 12),
    "fsdp1_experts": Case(
        found("skipped_module", [1], 5, phase="forward", module="layers.0.moe.experts.0"),
        "expert(tokens[rows])",
        "parent as one FSDP unit",
        24,
    ),
    "deepspeed_local_freeze": Case(
        {
            "kind": "collective_mismatch",
            "culprit_ranks": [1],
            "step": 3,
            "phase": "backward",
            "module": "layers.0.qkv",
        },
        "engine.backward(",
        "gradient",
        12,
    ),
    "fsdp1_local_freeze": Case(
        {
            "kind": "collective_mismatch",
            "culprit_ranks": [1],
            "step": 3,
            "phase": "backward",
            "module": "layers.0.moe",
        },
        ".backward()",
        "gradient",
        24,
    ),
}


def command(name, *arguments, venv="current"):
    python = ROOT / "build/frameworks" / venv / "bin/python"
    assert python.exists(), "scripts/test-frameworks installs the frameworks"
    job = [JOBS / f"{name}.py", *arguments]
    if name.startswith("lightning"):  # it starts its own ranks
        return [python, *job]
    return [python, *forked(2, *job)[1:]]


def assert_quiet(doctor, steps):
    doctor.assert_healthy()
    for report in (doctor.report(), doctor.analyze()):
        assert open_findings(report) == []
        assert [rank["steps"] for rank in report["ranks"]] == [steps, steps]
    assert "the tracer failed" not in doctor.stderr


def test_every_job_with_a_fault_has_a_case():
    assert sorted(CASES) == sorted(job.stem for job in JOBS.glob("*.py") if "--fixed" in job.read_text())


@pytest.mark.parametrize("name", CASES)
def test_the_fault_is_traced_to_its_cause(doctor, name):
    case = CASES[name]
    # Gloo hangs on some mismatches, and aborts a rank on others.
    assert doctor.run(command(name, venv=case.venv), "--on-hang=abort") in (1, 124)
    assert "the tracer failed" not in doctor.stderr
    for report in (doctor.report(), doctor.analyze()):
        assert_finding(report, certainty="proven", **case.finding)
        [finding] = open_findings(report)
        file = Path(finding["location"]["file"])
        assert file.parent == JOBS
        assert case.line in file.read_text().splitlines()[finding["location"]["line"] - 1]
        assert re.search(case.fix, finding["advice"]), finding["advice"]


@pytest.mark.parametrize("name", CASES)
def test_the_twin_raises_no_alarm(doctor, name):
    case = CASES[name]
    doctor.start(command(name, "--fixed", venv=case.venv), "--on-hang=abort")
    assert [report for report in doctor.reports() if report["verdict"] == "faulty"] == []
    assert doctor.wait() == 0
    assert_quiet(doctor, case.steps)


@pytest.mark.parametrize("framework", ["deepspeed", "fsdp1"])
def test_tracing_changes_neither_the_losses_nor_the_compiled_graphs(doctor, framework):
    doctor.run_untraced(command("compiled", framework, "untraced.json"))
    assert doctor.run(command("compiled", framework, "traced.json"), "--on-hang=abort") == 0
    assert_quiet(doctor, 4)
    untraced, traced = (
        json.loads((doctor.folder / f"{run}.json").read_text()) for run in ("untraced", "traced")
    )
    assert untraced["graphs"]
    assert traced == untraced
