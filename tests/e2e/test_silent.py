"""Faults that block nothing, or not until much later."""

import json

import pytest
from harness import JOBS, assert_finding, forked, in_turn, open_findings

DRIFT = {"kind": "replica_drift", "severity": "error", "step": 0, "parameter": "0.weight"}
NO_LEARNING = {"kind": "no_learning", "severity": "error", "step": 0, "parameter": "0.weight"}
ON_RANK_1 = {"culprit_ranks": [1], "parameter": "2.weight"}

# The ranks, the finding, and words of its advice.
FAULTS = {
    "bypasses_ddp": (2, DRIFT | {"culprit_ranks": []}, ".module"),
    "never_syncs": (2, DRIFT, "outside no_sync"),
    "clips_on_one_rank": (3, DRIFT | ON_RANK_1 | {"step": 5}, "local clip"),
    "drifts_after_many_optimizers": (3, DRIFT | ON_RANK_1 | {"step": 63}, "local clip"),
    "drifts_with_a_new_optimizer_at_each_step": (3, DRIFT | ON_RANK_1 | {"step": 5}, "local clip"),
    "drifts_in_the_generator": (3, DRIFT | {"culprit_ranks": [1], "step": 6}, "local clip"),
    "drifts_before_another_optimizer": (3, DRIFT | ON_RANK_1 | {"step": 5}, "local clip"),
    "differs_when_a_late_optimizer_begins": (
        3,
        DRIFT | ON_RANK_1 | {"step": 10},
        "this optimizer first stepped",
    ),
    "unfreezes_a_layer": (2, DRIFT | {"step": 12}, "again after unfreezing"),
    "adds_a_parameter_group": (2, DRIFT | {"step": 12}, "again after unfreezing"),
    "skips_a_step_on_one_rank": (3, DRIFT | {"culprit_ranks": [1], "step": 5}, "on every rank or on none"),
    "drifts_after_a_search": (3, DRIFT | ON_RANK_1 | {"step": 5}, "local clip"),
    "searches_with_its_one_optimizer": (2, DRIFT | {"severity": "warning", "culprit_ranks": [0]}, "put back"),
    "drifts_after_a_search_before_ddp": (3, DRIFT | ON_RANK_1 | {"step": 5}, "local clip"),
    "replaces_the_head_and_wraps_again": (2, NO_LEARNING | {"parameter": "2.weight", "step": 5}, "Build the"),
    "stops_learning": (2, {"kind": "no_learning", "severity": "error", "step": 23}, "zero_grad"),
    "forgets_to_reduce_one": (2, DRIFT | {"severity": "warning", "parameter": "2.weight"}, "all_reduce"),
    "leaves_out_a_layer_like_the_others": (
        2,
        DRIFT | {"severity": "warning", "parameter": "1.weight"},
        "one order",
    ),
    "splits_and_leaves_one_out": (
        4,
        {"kind": "replica_drift", "severity": "warning", "step": 0},
        "one order",
    ),
    "zeroes_before_the_step": (2, NO_LEARNING | {"pattern": None}, "zero_grad"),
    "shards_after_building_the_optimizer": (
        2,
        NO_LEARNING | {"pattern": "stale_optimizer"},
        "Build the optimizer",
    ),
    "replaces_the_head": (2, NO_LEARNING | {"parameter": "2.weight"}, "Build the optimizer"),
    "replaces_the_head_later": (2, NO_LEARNING | {"parameter": "2.weight", "step": 5}, "Build the optimizer"),
    "detaches_the_generator": (2, NO_LEARNING | {"severity": "warning", "step": 1}, "detach"),
    "loads_slowly": (2, {"kind": "straggler", "culprit_ranks": [1], "phase": "data"}, "DataLoader"),
}

SOUND = {
    "freezes_a_layer": 2,
    "has_an_unused_head": 2,
    "uses_lora": 2,
    "is_a_pipeline_of_equal_stages": 2,
    "averages_periodically": 2,
    "averages_by_hand": 2,
    "splits_a_layer_by_hand": 2,
    "splits_and_replicates_by_hand": 4,
    "shards_the_optimizer": 2,
    "shards_and_replicates": 4,
    "starts_a_second_optimizer_late": 2,
    "gives_a_new_head_its_own_optimizer": 2,
    "adds_a_new_head_beside_another_optimizer": 2,
    "prunes_a_layer": 2,
    "steps_a_dummy_optimizer": 2,
    "trains_one_model_after_another": 2,
    "tries_a_step_on_one_rank": 2,
    "searches_with_another_optimizer_first": 2,
    "unfreezes_and_wraps_again": 2,
    "warms_up_before_ddp": 2,
    "steps_with_a_closure": 2,
    "accumulates_and_is_pickled": 2,
}


def test_each_silent_fault_is_named_with_its_first_parameter(doctor):
    assert (
        doctor.run(in_turn([(ranks, JOBS / "learns.py", name) for name, (ranks, *_) in FAULTS.items()])) == 0
    )
    for report in (doctor.report(), doctor.analyze()):
        for job, (_, expected, words) in enumerate(FAULTS.values()):
            findings = [finding for finding in open_findings(report) if finding["job"] == job]
            assert_finding({"findings": findings}, **expected)
            assert words in findings[0]["advice"]
    assert "the last sample before that is of step 19" in json.dumps(doctor.report())
    assert "0.weight (in the optimizer built at learns.py:" in json.dumps(doctor.report())


def test_sound_trainings_that_look_alike_raise_no_alarm(doctor):
    doctor.start(in_turn([(ranks, JOBS / "learns.py", name) for name, ranks in SOUND.items()]))
    seen = {finding["kind"] for report in doctor.reports() for finding in report["findings"]}
    assert doctor.wait() == 0
    assert seen.isdisjoint({"replica_drift", "no_learning"})
    doctor.assert_healthy()
    assert doctor.report()["ranks"][-1]["job"] == len(SOUND) - 1


def test_a_drift_that_is_undone_is_resolved(doctor):
    assert doctor.run(forked(2, JOBS / "learns.py", "searches_on_every_rank")) == 0
    doctor.assert_healthy()
    assert "have been averaged, or put back" in doctor.stderr


def test_a_fingerprint_is_of_the_values_however_they_lie_in_memory(doctor):
    job = JOBS / "holds_parameters.py"
    assert doctor.run(in_turn([(4, job, "alike"), (4, job, "apart")])) == 0
    (finding,) = doctor.report()["findings"]
    assert_finding({"findings": [finding]}, job=1, kind="replica_drift", culprit_ranks=[1], step=2)


def test_fingerprints_can_be_turned_off(doctor):
    assert doctor.run(forked(2, JOBS / "learns.py", "bypasses_ddp"), "--fingerprints=off") == 0
    doctor.assert_healthy()


@pytest.mark.parametrize(
    ("how", "culprit", "pattern", "text"),
    [
        ("batch", 1, "dropped_batch", "loss.backward()"),
        ("log", 0, "rank_only_collective", "dist.all_reduce(loss.detach())"),
    ],
)
def test_a_slip_that_blocks_much_later_is_dated(doctor, how, culprit, pattern, text):
    assert doctor.run(forked(2, JOBS / "slips.py", how), "--on-hang=abort") in (1, 124)
    for report in (doctor.report(), doctor.analyze()):
        assert_finding(report, culprit_ranks=[culprit], step=3, pattern=pattern)
        assert report["findings"][0]["blocked_step"] >= 11
        assert report["findings"][0]["location"]["text"] == text
