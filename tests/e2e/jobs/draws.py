"""Prints what each kind of generator gives, in this process and in those that it starts."""

import json
import multiprocessing
import os
import pickle
import random
import secrets
import sys
import tempfile

import numpy as np


def draw(results):
    generators = (random, random.Random(), random.Random(), np.random.default_rng(), np.random.RandomState())
    results.put([generator.random() for generator in generators])


if __name__ == "__main__":
    drawn = []
    for method in ("fork", "fork", "spawn", "spawn", "forkserver"):
        context = multiprocessing.get_context(method)
        results = context.SimpleQueue()
        child = context.Process(target=draw, args=(results,))
        child.start()
        drawn += results.get()
        child.join()

    import torch

    drawn += [random.random(), np.random.rand(), torch.rand(1).item(), torch.seed(), torch.rand(1).item()]
    for seed in (*pickle.loads(pickle.dumps((np.random.seed, torch.manual_seed))), random.seed):
        seed(int(os.environ.get("SEED", 7)))
    seeded = [random.random(), np.random.rand(), torch.rand(1).item(), np.random.default_rng(3).random()]
    with tempfile.NamedTemporaryFile() as file:
        private = [file.name, secrets.token_hex()]
    with open(sys.argv[1], "w") as out:
        json.dump({"drawn": drawn, "seeded": seeded, "private": private}, out)
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
