"""Keeps the tracer's own failures out of the job."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_failed: set[Callable[..., object]] = set()


def say(message: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"nccl-doctor: {message}\n".encode(errors="replace"))


def _is_from_a_signal(error: Exception) -> bool:
    """The job's signal handlers run wherever it happens to be, and what they raise is meant for it."""
    import signal
    import traceback

    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def excuse(function: Callable[..., object], error: Exception) -> None:
    """Says once that `function` failed. Hooks that run at every step catch for themselves, and call this."""
    if _is_from_a_signal(error):
        raise error
    if function not in _failed:
        _failed.add(function)
        say(f"the tracer failed in {function.__name__} and the job runs on: {error!r}")


def harmless(function: Callable[Parameters, Result]) -> Callable[Parameters, Result | None]:
    """If `function` raises, says so once and returns None."""

    @functools.wraps(function)
    def guarded(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            excuse(function, error)
            return None

    return guarded
