"""The trainer against transformers and peft, from the same weights and data."""

import json

import pytest
from training import column, train, write_jsonl

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
MODELS = {
    "llama": {"model_type": "llama"},
    "tied llama 3": {
        "model_type": "llama",
        "tie_word_embeddings": True,
        "head_dim": 16,
        "pad_token_id": 5,
        "rope_parameters": LLAMA3_ROPE,
    },
    "mixtral": {"model_type": "mixtral", "num_local_experts": 4},
}
SIZES = {
    "vocab_size": 97,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.1,
}
STEPS, BATCH = 10, 4
RECIPE = f"""--model_id model --dataset_path data.jsonl --packing false --shuffle false --max_steps {STEPS}
    --learning_rate 3e-3 --weight_decay 0.1 --max_grad_norm 0.5 --warmup_ratio 0.2
    --save_steps 1 --save_logits"""


@pytest.fixture(scope="module", autouse=True)
def _imports():
    """Takes seconds, which only the workers that run these tests should spend."""
    global peft, torch, transformers, load_file
    import peft
    import torch
    import transformers
    from safetensors.torch import load_file

    torch.set_num_threads(1)


def new_model(folder, name):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**MODELS[name], **SIZES)
    )
    for parameter in model.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)  # the norms would all be ones
    model.save_pretrained(folder / "model", max_shard_size="40KB")
    return model


def new_batches(folder):
    rows = [torch.randint(97, (int(torch.randint(5, 40, ())),)) for _ in range(STEPS * BATCH)]
    write_jsonl(folder / "data.jsonl", [{"input_ids": row.tolist()} for row in rows])
    for first in range(0, len(rows), BATCH):
        labels = torch.nn.utils.rnn.pad_sequence(rows[first : first + BATCH], True, -100)
        yield {"input_ids": labels.clamp(min=0), "labels": labels}


def reference_run(model, batches, schedule_name):
    """Returns each step's loss and gradient norm, and the first step's clipped gradients."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [parameter for parameter in trained if parameter.dim() > 1], "weight_decay": 0.1},
        {"params": [parameter for parameter in trained if parameter.dim() == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=3e-3)
    schedule = transformers.get_scheduler(schedule_name, optimizer, 2, STEPS)
    losses, norms, first = [], [], None
    for batch in batches:
        optimizer.zero_grad()
        loss = model(**batch).loss
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(trained, 0.5).item())
        first = first or {name: p.grad.clone() for name, p in model.named_parameters() if p.requires_grad}
        optimizer.step()
        schedule.step()
    return losses, norms, first


def first_gradients(checkpoint):
    """After one step, AdamW's first moment is a tenth of the gradient. transformers renames them."""
    from safetensors.torch import save_file

    moments = load_file(checkpoint / "optimizer.safetensors")
    gradients = {
        name.removesuffix(".exp_avg"): 10 * m for name, m in moments.items() if name.endswith(".exp_avg")
    }
    save_file(gradients, checkpoint / "model.safetensors", {"format": "pt"})
    return dict(transformers.AutoModelForCausalLM.from_pretrained(checkpoint).named_parameters())


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "schedule", "layout"),
    [
        ("llama", "linear", ""),
        ("mixtral", "cosine", ""),
        ("tied llama 3", "constant_with_warmup", "--nproc 2 --tp 2 --strategy zero3"),
    ],
)
def test_logits_gradients_and_losses_match_transformers(doctor, name, schedule, layout):
    model = new_model(doctor.folder, name)
    batches = list(new_batches(doctor.folder))
    out = train(doctor, "ours", f"{RECIPE} --lr_scheduler_type {schedule} {layout}")

    first = load_file(out / "logits.safetensors")
    assert torch.equal(first["input_ids"], batches[0]["input_ids"])
    assert_close(first["logits"], model(first["input_ids"]).logits)

    losses, norms, gradients = reference_run(model, batches, schedule)
    assert_close(column(out), losses)
    assert_close(column(out, "grad_norm"), norms)
    torch.testing.assert_close(first_gradients(out / "checkpoint-1"), gradients, atol=1e-6, rtol=1e-4)

    saved = transformers.AutoModelForCausalLM.from_pretrained(out)
    assert_close(saved(**batches[0]).loss, model(**batches[0]).loss)


@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_lora_matches_peft(doctor, name):
    model = new_model(doctor.folder, name)
    batches = list(new_batches(doctor.folder))
    out = train(doctor, "ours", f"{RECIPE} --lora_rank 4 --lora_alpha 16 --lora_target_modules all-linear")

    # The warm-up's first step has a learning rate of zero, so this is the adapter as it began.
    theirs = peft.PeftModel.from_pretrained(model, out / "checkpoint-1", is_trainable=True)
    assert_close(column(out), reference_run(theirs, batches, "linear")[0])
    saved = peft.AutoPeftModelForCausalLM.from_pretrained(out)
    assert_close(saved(**batches[0]).logits, theirs(**batches[0]).logits)


def test_a_new_model_and_its_adapter_load_with_the_loss_that_was_reported(doctor):
    row = list(b"The fox hides a plum.")
    data = write_jsonl(doctor.folder / "eval.jsonl", [{"input_ids": row}])
    flags = f"--max_steps 3 --evaluation_strategy epoch --eval_dataset_path {data}"
    for name, more, loader in [
        ("moe", "--num_experts 4", transformers.AutoModelForCausalLM),
        ("lora", "--lora_rank 2", peft.AutoPeftModelForCausalLM),
    ]:
        out = train(doctor, name, f"{flags} {more}")
        loss = loader.from_pretrained(out)(input_ids=torch.tensor([row]), labels=torch.tensor([row])).loss
        assert_close(column(out, "eval_loss")[-1], loss.item())


def test_text_goes_through_the_models_own_tokenizer(doctor):
    import tokenizers

    new_model(doctor.folder, "llama")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 9, "crème": 40, "brûlée": 41}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    words.enable_truncation(2)
    words.save(str(doctor.folder / "model/tokenizer.json"))
    (doctor.folder / "data.txt").write_text("crème brûlée again\n")
    out = train(doctor, "ours", "--model_id model --dataset_path data.txt --packing false --save_logits")
    end = json.loads((out / "config.json").read_text())["eos_token_id"]
    assert load_file(out / "logits.safetensors")["input_ids"][0].tolist() == [40, 41, 9, end]
    assert (out / "tokenizer.json").exists()


def test_a_model_from_the_hub_fine_tunes_with_lora(doctor):
    import huggingface_hub

    try:
        hub = huggingface_hub.snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
        )
    except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"the model cannot be had: {error}")
    text = "The watchdog of rank seven is called Marzipan."
    write_jsonl(doctor.folder / "data.jsonl", [{"text": text}] * 2)
    flags = """--dataset_path data.jsonl --packing false --per_device_train_batch_size 1 --max_steps 8
        --nproc 2 --lora_rank 8 --lora_alpha 32 --learning_rate 2e-3"""
    out = train(doctor, "ours", flags, "--model_id", hub)

    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    ids = torch.tensor([[*tokenizer(text).input_ids, tokenizer.eos_token_id]])
    model = transformers.AutoModelForCausalLM.from_pretrained(hub, dtype=torch.float32)
    before = model(ids, labels=ids).loss.item()
    assert_close(column(out)[0], before)
    assert peft.PeftModel.from_pretrained(model, out)(ids, labels=ids).loss < before / 2
