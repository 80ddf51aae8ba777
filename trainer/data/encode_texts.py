"""Runs Hugging Face's tokenizer for the trainer: a JSON string on each line in, a list of ids on each out."""

import itertools
import json
import sys


def main(tokenizer_file: str, texts_file: str, ids_file: str) -> None:
    try:
        from tokenizers import Tokenizer
    except ImportError:
        sys.exit(f"train: a model's own tokenizer needs: {sys.executable} -m pip install tokenizers")
    try:
        tokenizer = Tokenizer.from_file(tokenizer_file)
    except Exception as error:  # the library raises nothing narrower
        sys.exit(f"train: {tokenizer_file}: {error}")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    with open(texts_file, encoding="utf-8") as texts, open(ids_file, "w", encoding="utf-8") as ids:
        while batch := [json.loads(line) for line in itertools.islice(texts, 1024)]:
            ids.writelines(json.dumps(encoding.ids) + "\n" for encoding in tokenizer.encode_batch(batch))


if __name__ == "__main__":
    main(*sys.argv[1:])
