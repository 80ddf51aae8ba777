"""When a set of parameters is sampled, and the writing of its samples.

Ranks must sample at the same steps without a word between them. So the spacing is always a power of two:
it grows with the step number, until sampling fits the rank's own budget.
"""

import time
from array import array
from typing import NamedTuple

from . import ring
from .values import Values

SHARE_OF_TIME = 0.0002
SHORTEST_PERIOD = 16


class Sample(NamedTuple):
    update: int
    step: int
    rows: Values
    flags: bytes  # a SampleFlag for each parameter


def _spacing_after(update: int) -> int:
    """Four samples in each doubling of the step number, and from step 32 two."""
    return max((1 << update.bit_length()) // (8 if update < 32 else 4), 1)


def is_sampled_by_all(update: int) -> bool:
    """Whatever a rank's budget."""
    return update % _spacing_after(update) == 0


class Series:
    """It can outlive its optimizer. The first `readable` of its `entries` have their values read."""

    def __init__(self, entries: list[int], readable: int) -> None:
        self.steps_to_skip = 0  # which the optimizer's hook counts down
        self.readable = readable
        self._entries = array("I", entries)
        self._first_values: Values | None = None
        self._due = 1  # the optimizer's step that is sampled next
        self._period = 1 << 30  # the widest spacing, which has no limit until a sample has been timed
        self._began = time.perf_counter()

    def advance(self) -> int:
        """Returns the number of the step that is due, and schedules the next."""
        update = self._due
        spacing = min(_spacing_after(update), self._period)
        self._due = (update // spacing + 1) * spacing
        self.steps_to_skip = self._due - update - 1
        return update

    def write(self, sample: Sample, started: float) -> None:
        """All the time since `started` is put down to the sample."""
        first = self._first_values = self._first_values or sample.rows
        ring.sample(
            sample.update,
            sample.step,
            len(self._entries),
            self._entries.buffer_info()[0],
            sample.flags,
            self.readable,
            sample.rows.address,
            first.address,
        )
        now = time.perf_counter()
        steps_to_pay = (now - started) * sample.update / ((now - self._began) * SHARE_OF_TIME)
        self._period = max(1 << int(steps_to_pay).bit_length(), SHORTEST_PERIOD)
