"""The cause is found in code that is arranged as real code is, with helpers, guards and callbacks."""

import pytest
from harness import JOBS, assert_finding, forked

# The ranks, the culprit, the step, the pattern, and words of the report.
CASES = {
    "saves_behind_a_guard": (2, 0, 10, "rank_only_collective", "behind `if not is_main_process():`"),
    "saves_under_a_decorator": (2, 0, 5, "rank_only_collective", "behind `@on_main_process`"),
    "saves_by_its_own_clock": (3, 1, 7, "local_decision", "Rank 1 entered `if elapsed > 9:`"),
    "saves_by_its_own_score": (3, 1, 7, "local_decision", "in save_if_best, then parts_ways.py"),
    "validates_on_rank_0": (2, 0, 15, "rank_only_collective", "call the model's .module"),
    "splits_one_batch": (3, 1, 3, "uneven_microbatches", "rank 1 ran more micro-batches"),
    "skips_a_batch_after_a_probe": (3, 2, 12, "dropped_batch", "Rank 2 skipped a batch at step 12"),
    "samples_on_rank_0_of_a_mesh": (4, 0, 6, "rank_only_collective", "`if step == 5 and is_main_process():`"),
    "logs_on_the_last_stage": (2, 1, 5, "local_decision", "`if losses and step == 4:`"),
    "stops_on_the_last_stage": (2, 1, 5, "left_loop_early", "Every stage must take every step"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_rank_the_step_and_the_cause_are_named(doctor, name):
    ranks, culprit, step, pattern, words = CASES[name]
    assert doctor.run(forked(ranks, JOBS / "parts_ways.py", name), "--on-hang=abort") in (1, 124)
    for report in (doctor.report(), doctor.analyze()):
        assert_finding(report, culprit_ranks=[culprit], step=step, pattern=pattern)
        finding = report["findings"][0]
        assert words in " ".join([finding["summary"], finding["advice"], *finding["clues"]])
