import json
import os
import resource
import shutil
import signal

import pytest
from harness import ROOT, assert_finding, eventually
from training import column, command, refusal, train

SAMPLE = ROOT / "tests/checkpoints/format-1"
SAMPLE_FLAGS = """--hidden_size 4 --intermediate_size 4 --num_hidden_layers 1 --num_attention_heads 2
    --num_key_value_heads 1 --num_experts 3 --max_steps 4 --save_steps 2"""


def weights(folder):
    (path,) = folder.glob("*model.safetensors")
    return path.read_bytes()


@pytest.mark.parametrize(
    "flags",
    [
        "--nproc 3 --ddp_bucket_cap_mb 0.05 --packing false",
        "--nproc 4 --tp 2 --strategy zero3 --num_experts 4",
        "--nproc 2 --strategy zero3 --lora_rank 2 --lora_dropout 0.3 --bf16",
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(doctor, flags):
    flags += " --max_steps 6 --save_steps 3 --max_seq_length 32 --warmup_steps 2"
    unbroken = train(doctor, "unbroken", flags)
    assert (
        doctor.run(command(f"{flags} --output_dir resumed --fault kill --fault_rank 1 --fault_step 5")) == 1
    )
    resumed = train(doctor, "resumed", f"{flags} --resume_from_checkpoint true")
    assert "resuming from resumed/checkpoint-3" in doctor.stderr
    assert column(resumed) == column(unbroken)
    assert weights(resumed) == weights(unbroken)


def test_a_kill_during_a_save_loses_only_that_checkpoint(doctor):
    flags = "--nproc 2 --strategy zero3 --max_steps 6 --save_steps 2"
    out = doctor.folder / "killed"
    doctor.start(command(f"{flags} --output_dir {out} --fault stop --fault_rank 1 --fault_step 3"))
    eventually((out / "checkpoint-2").exists)
    eventually(lambda: any("stopped" in rank["state"] for rank in doctor.analyze()["ranks"]))
    writer, stopped = (rank["pid"] for rank in doctor.analyze()["ranks"])
    # The kernel kills a process that passes its file size limit, here part way through the optimizer's.
    limit = (out / "checkpoint-2/optimizer.safetensors").stat().st_size * 2 // 3
    resource.prlimit(writer, resource.RLIMIT_CORE, (0, 0))
    resource.prlimit(writer, resource.RLIMIT_FSIZE, (limit, limit))
    os.kill(stopped, signal.SIGCONT)
    assert doctor.wait() == 1
    assert_finding(doctor.report(), kind="rank_died", culprit_ranks=[0])
    assert (out / "checkpoint-4.partial/optimizer.safetensors.partial").stat().st_size == limit

    resumed = train(doctor, "killed", f"{flags} --resume_from_checkpoint true")
    assert "checkpoint-2" in doctor.stderr
    unbroken = train(doctor, "unbroken", flags)
    assert column(resumed) == column(unbroken)
    assert weights(resumed) == weights(unbroken)
    assert list(resumed.glob("*.partial")) == []


def test_a_checkpoint_resumes_on_another_layout(doctor):
    flags = "--max_steps 4 --save_steps 2"
    first = train(doctor, "first", f"{flags} --nproc 4 --tp 2 --strategy zero3")
    second = train(
        doctor,
        "second",
        f"{flags} --per_device_train_batch_size 8 --resume_from_checkpoint first/checkpoint-2",
    )
    assert "will differ" not in doctor.stderr
    assert column(second) == pytest.approx(column(first)[2:], abs=1e-4)


def test_the_sample_of_format_1_resumes(doctor):
    out = train(doctor, "out2", SAMPLE_FLAGS, "--resume_from_checkpoint", SAMPLE / "checkpoint-2")
    assert "will differ" not in doctor.stderr
    assert column(out) == pytest.approx(column(SAMPLE)[2:], abs=1e-4)


def test_a_checkpoint_that_does_not_fit_is_refused(doctor):
    copy = shutil.copytree(SAMPLE / "checkpoint-2", doctor.folder / "copy")
    resume = f"{SAMPLE_FLAGS} --resume_from_checkpoint copy"
    assert "has the shape [257, 4], and the model needs [257, 8]" in refusal(
        doctor, f"{resume} --hidden_size 8"
    )
    assert "was trained without LoRA" in refusal(doctor, f"{resume} --lora_rank 2")
    assert "past this run's last step" in refusal(doctor, f"{resume} --max_steps 1")
    os.truncate(copy / "optimizer.safetensors", 9000)
    assert "optimizer.safetensors: it is cut off" in refusal(doctor, resume)
    state = json.loads((copy / "trainer_state.json").read_text())
    (copy / "trainer_state.json").write_text(json.dumps(state | {"format": 2}))
    assert "Upgrade" in refusal(doctor, resume)


def test_resuming_with_other_settings_says_so(doctor):
    train(doctor, "other", f"{SAMPLE_FLAGS} --seed 7", "--resume_from_checkpoint", SAMPLE / "checkpoint-2")
    assert "seed was 42 and is now 7" in doctor.stderr


def test_an_earlier_run_is_replaced_only_on_request(doctor):
    out = train(doctor, "run", "--max_steps 4 --save_steps 1 --save_total_limit 2")
    assert sorted(path.name for path in out.glob("checkpoint*")) == ["checkpoint-3", "checkpoint-4"]
    shutil.rmtree(doctor.out)
    assert "--overwrite_output_dir" in refusal(doctor, "--output_dir run")
    assert "would be overwritten" in refusal(doctor, "--model_id run --output_dir run --overwrite_output_dir")
    assert "is a checkpoint in --output_dir" in refusal(
        doctor, "--model_id run/checkpoint-4 --output_dir run --overwrite_output_dir"
    )
    assert len(column(out)) == 4
    assert len(column(train(doctor, "run", "--max_steps 1 --overwrite_output_dir"))) == 1
    assert list(out.glob("checkpoint*")) == []


def test_a_replaced_run_leaves_no_adapter_for_a_model_nor_a_model_for_an_adapter(doctor):
    model, adapter = (
        {"config.json", "model.safetensors"},
        {"adapter_config.json", "adapter_model.safetensors"},
    )
    for rank, expected in ((0, model), (2, adapter), (0, model)):
        out = train(doctor, "run", f"--max_steps 1 --overwrite_output_dir --lora_rank {rank}")
        assert {path.name for path in out.iterdir()} & (model | adapter) == expected
        if rank:
            shutil.rmtree(doctor.out)
            assert "run is a LoRA adapter" in refusal(doctor, "--model_id run")


def test_a_rewind_sets_the_later_checkpoints_aside(doctor):
    flags = "--max_steps 6 --save_steps 2 --output_dir run"
    out = train(doctor, "run", flags)
    rewind = "--resume_from_checkpoint run/checkpoint-2 --fault kill --fault_step 3"
    assert doctor.run(command(f"{flags} {rewind}")) != 0
    assert sorted(path.name for path in out.glob("abandoned-*/*")) == ["checkpoint-4", "checkpoint-6"]
    train(doctor, "run", f"{flags} --resume_from_checkpoint true")
    assert "resuming from run/checkpoint-2" in doctor.stderr
    assert column(out, "step") == [1, 2, 3, 4, 5, 6]
