"""Samples every thread's stack for a moment, to find the calls that it does not return from.

A helper that a loop calls again and again looks the same in every sample. To tell it from a call that
lasts, the first sample marks each frame. Keeping the frames instead would keep their tensors alive.
"""

import _thread
import gc
import os
import sys
import time
from collections.abc import Callable, Iterator
from types import FrameType

SAMPLES = 8
PAUSE_MS = 40
MAX_SECONDS = 0.6
MAX_FRAMES = 1000
RESUMABLE = 0x20 | 0x80 | 0x200  # a generator or coroutine, which may be off the stack when marks are cleared

Place = tuple[str, int, str]


def _stacks() -> Iterator[tuple[int, list[FrameType]]]:
    """Outermost frame first."""
    # In Python 3.11, a collection that starts inside _current_frames() can deadlock the interpreter.
    collecting = gc.isenabled()
    gc.disable()
    try:
        innermost = sys._current_frames()
    finally:
        if collecting:
            gc.enable()
    del innermost[_thread.get_ident()]
    for ident in list(innermost):
        frames: list[FrameType] = []
        frame: FrameType | None = innermost.pop(ident)
        while frame is not None and len(frames) < MAX_FRAMES:
            frames.append(frame)
            frame = frame.f_back
        yield ident, frames[::-1]


def _can_mark(frame: FrameType) -> bool:
    """The mark is f_trace_lines, which means nothing in a frame that no debugger is tracing."""
    return frame.f_trace is None and not frame.f_code.co_flags & RESUMABLE


class _Thread:
    def __init__(self, frames: list[FrameType]) -> None:
        self.samples: list[tuple[Place, ...]] = []
        self.codes = [frame.f_code for frame in frames]
        self.marked = [_can_mark(frame) and frame.f_trace_lines for frame in frames]
        self.lasting = len(frames)
        self.set_marks(frames, True)

    def set_marks(self, frames: list[FrameType], on: bool) -> None:
        for frame, marked in zip(frames[: self.lasting], self.marked, strict=False):
            if marked:
                frame.f_trace_lines = not on

    def add(self, frames: list[FrameType]) -> None:
        self.lasting = min(self.lasting, len(frames))
        for depth, frame in enumerate(frames[: self.lasting]):
            if frame.f_code is not self.codes[depth] or (self.marked[depth] and frame.f_trace_lines):
                self.lasting = depth
                break
        self.samples.append(tuple((f.f_code.co_filename, f.f_lineno or 0, f.f_code.co_name) for f in frames))


def _sample(threads: dict[int, _Thread], first: bool, last: bool) -> None:
    for ident, frames in _stacks():
        if first:
            threads[ident] = _Thread(frames)
        if ident in threads:
            threads[ident].add(frames)
            if last:
                threads[ident].set_marks(frames, False)


def _line(*fields: object) -> str:
    return "\t".join(str(field).replace("\t", " ").replace("\n", " ") for field in fields) + "\n"


def describe_threads(pause: Callable[[int], object]) -> str:
    threads: dict[int, _Thread] = {}
    deadline = time.monotonic() + MAX_SECONDS
    for index in range(SAMPLES):
        last = index == SAMPLES - 1 or time.monotonic() > deadline
        _sample(threads, index == 0, last)
        if last:
            break
        pause(PAUSE_MS)

    known = getattr(sys.modules.get("threading"), "_active", {})
    main = getattr(sys.modules.get("threading"), "_main_thread", None)
    lines = []
    for ident, thread in threads.items():
        named = known.get(ident)
        # A forked child's main thread may still bear its parent's id.
        is_main = named is main if main is not None else len(threads) == 1
        thread_id = os.getpid() if is_main else getattr(named, "native_id", None) or 0
        moved = len(set(thread.samples)) > 1
        lines.append(_line("thread", thread_id, thread.lasting, int(moved), getattr(named, "name", "")))
        _, _, typical = max((thread.samples.count(sample), len(sample), sample) for sample in thread.samples)
        lines += [_line("frame", line, function, file) for file, line, function in reversed(typical)]
    return "".join(lines)
