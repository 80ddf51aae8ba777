"""However the ranks are laid out, the same global batch gives the same training."""

import pytest
from harness import Doctor
from training import TRAINER, column, train, write_jsonl

# 21 rows of uneven length, 8 to a step: in each epoch's last step, some ranks have none.
RECIPE = """--packing false --num_train_epochs 2 --weight_decay 0.1 --evaluation_strategy epoch
    --per_device_eval_batch_size 3"""
MODELS = {
    "llama": "",
    "mixtral": "--num_experts 8",
    "lora": "--lora_rank 4 --lora_target_modules all-linear",
}
LAYOUTS = {
    "ddp": "--nproc 4 --per_device_train_batch_size 2 --ddp_bucket_cap_mb 0.01",
    "ddp, accumulating": "--nproc 2 --gradient_accumulation_steps 2 --per_device_train_batch_size 2"
    " --ddp_find_unused_parameters",
    "ddp, recomputing": "--nproc 2 --gradient_checkpointing --ddp_find_unused_parameters"
    " --ddp_bucket_cap_mb 0.01",
    "ddp with tp": "--nproc 4 --tp 2",
    "zero3": "--nproc 4 --strategy zero3 --per_device_train_batch_size 2",
    "zero3, offloading": "--nproc 2 --strategy zero3 --offload --leaf_modules moe --gradient_checkpointing",
    "zero3 with tp": "--nproc 4 --tp 2 --strategy zero3 --leaf_modules none --gradient_accumulation_steps 2"
    " --per_device_train_batch_size 2",
}


@pytest.fixture(scope="module", params=MODELS)
def one_rank(request, tmp_path_factory):
    with Doctor(tmp_path_factory.mktemp("one_rank")) as doctor:
        rows = [{"text": f"{n} times {n} is {n * n}. " * (1 + n % 3)} for n in range(21)]
        data = write_jsonl(doctor.folder / "data.jsonl", rows)
        flags = f"{RECIPE} {MODELS[request.param]} --dataset_path {data} --eval_dataset_path {data}"
        return flags, train(doctor, "one", f"{flags} --per_device_train_batch_size 8")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_trains_as_one_rank_does(doctor, one_rank, layout):
    flags, expected = one_rank
    out = train(doctor, "many", f"{flags} {LAYOUTS[layout]}")
    assert column(out, "step") == [1, 2, 3, 4, 5, 6]
    for name in ("loss", "eval_loss", "token_accuracy", "tokens"):
        assert column(out, name) == pytest.approx(column(expected, name), abs=1e-4)
    assert column(out, "grad_norm") == pytest.approx(column(expected, "grad_norm"), rel=1e-4)


@pytest.mark.parametrize("layout", ["--strategy ddp", "--strategy zero3 --tp 2"])
def test_bf16_stays_close_to_float32(doctor, layout):
    flags = f"--nproc 2 --max_steps 4 --max_seq_length 32 --num_experts 4 {layout}"
    exact, rough = column(train(doctor, "exact", flags)), column(train(doctor, "rough", f"{flags} --bf16"))
    assert rough != exact
    assert rough == pytest.approx(exact, rel=0.02)


def test_recomputing_draws_the_same_dropout(doctor):
    flags = "--max_steps 4 --lora_rank 4"
    dropped = column(train(doctor, "dropped", f"{flags} --lora_dropout 0.5"))
    assert column(train(doctor, "again", f"{flags} --lora_dropout 0.5 --gradient_checkpointing")) == dropped
    assert column(train(doctor, "whole", flags)) != dropped


def test_zero3_shards_the_state(doctor):
    ddp, zero3 = (
        column(train(doctor, name, f"--nproc 3 --max_steps 1 --strategy {name}"), "state_bytes")[0]
        for name in ("ddp", "zero3")
    )
    assert ddp == 106944 * 4 * 4
    assert zero3 == pytest.approx(ddp / 3, rel=0.001)


def test_the_default_model_learns_and_tracing_changes_nothing(doctor):
    losses = column(train(doctor, "traced", "--nproc 4"))
    assert len(losses) == 30
    assert losses[-1] < losses[0] / 3
    doctor.run_untraced([TRAINER, "--use_cpu", "--nproc=4", "--output_dir=untraced"])
    assert column(doctor.folder / "untraced") == losses
