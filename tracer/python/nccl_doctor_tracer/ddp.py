"""Sees DistributedDataParallel's forwards, and what its reducer is left waiting for."""

import re
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from . import phases
from .remarks import remark

# A job that runs two backwards for one forward leaves the reducer waiting in between, every step.
MAX_UNREDUCED_REMARKS = 3
FEWEST_OWN_STEPS = 3


@dataclass
class _State:
    ddp: "weakref.ref[Any]"
    reduced: set[int]  # the ids of the parameters that its reducer was given
    armed: bool = False  # the next backward is to reduce the gradients
    forwards: int = 0  # since the last optimizer step
    synced_forwards: int = 0
    unreduced_remarks: int = 0
    said_local_steps: bool = False


# By the wrapper's id. Going through a WeakKeyDictionary would be a fifth of what a step costs.
_states: dict[int, _State] = {}
after_creation: list[Callable[[set[int]], None]] = []  # each is given `_State.reduced`
_own_steps = 0  # in a row, with no forward through any wrapper
_own_steps_remarks_left = 16


def wrappers() -> list[Any]:
    return [ddp for state in list(_states.values()) if hasattr(ddp := state.ddp(), "reducer")]


def reduces(ddp: Any, parameter: torch.Tensor) -> bool:
    return id(parameter) in _states[id(ddp)].reduced


def _created(ddp: Any, *_: object) -> None:
    key = id(ddp)
    reduced = {id(parameter) for parameter in ddp.module.parameters() if parameter.requires_grad}
    _states[key] = _State(weakref.ref(ddp, lambda _: _states.pop(key, None)), reduced)
    if getattr(ddp, "find_unused_parameters", False):
        remark("find_unused_parameters")
    for hook in after_creation:
        hook(reduced)


def _begin_forward(ddp: Any, *_: object) -> None:
    phases.begin_forward()
    if torch.is_grad_enabled() and (state := _states.get(id(ddp))):
        state.armed = ddp.require_backward_grad_sync
        state.forwards += 1
        state.synced_forwards += state.armed


def _unreduced_names(ddp: Any, error: RuntimeError) -> str:
    """The reducer counts the parameters that it was given, and tells only in its error which it lacks."""
    listed = re.search(r"Parameter indices which did not receive grad for rank \d+:([ \d]+)", str(error))
    names = [
        name
        for name, parameter in ddp.module.named_parameters()
        if parameter.requires_grad and name not in ddp.parameters_to_ignore
    ]
    indices = map(int, listed[1].split() if listed else ())
    return " ".join(names[index] for index in indices if index < len(names))


def _check_reductions() -> None:
    for state in list(_states.values()):
        if (
            state.armed
            and state.unreduced_remarks < MAX_UNREDUCED_REMARKS
            and (ddp := state.ddp()) is not None
        ):
            state.armed = False
            try:
                ddp.reducer._check_reducer_finalized()
            except RuntimeError as error:
                state.unreduced_remarks += 1
                remark("unreduced", _unreduced_names(ddp, error))


def note_step() -> None:
    """Copies may differ by design, until they are averaged, if the job keeps DDP from reducing."""
    global _own_steps, _own_steps_remarks_left
    _own_steps += 1
    for state in list(_states.values()):
        if state.forwards:
            _own_steps = 0
        unsynced = state.forwards > 0 and state.synced_forwards == 0
        if not state.said_local_steps and (unsynced or getattr(state.ddp(), "_comm_hooks", None)):
            state.said_local_steps = True
            remark("no_sync" if unsynced else "comm_hook")
        state.forwards = state.synced_forwards = 0
    if _own_steps == FEWEST_OWN_STEPS and _states and _own_steps_remarks_left:
        _own_steps_remarks_left -= 1
        remark("own_steps")


def watch_ddp() -> None:
    # Wrapping __init__ itself would take the place of the user's line in its warnings.
    phases.watch(DistributedDataParallel, "_ddp_init_helper", after=_created)
    phases.watch(DistributedDataParallel, "_pre_forward", before=_begin_forward)
    phases.watch(DistributedDataParallel, "_post_forward", after=phases.end)
    phases.after_backward.append(_check_reductions)
