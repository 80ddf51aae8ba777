"""Records exceptions that do not end the rank, and may yet be why it blocks.

A collective in an `except` or `finally` block keeps the exception from ever being printed.
"""

import sys
import threading

from .harmless import harmless
from .remarks import remark

MAX_REMARKS = 64

_remarks_left = MAX_REMARKS


def _remark_on(topic: str, error: BaseException) -> None:
    global _remarks_left
    if _remarks_left > 0:
        _remarks_left -= 1
        line = str(error).partition("\n")[0].replace("\0", " ")
        remark(topic, type(error).__name__ + (f": {line}" if line else ""), error.__traceback__)


@harmless
def note_exception_in_hand() -> None:
    """For a thread that has just issued an operation from a new place."""
    error = sys.exc_info()[1]
    if error is not None and not isinstance(error, StopIteration):  # which only ends a loop
        _remark_on("handling", error)


@harmless
def _note_dead_thread(error: BaseException | None) -> None:
    if isinstance(error, Exception):
        _remark_on("thread_died", error)


def record_dead_threads() -> None:
    previous = threading.excepthook

    def excepthook(arguments: threading.ExceptHookArgs) -> None:
        _note_dead_thread(arguments.exc_value)
        previous(arguments)

    threading.excepthook = excepthook
