"""Records a fingerprint of each of an optimizer's parameters, and whether it had a gradient."""

import functools
import sys
import time
import weakref
from typing import Any, NamedTuple

import torch

from . import parameters, ring, values
from .series import Sample, Series, is_sampled_by_all
from .stacks import intern_stack
from .vocabulary import Entry, SampleFlag

MAX_OPTIMIZERS = 16
MAX_PARAMETERS = 1024


class _Numbered(NamedTuple):
    origin: object  # where its first optimizer was built, and from which models
    description: object
    series: Series


class _Unwritten(NamedTuple):
    series: Series
    sample: Sample
    cost: float
    is_of_this_step: bool


class Sampler:
    def __init__(self, optimizer: Any, stack: int, homes: dict[int, parameters.Home]) -> None:
        self.optimizer = weakref.ref(optimizer, functools.partial(_forget, id(optimizer)))
        self.has_stepped = False
        self.series: Series | None = None
        self.under_ddp = False
        self._stack = stack
        self._homes = homes
        self._trainable: set[int] = set()  # ids, of which some may not be watched
        # Of each watched parameter.
        self._ids: list[int] = []
        self._elements: list[int] = []
        self._flags = b""  # at the last sample
        self._reader: values.Reader

    def choose(self, optimizer: Any) -> None:
        held = parameters.held_by(optimizer)
        chosen = [
            one for one in held if one.requires_grad or one.grad is not None or id(one) in self._trainable
        ] or held
        self._trainable = set(map(id, chosen))
        chosen = chosen[:: len(chosen) // (MAX_PARAMETERS + 1) + 1]
        origin = (self._stack, list(self._homes.values()))
        earlier = [one for one in _numbered if self._stack and self._homes and one.origin == origin]
        if not chosen or (len(_numbered) >= MAX_OPTIMIZERS and not earlier):
            return
        tensors = parameters.local_tensors(chosen)
        device = tensors[0].device if tensors[0].is_cuda else torch.device("cpu")
        # Once training is under way, the rest of the model may well be another optimizer's.
        served = _held_by_any() if self.series is not None else set(map(id, held))
        described = parameters.describe(optimizer, chosen, self._homes, served)
        self.under_ddp = any(fields.get("declared_by") == "ddp" for fields in described)
        for tensor, fields in zip(tensors, described, strict=True):
            fields |= {"elements": tensor.numel(), "stack": self._stack}
        unreadable = [not values.is_readable(tensor, device) for tensor in tensors]
        order = sorted(range(len(chosen)), key=unreadable.__getitem__)
        self._ids = [id(chosen[place]) for place in order]
        self._elements = [tensors[place].numel() for place in order]
        self._flags = bytes(len(chosen))
        self._reader = values.Reader(self._elements[: unreadable.count(False)], device)

        if former := next((one for one in earlier if one.description == (described, unreadable)), None):
            self._take_over(former.series)
        elif len(_numbered) < MAX_OPTIMIZERS:
            number: parameters.Fields = {"optimizer": len(_numbered) + 1}
            entries = [ring.add_entry(Entry.PARAMETER, one | number, dispensable=True) for one in described]
            self.series = Series([entries[place] for place in order], unreadable.count(False))
            _numbered.append(_Numbered(origin, (described, unreadable), self.series))

    def start_again(self, optimizer: Any) -> None:
        if len(_numbered) < MAX_OPTIMIZERS:
            unwritten.pop(id(optimizer), None)
            self.choose(optimizer)

    def _take_over(self, series: Series) -> None:
        """An optimizer that is built again, as at each epoch, carries on where the last one stopped."""
        for sampler in list(_samplers.values()):
            if sampler.series is series:
                sampler.series = None
        self.series = series

    def _has_grown(self, held: dict[int, torch.Tensor]) -> bool:
        """With layers that were unfrozen or added, it starts a new series, as another optimizer would."""
        if len(held) == len(self._trainable) or len(_numbered) >= MAX_OPTIMIZERS:
            return False
        return any(held[key].requires_grad for key in held.keys() - self._trainable)

    def sample(self, optimizer: Any, series: Series) -> None:
        """It takes none if the optimizer holds other tensors than it did, as DeepSpeed's does by turns."""
        started, update = time.perf_counter(), series.advance()
        held = {id(parameter): parameter for parameter in parameters.held_by(optimizer)}
        watched = [held[key] for key in self._ids if key in held]
        if len(watched) == len(self._ids) and is_sampled_by_all(update) and self._has_grown(held):
            self.start_again(optimizer)
            return
        tensors = parameters.local_tensors(watched)
        if id(optimizer) in unwritten or [tensor.numel() for tensor in tensors] != self._elements:
            return
        if (rows := self._reader.read(tensors[: series.readable])) is None:
            return
        flags = bytes([0 if one.grad is None else SampleFlag.HAS_GRADIENT for one in watched])
        sample = Sample(update, ring.steps(), rows, flags)
        if all(flags) and rows.copied is None:
            self._flags = flags
            series.write(sample, started)
        else:
            unwritten[id(optimizer)] = _Unwritten(series, sample, time.perf_counter() - started, True)

    def finish_sample(self, optimizer: Any) -> None:
        started = time.perf_counter()
        series, sample, cost, is_of_this_step = unwritten.pop(id(optimizer))
        if is_of_this_step:
            self._flags = sample.flags if all(sample.flags) else self._flags_after_step(optimizer, sample)
            sample = sample._replace(flags=self._flags)
        if sample.rows.copied is None or sample.rows.copied.query():
            series.write(sample, started - cost)
        else:
            unwritten[id(optimizer)] = _Unwritten(series, sample, cost, False)

    def _flags_after_step(self, optimizer: Any, sample: Sample) -> bytes:
        # With a closure, the gradients come during the step.
        came = {id(held) for held in parameters.held_by(optimizer) if held.grad is not None}
        lacking = {key for key, had in zip(self._ids, sample.flags, strict=True) if not had} - came
        # An unused head never had a gradient, and so costs no search of the model.
        suspects = {
            key: self._homes[key]
            for key, flags in zip(self._ids, self._flags, strict=True)
            if flags and key in lacking and key in self._homes
        }
        orphans = parameters.superseded(suspects, _held_by_any()) if suspects else set()
        return bytes(
            SampleFlag.ORPHAN if key in orphans else 0 if key in lacking else SampleFlag.HAS_GRADIENT
            for key in self._ids
        )


_numbered: list[_Numbered] = []
# By the optimizer's id.
_samplers: dict[int, Sampler] = {}
unwritten: dict[int, _Unwritten] = {}  # samples that wait for the step's end, or for a copy from the GPU


def _held_by_any() -> set[int]:
    optimizers = [sampler.optimizer() for sampler in list(_samplers.values())]
    return {id(held) for one in optimizers if one is not None for held in parameters.held_by(one)}


def _forget(key: int, _: object) -> None:
    _samplers.pop(key, None)
    unwritten.pop(key, None)


def note_new_optimizer(optimizer: Any) -> None:
    """Names are taken now, because a wrapper may yet swap the model's parameters for others."""
    if len(_samplers) < MAX_OPTIMIZERS:
        homes = parameters.find_homes(parameters.held_by(optimizer))
        _samplers[id(optimizer)] = Sampler(optimizer, intern_stack(sys._getframe(1)), homes)


def note_new_copies(reduced: set[int]) -> None:
    """DDP has been built. An optimizer that has stepped before may have done so on this rank alone."""
    for sampler in list(_samplers.values()):
        optimizer = sampler.optimizer()
        if optimizer is None or sampler.series is None or sampler.under_ddp:
            continue
        if not reduced.isdisjoint(map(id, parameters.held_by(optimizer))):
            sampler.start_again(optimizer)


def sampler_of(optimizer: Any) -> Sampler:
    """For an optimizer that is about to step."""
    if (sampler := _samplers.get(id(optimizer))) is None:
        sampler = _samplers[id(optimizer)] = Sampler(optimizer, 0, {})
    if not sampler.has_stepped:
        sampler.has_stepped = True
        sampler.choose(optimizer)
    return sampler


def after_step(optimizer: Any) -> None:
    if id(optimizer) in unwritten:
        _samplers[id(optimizer)].finish_sample(optimizer)
