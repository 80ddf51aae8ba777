"""A random model, a tokenizer and texts for the Hugging Face jobs, so that nothing is downloaded."""

import random

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

WORDS = [f"w{number}" for number in range(61)]

ARGUMENTS = {
    "output_dir": "output",
    "use_cpu": True,
    "bf16": False,
    "ddp_backend": "gloo",
    "ddp_find_unused_parameters": False,
    "report_to": "none",
    "save_strategy": "no",
    "disable_tqdm": True,
    "per_device_train_batch_size": 2,
    "learning_rate": 1e-3,
    "logging_steps": 5,
    "max_steps": 30,
}


def model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=64, pad_token_id=0, eos_token_id=2, **sizes))


def tokenizer():
    vocabulary = {word: number for number, word in enumerate(["<pad>", "<unk>", "<eos>", *WORDS])}
    words = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=words,
        pad_token="<pad>",
        eos_token="<eos>",
        model_input_names=["input_ids", "attention_mask"],
    )


def texts():
    """No two have the same length."""
    choose = random.Random(0).choices
    return {"text": [" ".join(choose(WORDS, k=length)) for length in range(4, 68)]}


def rows():
    tokens = torch.randint(3, 64, (160, 12), generator=torch.Generator().manual_seed(0))
    return [{"input_ids": ids, "labels": ids} for ids in tokens]
