"""Counts optimizer steps."""

import os
from typing import Any

from torch.compiler import is_compiling
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from . import ddp, parameters, phases, ring, samples
from .harmless import harmless
from .samples import unwritten

SAMPLING = os.environ.get("NCCL_DOCTOR_FINGERPRINTS") != "off"

# A training step may call several optimizers, side by side or one inside another. We count those of
# one, the leader, until another steps twice without it.
_leader = 0
_leaders_work: object = None
_since_leader: set[int] = set()
_inside_framework_step = False
_sampler: samples.Sampler | None = None  # of the optimizer that stepped last


@harmless
def _work_of(optimizer: Any) -> object:
    """The type tells an optimizer from one that runs inside it."""
    return type(optimizer), [id(parameter) for parameter in parameters.held_by(optimizer)]


def _note_new_optimizer(optimizer: object, *_: object) -> None:
    global _leader
    if not hasattr(optimizer, "param_groups"):  # its constructor has raised
        return
    # The leader, built again as at each epoch, still leads.
    if _leader and _work_of(optimizer) == _leaders_work:
        _leader = id(optimizer)
    if SAMPLING:
        samples.note_new_optimizer(optimizer)


def _count(optimizer: object) -> None:
    global _leader, _leaders_work
    if (identity := id(optimizer)) != _leader:
        if identity in _since_leader:
            ring.count_step()  # the new leader's previous step, which was not counted
        elif _leader:
            _since_leader.add(identity)
            return
        _leader, _leaders_work = identity, _work_of(optimizer)
    _since_leader.clear()
    ring.count_step()


@harmless
def _begin_step(optimizer: object) -> None:
    global _sampler
    phases.begin("optimizer")
    if not SAMPLING:
        return
    # A step leaves the caches so cold that a call, or a lookup, at each would cost more than the samples do.
    if _sampler is None or _sampler.optimizer() is not optimizer:
        _sampler = samples.sampler_of(optimizer)
    if (series := _sampler.series) is None:
        return
    if series.steps_to_skip:
        series.steps_to_skip -= 1
    else:
        _sampler.sample(optimizer, series)


@harmless
def _end_step(optimizer: object) -> None:
    ddp.note_step()
    if unwritten:
        samples.after_step(optimizer)


# Under torch.compile, either hook would break the graph, which fullgraph=True forbids.
def _before_step(optimizer: object, *_: Any) -> None:
    if not is_compiling():
        _begin_step(optimizer)


def _after_step(optimizer: object, *_: Any) -> None:
    if is_compiling():
        return
    _end_step(optimizer)
    if not _inside_framework_step:
        phases.end()
        _count(optimizer)


def count_as_one_step(owner: object, name: str) -> None:
    """For a framework whose step runs an optimizer several times, or one that is not PyTorch's."""

    def enter(*_: object) -> None:
        global _inside_framework_step
        _inside_framework_step = True
        phases.begin("optimizer")

    def leave(*_: object) -> None:
        global _inside_framework_step
        _inside_framework_step = False
        phases.end()
        ring.count_step()

    phases.watch(owner, name, enter, leave)


def count_steps() -> None:
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
    ddp.after_creation.append(samples.note_new_copies)
    phases.watch(Optimizer, "__init__", after=_note_new_optimizer)
