import gzip
import json

import pytest
from training import column, command, refusal, train, write_jsonl

LINES = ["Crème brûlée for two.", "A second sample, which is longer.", "Third."]
JSONL = "".join(json.dumps({"text": line}, ensure_ascii=False) + "\n" for line in LINES)


def test_files_as_users_save_them_train_alike(doctor):
    files = {
        "clean.jsonl": JSONL,
        "windows.JSON": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
        "escaped.ndjson": "\n".join(json.dumps({"id": 1, "text": line}) for line in [*LINES, ""]),
        "ids.jsonl": "\n".join(json.dumps({"input_ids": [*line.encode(), 256]}) for line in LINES),
        "windows.txt": "\ufeff" + "\r\n \r\n".join(LINES),
        "mac.txt": "\r".join(LINES),
    }
    losses = []
    for name, text in files.items():
        (doctor.folder / name).write_bytes(text.encode())
        losses.append(column(train(doctor, f"{name}.out", f"--dataset_path {name} --max_steps 2")))
    assert losses == [losses[0]] * len(files)


BAD_DATA = {
    "cut.jsonl": (JSONL.encode() + b'{"text": "cut', "cut.jsonl:4: not valid JSON"),
    "chat.jsonl": (b'\n{"messages": []}', 'chat.jsonl:2: the row has neither "text" nor "input_ids"'),
    "null.jsonl": (b'{"text": null}', "null.jsonl:1: text must be a string"),
    "large.jsonl": (b'{"input_ids": [1, 257]}', "large.jsonl:1: token 257 is outside"),
    "negative.jsonl": (b'{"input_ids": [-100]}', "negative.jsonl:1: token -100 is outside"),
    "list.json": (b'[\n{"text": "a"}]', "list.json:1: this is a JSON list"),
    "pretty.json": (b'{\n  "text": "a"\n}', "pretty.json:1: this object spans lines"),
    "deep.jsonl": (b'{"text": ' + b"[" * 10**6, "deep.jsonl:1: the JSON is nested more than 32"),
    "long.txt": (b"a" * (2**24 + 1), "long.txt:1: the line is over 16 MiB"),
    "latin.txt": ("a\ncrème".encode("latin-1"), "latin.txt:2: the text is not UTF-8"),
    "wide.jsonl": (JSONL.encode("utf-16"), "wide.jsonl:1: it has NUL bytes, as UTF-16"),
    "data.jsonl.gz": (gzip.compress(JSONL.encode()), "must be a .jsonl file"),
    "empty.txt": (b"", "empty.txt has no samples"),
}


@pytest.mark.parametrize("name", BAD_DATA)
def test_bad_data_is_refused_by_file_and_line(doctor, name):
    content, message = BAD_DATA[name]
    (doctor.folder / name).write_bytes(content)
    assert message in refusal(doctor, f"--nproc 2 --dataset_path {name}")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--nproc 3 --tp 2", "--tp 2 does not divide the number of ranks"),
        ("--nproc 4 --tp 4", "does not divide the model's num_key_value_heads"),
        ("--offload", "--offload needs --strategy zero3"),
        ("--nproc 2 --bug skip-empty-experts", "needs --strategy zero3"),
        ("--bug uneven-batches", "at least two data-parallel ranks"),
        ("--fault kill --fault_rank 1", "--fault_rank 1 is not one of"),
        ("--learning_rate nan", "--learning_rate: 'nan' is not a number from 0"),
        ("--packing maybe", "--packing"),
        ("--optim adafactor", "adafactor not in"),
        ("--no_such 1 --nor_this 2", "does not take --no_such 1 --nor_this 2"),
        ("--fp16", "Use --bf16"),
        ("--model_id some/name", "hf download"),
        ("--dataset_path gone.jsonl", "cannot read gone.jsonl: No such file"),
        ("--output_dir stdout/run", "is not a folder"),
    ],
)
def test_bad_flags_are_refused(doctor, flags, message):
    assert message in refusal(doctor, flags)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "gpt2"}, "model_type is gpt2"),
        ({"attention_bias": True}, "attention_bias is not supported"),
        ({"rope_scaling": {"type": "yarn"}}, "RoPE scaling of type yarn"),
        ({"hidden_size": "big"}, "hidden_size cannot be a string"),
        ({}, "Git LFS pointer"),
    ],
)
def test_a_model_that_cannot_be_trained_is_refused(doctor, config, message):
    sizes = ["vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"]
    usable = dict.fromkeys(sizes, 8) | {"model_type": "llama", "num_attention_heads": 2}
    write_jsonl(doctor.folder / "config.json", [usable | config])
    (doctor.folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert message in refusal(doctor, "--model_id .")


def test_a_hugging_face_launch_script_carries_over_and_hears_what_was_mapped(doctor):
    flags = """--run_name trial --max_seq_length 32 --num_train_epochs 0.01
        --per_device_train_batch_size 2 --per_device_eval_batch_size 16
        --gradient-accumulation-steps 2 --logging_steps 1 --save_strategy epoch
        --evaluation_strategy epoch --optim adamw_torch --learning_rate 2e-4 --max_grad_norm 0.3
        --warmup_ratio 0.03 --lr_scheduler_type constant --lora_alpha 16 --lora_dropout 0.1 --lora_rank 8
        --task_type CAUSAL_LM --bias all --seed 1 --attn_implementation flash_attention_2 --bf16 True --tf32
        --gradient_checkpointing=true --packing=False --report_to wandb tensorboard
        --fp16 False --do_train --dataloader_num_workers 2"""
    assert doctor.run(command(flags, "--lora_target_modules", "q_proj, k_proj")) == 0
    notes = [line for line in doctor.stderr.splitlines() if line.startswith("train: note: ")]
    for name in ("optim", "warmup_ratio", "bias", "attn_implementation", "tf32", "report_to", "do_train"):
        assert sum(f"--{name} " in note for note in notes) == 1, notes
    out = doctor.folder / "outputs/trial"
    assert column(out, "step") == [1, 2, 3]
    assert column(out, "eval_loss")[-1] > 0
    adapter = json.loads((out / "checkpoint-3/adapter_config.json").read_text())
    assert adapter["target_modules"] == ["k_proj", "q_proj"]


def test_help_is_all_that_is_printed(doctor):
    assert doctor.run(["train", "--help"]) == 0
    assert "--strategy" in doctor.stdout
    assert doctor.stderr == ""
