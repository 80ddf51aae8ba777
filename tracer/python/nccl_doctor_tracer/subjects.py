"""Knows which module a framework's object stands for, and labels the operations that are issued for it."""

import functools
import sys
import weakref

from . import phases, ring

_known: dict[int, tuple[str, "weakref.ref[object]"]] = {}  # by id, as hashing could run the job's own code


@functools.cache
def _lasting_text(module: str) -> bytes:
    return module.encode(errors="replace")


def name(subject: object, module: str) -> None:
    address = id(subject)
    known, name_object = _known, ring.name_object  # `forget` may run after Python has cleared our globals

    def forget(_: object) -> None:
        known.pop(address, None)
        name_object(address, None)

    _known[address] = module, weakref.ref(subject, forget)
    ring.name_object(address, _lasting_text(module))


def name_of(subject: object) -> str:
    known = _known.get(id(subject))
    return known[0] if known else ""


@functools.cache
def watch(owner: object, function: str, place: int) -> None:
    """Operations that are issued inside `owner.function` are for the subject at `place` among its arguments.

    The native kernel finds it among the frames that it reads anyway, which spares the job a wrapper. So call
    this once the rank has joined its job, and its tracer is chosen.
    """
    if ring.watch_argument:
        ring.watch_argument(sys.intern(function), place)
    else:
        phases.label_module(owner, function, lambda *args: name_of(args[place]) if place < len(args) else "")
