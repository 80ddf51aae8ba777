"""Counts optimizer steps."""

from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from . import ring

# A training step may call several optimizers, side by side or one inside another. We count those of
# one, the leader, until another steps twice without it.
_leader = 0
_since_leader: set[int] = set()


def _after_step(optimizer: object, *_: Any) -> None:
    global _leader
    if torch.compiler.is_compiling():  # counting would break the graph, which fullgraph=True forbids
        return
    identity = id(optimizer)
    if identity in _since_leader:
        ring.count_step()
    elif _leader not in (0, identity):
        _since_leader.add(identity)
        return
    _leader = identity
    _since_leader.clear()
    ring.count_step()


def count_steps() -> None:
    register_optimizer_step_post_hook(_after_step)
