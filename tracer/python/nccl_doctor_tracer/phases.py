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
from .harmless import harmless
from .stacks import intern_stack
from .vocabulary import Entry, LabelFlag

Hook = Callable[..., object]

after_backward: list[Callable[[], object]] = []

_phase = ""
_backward_depth = 0  # reentrant checkpointing runs one backward inside another
_training_thread = 0
_stack_taken_in = -1  # the step; its first pass gives the line, as reading a stack takes microseconds


def _label(phase: str, module: str) -> int:
    key = hash((phase, module, Entry.LABEL))
    fields: dict[str, object] = {"phase": phase, "module": module}
    return int(ring.lookup(key) or ring.add_entry(Entry.LABEL, fields, dispensable=True, key=key))


def begin(phase: str) -> None:
    global _phase, _stack_taken_in
    if _backward_depth or threading.get_ident() != _training_thread:
        return
    _phase, stack = phase, 0
    if phase in ("forward", "backward") and _stack_taken_in != (step := ring.steps()):
        _stack_taken_in, stack = step, intern_stack(sys._getframe(1))
    ring.mark_phase(_label(phase, ""), LabelFlag.BEGINS, stack, torch.autograd._get_sequence_nr())


def begin_forward(*_: object) -> None:
    begin("forward" if torch.is_grad_enabled() else "inference")


def end(*_: object, flags: int = 0) -> None:
    global _phase
    if _phase and not _backward_depth and threading.get_ident() == _training_thread:
        _phase = ""
        ring.mark_phase(0, flags, 0, 0)


def watch(owner: object, name: str, before: Hook | None = None, after: Hook | None = None) -> None:
    """Calls the hooks around `owner.name`, if there is one, with its positional arguments."""
    original = getattr(owner, name, None)
    if original is None:
        return
    enter, leave = (harmless(hook) if hook else None for hook in (before, after))

    @functools.wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():  # a hook would break the graph, which fullgraph=True forbids
            return original(*args, **kwargs)
        if enter:
            enter(*args)
        try:
            return original(*args, **kwargs)
        finally:
            if leave:
                leave(*args)

    setattr(owner, name, watched)


# Innermost last. Backward may run on another thread, but then the training thread is waiting for it.
_modules: list[str] = []


def _label_operations() -> None:
    module = _modules[-1] if _modules else ""
    ring.label_operations(_label(_phase or "other", module) if _phase or module else 0)


def label_module(owner: object, name: str, module_of: Callable[..., str]) -> None:
    """Operations that are issued inside `owner.name` are for the module that `module_of` names."""

    def enter(*args: object) -> None:
        _modules.append("")
        _modules[-1] = module_of(*args)
        _label_operations()

    def leave(*_: object) -> None:
        _modules.pop()
        _label_operations()

    watch(owner, name, enter, leave)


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


def _begin_data(*_: object) -> None:
    begin("data")


def _end_data(*_: object) -> None:
    end(flags=LabelFlag.DATA_RAN_OUT if sys.exc_info()[0] is StopIteration else 0)


def watch_phases() -> None:
    global _training_thread
    _training_thread = threading.get_ident()
    watch(torch.autograd, "_engine_run_backward", _enter_backward, _leave_backward)
    watch(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", _begin_data, _end_data)
