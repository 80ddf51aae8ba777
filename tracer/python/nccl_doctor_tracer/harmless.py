"""Keeps the tracer's own failures out of the job."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def say(message: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"nccl-doctor: {message}\n".encode(errors="replace"))


def harmless(function: Callable[Parameters, Result]) -> Callable[Parameters, Result | None]:
    """If `function` raises, says so once and returns None."""
    failed = False

    @functools.wraps(function)
    def guarded(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result | None:
        nonlocal failed
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if not failed:
                say(f"the tracer failed in {function.__name__} and the job runs on: {error!r}")
            failed = True
            return None

    return guarded
