"""Now and then, records a fingerprint of each parameter and whether it had a gradient.

Ranks must sample at the same steps without a word between them. So the spacing is always a power of two:
it grows with the step number, until sampling fits the rank's own budget.
"""

import functools
import sys
import time
import weakref
from array import array
from typing import Any, NamedTuple

import torch

from . import parameters, ring, values
from .stacks import intern_stack
from .vocabulary import Entry

MAX_OPTIMIZERS = 16
MAX_PARAMETERS = 1024
SHARE_OF_TIME = 0.0002
SHORTEST_PERIOD = 16


class _Sample(NamedTuple):
    update: int
    step: int
    rows: values.Values
    has_gradient: bytes


def _spacing_after(update: int) -> int:
    """Four samples in each doubling of the step number, and from step 32 two."""
    return max((1 << update.bit_length()) // (8 if update < 32 else 4), 1)


class Sampler:
    def __init__(self, optimizer: Any, stack: int, homes: dict[int, parameters.Home]) -> None:
        self.optimizer = weakref.ref(optimizer, functools.partial(_forget, id(optimizer)))
        self.steps_to_skip = 0
        self._stack = stack
        self._homes = homes
        # Where its optimizer was built and from which models, and what is recorded of the parameters.
        self._origin: object = None
        self._description: object = None
        # Of each watched parameter. The first `_readable` have their values read.
        self._ids: list[int] = []
        self._elements: list[int] = []
        self._entries = array("I")
        self._readable = 0
        self._reader: values.Reader | None = None
        self._first_values: values.Values | None = None
        self._pending: _Sample | None = None
        self._is_of_this_step = False
        self._has_stepped = False
        self._due = 1  # the optimizer's step that is sampled next
        self._period = 1 << 30  # the widest spacing, which has no limit until a sample has been timed
        self._began = self._cost = 0.0

    def before_step(self, optimizer: Any) -> None:
        if not self._has_stepped:
            self._has_stepped = True
            self._choose(optimizer)
        if self.steps_to_skip:
            self.steps_to_skip -= 1
            return
        started, update = time.perf_counter(), self._due
        spacing = min(_spacing_after(update), self._period)
        self._due = (update // spacing + 1) * spacing
        self.steps_to_skip = self._due - update - 1
        if self._pending or (sample := self._read(optimizer, update)) is None:
            return
        if all(sample.has_gradient) and sample.rows.copied is None:
            return self._write(sample, started)
        self._pending, self._is_of_this_step = sample, True
        self._cost = time.perf_counter() - started
        unwritten[id(optimizer)] = self

    def after_step(self, optimizer: Any) -> None:
        started = time.perf_counter()
        assert self._pending
        sample = self._pending
        # With a closure, the gradients come during the step.
        if self._is_of_this_step and not all(sample.has_gradient):
            came = {id(held) for held in parameters.held_by(optimizer) if held.grad is not None}
            either = (had or key in came for had, key in zip(sample.has_gradient, self._ids, strict=True))
            self._pending = sample = sample._replace(has_gradient=bytes(either))
        self._is_of_this_step = False
        if sample.rows.copied is not None and not sample.rows.copied.query():
            return
        self._pending = None
        del unwritten[id(optimizer)]
        self._write(sample, started - self._cost)

    def _choose(self, optimizer: Any) -> None:
        held = parameters.held_by(optimizer)
        chosen = [
            parameter for parameter in held if parameter.requires_grad or parameter.grad is not None
        ] or held
        chosen = chosen[:: len(chosen) // (MAX_PARAMETERS + 1) + 1]
        origin = (self._stack, list(self._homes.values()))
        earlier = [one for one in _chosen if self._stack and self._homes and one._origin == origin]
        if not chosen or (len(_chosen) >= MAX_OPTIMIZERS and not earlier):
            return
        tensors = parameters.local_tensors(chosen)
        device = tensors[0].device if tensors[0].is_cuda else torch.device("cpu")
        described = parameters.describe(optimizer, chosen, self._homes)
        for tensor, fields in zip(tensors, described, strict=True):
            fields |= {"elements": tensor.numel(), "stack": self._stack}
        unreadable = [not values.is_readable(tensor, device) for tensor in tensors]
        order = sorted(range(len(chosen)), key=unreadable.__getitem__)
        self._origin, self._description = origin, (described, unreadable)

        if former := next((one for one in earlier if one._description == self._description), None):
            self._take_over(former)
        elif len(_chosen) < MAX_OPTIMIZERS:
            _chosen.append(self)
            number: parameters.Fields = {"optimizer": len(_chosen)}
            entries = [ring.add_entry(Entry.PARAMETER, one | number, dispensable=True) for one in described]
            self._entries = array("I", [entries[place] for place in order])
            self._began = time.perf_counter()
        else:
            return
        self._ids = [id(chosen[place]) for place in order]
        self._elements = [tensors[place].numel() for place in order]
        self._readable = unreadable.count(False)
        self._reader = values.Reader(self._elements[: self._readable], device)

    def _take_over(self, former: "Sampler") -> None:
        """An optimizer that is built again, as at each epoch, carries on where the last one stopped."""
        _chosen[_chosen.index(former)] = self
        self._entries, self._first_values = former._entries, former._first_values
        self._due, self.steps_to_skip = former._due, former.steps_to_skip
        self._period, self._began = former._period, former._began
        former._reader = None

    def _read(self, optimizer: Any, update: int) -> _Sample | None:
        """Nothing, if the optimizer holds other tensors than it did, as DeepSpeed's does by turns."""
        held = {id(parameter): parameter for parameter in parameters.held_by(optimizer)}
        watched = [held[key] for key in self._ids if key in held]
        tensors = parameters.local_tensors(watched)
        if self._reader is None or [tensor.numel() for tensor in tensors] != self._elements:
            return None
        if (rows := self._reader.read(tensors[: self._readable])) is None:
            return None
        return _Sample(update, ring.steps(), rows, bytes([one.grad is not None for one in watched]))

    def _write(self, sample: _Sample, started: float) -> None:
        """All the time since `started` is put down to the sample."""
        first = self._first_values = self._first_values or sample.rows
        ring.sample(
            sample.update,
            sample.step,
            len(self._entries),
            self._entries.buffer_info()[0],
            sample.has_gradient,
            self._readable,
            sample.rows.address,
            first.address,
        )
        now = time.perf_counter()
        steps_to_pay = (now - started) * sample.update / ((now - self._began) * SHARE_OF_TIME)
        self._period = max(1 << int(steps_to_pay).bit_length(), SHORTEST_PERIOD)


_chosen: list[Sampler] = []  # the latest to have had each optimizer's number
# By the optimizer's id.
_samplers: dict[int, Sampler] = {}
unwritten: dict[int, Sampler] = {}  # those that have a sample in hand, and so need `after_step`


def _forget(key: int, _: object) -> None:
    _samplers.pop(key, None)
    unwritten.pop(key, None)


def note_new_optimizer(optimizer: Any, *_: object) -> None:
    """Names are taken now, because a wrapper may yet swap the model's parameters for others."""
    if hasattr(optimizer, "param_groups") and len(_samplers) < MAX_OPTIMIZERS:
        homes = parameters.find_homes(parameters.held_by(optimizer))
        _samplers[id(optimizer)] = Sampler(optimizer, intern_stack(sys._getframe(1)), homes)


def before_step(optimizer: Any) -> Sampler:
    if (sampler := _samplers.get(id(optimizer))) is None:
        sampler = _samplers[id(optimizer)] = Sampler(optimizer, 0, {})
    sampler.before_step(optimizer)
    return sampler


def after_step(optimizer: Any) -> None:
    if sampler := unwritten.get(id(optimizer)):
        sampler.after_step(optimizer)
