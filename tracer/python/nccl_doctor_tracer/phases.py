"""Records which phase of a step the rank is in, and which module an operation is for.

It wraps PyTorch's own classes and functions. A hook on the user's model would end up in its pickles, and
a global module hook breaks torch.compile.
"""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_compiling

from . import ring
from .harmless import excuse
from .stacks import own_stack
from .vocabulary import LabelFlag

Hook = Callable[..., object]

after_backward: list[Callable[[], object]] = []

_phase = ""
_backward_depth = 0  # reentrant checkpointing runs one backward inside another
_training_thread = 0
_stack_taken_in = -1  # the step; its first pass gives the line, as reading a stack takes microseconds


def begin(phase: str) -> None:
    global _phase, _stack_taken_in
    if _backward_depth or threading.get_ident() != _training_thread:
        return
    _phase, stack = phase, 0
    if phase in ("forward", "backward") and _stack_taken_in != (step := ring.steps()):
        _stack_taken_in, stack = step, own_stack()
    ring.mark_phase(ring.label(phase, ""), LabelFlag.BEGINS, stack, torch.autograd._get_sequence_nr())


def begin_forward(*_: object) -> None:
    begin("forward" if torch.is_grad_enabled() else "inference")


def end(*_: object, flags: int = 0) -> None:
    global _phase
    if _phase and not _backward_depth and threading.get_ident() == _training_thread:
        _phase = ""
        ring.mark_phase(0, flags, 0, 0)


def is_in(phase: str) -> bool:
    return _phase == phase


def watch(owner: object, name: str, before: Hook | None = None, after: Hook | None = None) -> None:
    """Calls the hooks around `owner.name`, if there is one, with its positional arguments."""
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():  # a hook would break the graph, which fullgraph=True forbids
            return original(*args, **kwargs)
        if before:
            try:
                before(*args)
            except Exception as error:
                excuse(before, error)
        try:
            return original(*args, **kwargs)
        finally:
            if after:
                try:
                    after(*args)
                except Exception as error:
                    excuse(after, error)

    setattr(owner, name, watched)


# Innermost last. Backward may run on another thread, but then the training thread is waiting for it.
_modules = [""]


def label_module(owner: object, name: str, module_of: Callable[..., str]) -> None:
    """Operations that are issued inside `owner.name` are for the module that `module_of` names.

    It does not use `watch`, whose further calls would come several times for each collective.
    """
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def labelled(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(*args, **kwargs)
        try:
            module = module_of(*args)
        except Exception as error:
            excuse(module_of, error)
            module = ""
        _modules.append(module)
        try:
            ring.label_operations(ring.label(_phase, module))
            return original(*args, **kwargs)
        finally:
            _modules.pop()
            ring.label_operations(ring.label(_phase, _modules[-1]))

    setattr(owner, name, labelled)


def _enter_backward(*_: object) -> None:
    global _backward_depth
    try:
        begin("backward")
    finally:
        _backward_depth += 1


def _leave_backward(*_: object) -> None:
    global _backward_depth
    _backward_depth -= 1
    if _backward_depth == 0:
        end()
        for hook in after_backward:
            hook()


def watch_backward(owner: object, name: str) -> None:
    watch(owner, name, _enter_backward, _leave_backward)


def _begin_data(*_: object) -> None:
    begin("data")


def _end_data(*_: object) -> None:
    end(flags=LabelFlag.DATA_RAN_OUT if sys.exc_info()[0] is StopIteration else 0)


def watch_phases() -> None:
    global _training_thread
    _training_thread = threading.get_ident()
    watch_backward(torch.autograd, "_engine_run_backward")
    watch(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", _begin_data, _end_data)
