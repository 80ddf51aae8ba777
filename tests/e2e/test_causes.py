"""The cause is found in code that is arranged as real code is, with helpers, guards and callbacks."""

import pytest
from harness import JOBS, assert_finding, forked, torchrun

# The ranks, the culprit, the step, the pattern, and words of the report.
CASES = {
    "saves_behind_a_guard": (2, 0, 10, "rank_only_collective", "behind `if not is_main_process():`"),
    "saves_under_a_decorator": (2, 0, 5, "rank_only_collective", "behind `@on_main_process`"),
    "saves_by_its_own_clock": (3, 1, 7, "local_decision", "Rank 1 entered `if elapsed > 9:`"),
    "saves_by_its_own_score": (3, 1, 7, "local_decision", "in save_if_best, then parts_ways.py"),
    "validates_on_rank_0": (2, 0, 15, "rank_only_collective", "call the model's .module"),
    "validates_before_a_barrier": (3, 0, 5, "rank_only_collective", "call the model's .module"),
    "skips_a_batch_between_logs": (3, 1, 3, "dropped_batch", "Rank 1 skipped a batch at step 3"),
    "drops_the_last_batch": (2, 1, 4, "dropped_batch", "it ran the forward, and no backward followed"),
    "drops_a_batch_before_a_metric": (2, 1, 3, "dropped_batch", "Rank 1 skipped a batch at step 3"),
    "breaks_before_a_validation": (3, 1, 7, "left_loop_early", "in enumerate(batches(5)):`"),
    "breaks_at_a_routine_point": (2, 1, 7, "left_loop_early", "Rank 1 left the loop"),
    "breaks_out_of_one_epoch": (2, 1, 7, "left_loop_early", "Rank 1 left its epoch at step 7"),
    "runs_out_while_fetching_ahead": (2, 1, 5, "uneven_batches", "Rank 1 ran out of batches"),
    "returns_from_a_metric": (3, 1, 5, "skipped_collective", "the all_reduce that"),
    "forgets_the_group": (3, 2, 4, "local_decision", "in different groups"),
    "splits_one_batch": (3, 1, 3, "uneven_microbatches", "rank 1 ran more micro-batches"),
    "skips_a_batch_after_a_probe": (3, 2, 12, "dropped_batch", "Rank 2 skipped a batch at step 12"),
    "has_another_meter": (3, 1, 10, "left_loop_early", "Rank 1 went round the loop `for _ in meters:`"),
    "registers_a_callback_on_rank_0": (3, 0, 4, "local_decision", "register callbacks and hooks on all"),
    "swallows_an_error": (3, 2, 10, "skipped_collective", "an exception that is caught"),
    "swallows_a_metric_of_another_group": (3, 1, 6, "skipped_collective", "Rank 1 left out the all_reduce"),
    "has_nothing_for_a_periodic_metric": (3, 2, 9, "local_decision", "Ranks 0-1 entered `if step % 3 == 0"),
    "replaces_a_loss": (3, 1, 7, "skipped_collective", "the backward of rank 1 reduced nothing"),
    "lacks_a_gradient": (3, 1, 5, "skipped_collective", "`if parameter.grad is not None:`"),
    "has_no_positives": (4, 3, 6, "local_decision", "Rank 2 entered `if positives > 0:`"),
    "has_another_metric": (3, 2, 6, "left_loop_early", "round the loop `return [synchronize() for _ in"),
    "exits_through_a_cleanup": (2, 1, 7, "collective_in_handler", "stop together"),
    "cleans_up_in_two_parts": (3, 1, 7, "collective_in_handler", "ValueError: bad sample"),
    "trains_in_a_handler": (2, 0, 15, "rank_only_collective", "`if rank == 0:`"),
    "breaks_out_of_a_generator": (3, 1, 4, "local_decision", "`if (rank, step) == (1, 4):`"),
    "samples_on_rank_0_of_a_mesh": (4, 0, 6, "rank_only_collective", "`if step == 5 and is_main_process():`"),
    "logs_on_the_last_stage": (2, 1, 5, "local_decision", "`if losses and step == 4:`"),
    "stops_on_the_last_stage": (2, 1, 5, "left_loop_early", "Every stage must take every step"),
}


# With the gradients in another group, the ranks wait in a cycle, and no two collectives meet.
ALSO_IN_A_CYCLE = [
    "saves_behind_a_guard",
    "saves_by_its_own_clock",
    "skips_a_batch_after_a_probe",
    "validates_before_a_barrier",
    "skips_a_batch_between_logs",
    "drops_a_batch_before_a_metric",
    "returns_from_a_metric",
    "breaks_out_of_one_epoch",
]


@pytest.mark.parametrize("arguments", [*CASES, *(f"{name} --second-group" for name in ALSO_IN_A_CYCLE)])
def test_the_rank_the_step_and_the_cause_are_named(doctor, arguments):
    ranks, culprit, step, pattern, words = CASES[arguments.split()[0]]
    # Ranks that have slipped also drift, which is a second finding if the monitor looks in time.
    flags = ["--on-hang=abort", "--fingerprints=off"]
    assert doctor.run(forked(ranks, JOBS / "parts_ways.py", *arguments.split()), *flags) in (1, 124)
    for report in (doctor.report(), doctor.analyze()):
        assert_finding(report, culprit_ranks=[culprit], step=step, pattern=pattern)
        finding = report["findings"][0]
        assert words in " ".join([finding["summary"], finding["advice"], *finding["clues"]])


@pytest.mark.parametrize(
    ("ranks", "arguments", "culprits", "module", "words"),
    [
        (2, "1 01223", [1], "layers.2", "Rank 1 repeated layers.2"),
        (3, "02 01223", [0, 2], "layers.2", "equally often"),
        (2, "1 01234", [1], "layers.4", "Rank 1 alone ran layers.4"),
        (3, "01 01423", [], "layers.4", "Ranks 0-1 alone ran layers.4"),
        (3, "1 123 --accumulate", [1], "layers.0", "Rank 1 skipped layers.0"),
        (3, "1 0123 --twice", [1], "layers.0", "Rank 1 repeated layers.0"),
        (2, "1 012 --agree", [1], "layers.3", "Rank 1 skipped layers.3"),
    ],
)
def test_a_sharded_layer_out_of_turn_is_named(doctor, ranks, arguments, culprits, module, words):
    job = forked(ranks, JOBS / "routes_layers.py", *arguments.split())
    assert doctor.run(job, "--on-hang=abort") in (1, 124)
    for report in (doctor.report(), doctor.analyze()):
        assert_finding(report, culprit_ranks=culprits, step=4, pattern="skipped_module", module=module)
        finding = report["findings"][0]
        assert words in f"{finding['summary']} {finding['advice']}"


@pytest.mark.parametrize("flags", [[], ["--agree"], ["--last"], ["--accumulate"]], ids=str)
def test_a_sharded_forward_that_is_given_up_is_not_called_a_skipped_layer(doctor, flags):
    job = forked(2, JOBS / "routes_layers.py", "1", "01!", *flags)
    assert doctor.run(job, "--on-hang=abort") in (1, 124)
    for report in (doctor.report(), doctor.analyze()):
        assert_finding(report, culprit_ranks=[1], step=4, pattern="dropped_batch", module="layers.2")
        assert "That forward was given up" in report["findings"][0]["summary"]


def test_an_exception_that_a_barrier_keeps_from_being_printed_is_named(either):
    doctor = either
    assert doctor.run(forked(2, JOBS / "parts_ways.py", "cleans_up_after_an_error"), "--on-hang=abort") == 124
    for report in (doctor.report(), doctor.analyze()):
        assert_finding(report, culprit_ranks=[1], step=7, pattern="collective_in_handler")
        finding = report["findings"][0]
        assert "Rank 1 raised `ValueError: bad sample`" in finding["summary"]
        assert finding["location"]["text"] == 'raise ValueError("bad sample")'


def test_an_exception_before_a_barrier_at_exit_is_named(doctor):
    assert doctor.run(torchrun(2, JOBS / "parts_ways.py", "cleans_up_at_exit"), "--on-hang=abort") == 124
    assert_finding(doctor.report(), culprit_ranks=[1], step=7, pattern="collective_in_handler")
    assert "Rank 1 raised `ValueError: bad sample`" in doctor.report()["findings"][0]["summary"]


def test_an_exception_in_hand_is_recorded_without_running_its_code(either):
    assert either.run(forked(2, JOBS / "parts_ways.py", "recovers_from_an_error_that_cannot_be_printed")) == 0
    either.assert_healthy()


def test_the_thread_that_an_absent_rank_has_lost_is_named(doctor):
    job = forked(2, JOBS / "parts_ways.py", "loses_its_prefetcher")
    assert doctor.run(job, "--on-hang=abort", "--stall-timeout=2") == 124
    assert_finding(doctor.report(), kind="missing_rank", culprit_ranks=[1])
    assert "it raised `ValueError: bad sample`" in doctor.report()["findings"][0]["clues"][0]
    assert 'raise ValueError("bad sample")' in doctor.stderr


def test_a_rank_that_its_launcher_keeps_is_said_to_have_returned(doctor):
    job = forked(2, JOBS / "parts_ways.py", "returns_early")
    assert doctor.run(job, "--on-hang=abort", "--stall-timeout=2") == 124
    assert_finding(doctor.report(), kind="missing_rank", culprit_ranks=[1], step=7)
    assert "Rank 1 is done with the function that was launched" in doctor.stderr
