"""Each --bug, with the default data and length, beside its twin; and the injected faults."""

import signal

import pytest
from harness import assert_finding, eventually
from training import column, command, train

MOE = "--nproc 4 --strategy zero3 --num_experts 8"


def mismatch(doctor, flags):
    assert doctor.run(command(flags), "--on-hang=abort") in (1, 124)
    for report in (doctor.report(), doctor.analyze()):
        assert_finding(report, kind="collective_mismatch", certainty="proven")
    return report["findings"][0]


@pytest.mark.parametrize("seed", [0, 42])
def test_unpadded_gather(doctor, seed):
    finding = mismatch(doctor, f"--nproc 4 --packing false --bug unpadded-gather --seed {seed}")
    assert (finding["step"], finding["phase"], finding["module"]) == (0, "forward", "logits")
    assert "sizes differ" in finding["summary"]
    assert (finding["pattern"], "--packing true" in finding["advice"]) == ("unpadded_gather", True)
    assert finding["location"]["function"] == "count_correct"


def test_unpadded_gather_is_harmless_with_packing(doctor):
    gathered = train(doctor, "gathered", "--nproc 4 --bug unpadded-gather")
    counted = train(doctor, "counted", "--nproc 4")
    assert column(gathered, "token_accuracy") == pytest.approx(column(counted, "token_accuracy"))


@pytest.mark.parametrize(
    ("flags", "culprit", "step", "module"),
    [
        ("--nproc 4", 3, 29, "gradients up to lm_head"),
        ("--nproc 2 --strategy zero3 --seed 1", 1, 59, "embed_tokens"),
    ],
)
def test_uneven_batches(doctor, flags, culprit, step, module):
    finding = mismatch(doctor, f"{flags} --bug uneven-batches")
    assert (finding["culprit_ranks"], finding["step"], finding["phase"]) == ([culprit], step, "closing")
    assert module in finding["sides"][1]["doing"]
    assert (finding["pattern"], "filler batch" in finding["advice"]) == ("uneven_batches", True)


@pytest.mark.parametrize("seed", [1, 2, 42])
def test_skip_empty_experts(doctor, seed):
    finding = mismatch(doctor, f"{MOE} --bug skip-empty-experts --seed {seed}")
    assert finding["step"] > 0
    assert ".experts." in finding["module"]
    assert f"skipped {finding['module']}" in finding["summary"]
    assert (finding["pattern"], "--leaf_modules moe" in finding["advice"]) == ("skipped_module", True)
    for side in finding["sides"]:
        skipped = f"{finding['module']})" not in side["doing"]
        assert all((rank in finding["culprit_ranks"]) == skipped for rank in side["ranks"])


@pytest.mark.parametrize(
    "twin",
    [
        "--nproc 4 --packing false",
        MOE,
        f"{MOE} --leaf_modules none --max_steps 10",
        f"{MOE} --bug skip-empty-experts --leaf_modules moe",
    ],
)
def test_the_twins_are_healthy_and_learn(doctor, twin):
    losses = column(train(doctor, "twin", twin))
    assert losses[-1] < losses[0] * 0.6


def test_checkpoint_find_unused(doctor):
    flags = "--nproc 2 --max_steps 2 --gradient_checkpointing --ddp_find_unused_parameters true"
    train(doctor, "twin", flags)
    assert "--ddp_find_unused_parameters is turned off: with gradient checkpointing" in doctor.stderr
    assert doctor.run(command(f"{flags} --bug checkpoint-find-unused")) == 1
    assert "Expected to mark a variable ready only once" in doctor.stderr
    assert_finding(doctor.report(), kind="rank_died", step=0, pattern="checkpoint_find_unused")
    assert "--ddp_find_unused_parameters false" in doctor.report()["findings"][0]["advice"]


def test_stale_optimizer(doctor):
    flags = "--nproc 2 --tp 2 --max_steps 10"
    twin = column(train(doctor, "twin", flags))
    assert doctor.run(command(f"{flags} --bug stale-optimizer --output_dir stale")) == 0
    assert twin[-1] < twin[0] * 0.6
    assert column(doctor.folder / "stale") == pytest.approx([twin[0]] * 10, rel=0.05)
    for report in (doctor.report(), doctor.analyze()):
        assert_finding(
            report, kind="no_learning", step=0, pattern="stale_optimizer", parameter="embed_tokens"
        )
        assert report["verdict"] == "faulty"


def test_a_killed_rank_is_named(doctor):
    assert doctor.run(command("--nproc 3 --fault kill --fault_rank 1 --fault_step 4")) == 1
    assert_finding(doctor.report(), kind="rank_died", culprit_ranks=[1], step=4)


@pytest.mark.parametrize(("fault", "state"), [("stop", "stopped"), ("stall", "running (data)")])
def test_a_rank_that_halts_is_named_with_its_phase(doctor, fault, state):
    flags = f"--nproc 3 --fault {fault} --fault_rank 2 --fault_step 4"
    assert doctor.run(command(flags), "--on-hang=abort", "--stall-timeout=3") == 124
    assert_finding(doctor.report(), kind="missing_rank", culprit_ranks=[2], step=4)
    assert doctor.report()["findings"][0]["sides"][0]["doing"].startswith(state)


def test_a_slow_rank_holds_up_each_step(doctor):
    out = train(doctor, "slow", "--nproc 2 --max_steps 3 --fault slow --fault_step 1 --fault_seconds 0.3")
    assert min(column(out, "seconds")[1:]) >= 0.3


def test_an_interrupt_ends_every_rank_and_blames_none(doctor):
    doctor.start(command("--nproc 3 --max_steps 100000 --logging_steps 1"))
    eventually(lambda: "step 3/" in doctor.stdout)
    doctor.process.send_signal(signal.SIGTERM)
    assert doctor.wait() == 128 + signal.SIGTERM
    assert doctor.report()["findings"] == []


def test_gradients_that_are_not_finite_end_the_run_unsaved(doctor):
    assert doctor.run(command("--learning_rate 1e9 --max_grad_norm 0 --output_dir run")) == 1
    assert "are not finite" in doctor.stderr
    assert not (doctor.folder / "run/model.safetensors").exists()
