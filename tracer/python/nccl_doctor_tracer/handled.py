"""Records exceptions that do not end the rank, and may yet be why it blocks.

A collective in an `except` or `finally` block keeps the exception from ever being printed.
"""

import sys
import threading
from types import TracebackType

from . import ring
from .harmless import harmless
from .remarks import remark
from .stacks import intern_traceback

MAX_EXCEPTIONS = 64
REMARKS_ON_EACH = 3
ENDS_OF_LOOPS = (StopIteration, GeneratorExit)

# The step of each remark, by the exception's id and the way that it had come.
_remarked: dict[tuple[int, int], list[int]] = {}


def _text_of(error: BaseException) -> str:
    """str(error) may run the job's own code, which may want a lock that this thread holds."""
    arguments = vars(BaseException)["args"].__get__(error)
    plain = ", ".join(str(one) for one in arguments if type(one) in (str, int, float))
    line = plain.partition("\n")[0].replace("\0", " ")
    return type(error).__name__ + (f": {line}" if line else "")


def _remark_on(topic: str, error: BaseException, traceback: TracebackType | None) -> None:
    """Only at the start of a handler, as a whole training may run in a harmless one."""
    if len(_remarked) >= MAX_EXCEPTIONS:
        return
    steps = _remarked.setdefault((id(error), intern_traceback(traceback)), [])
    if len(steps) < REMARKS_ON_EACH and all(step == ring.steps() for step in steps):
        steps.append(ring.steps())
        remark(topic, _text_of(error), traceback)


@harmless
def note_exception_in_hand() -> None:
    """For a thread that has just issued an operation from a new place."""
    _, error, traceback = sys.exc_info()
    if error is not None and not issubclass(type(error), ENDS_OF_LOOPS):
        _remark_on("handling", error, traceback)


@harmless
def _note_dead_thread(arguments: threading.ExceptHookArgs) -> None:
    if arguments.exc_value is not None and issubclass(arguments.exc_type, Exception):
        _remark_on("thread_died", arguments.exc_value, arguments.exc_traceback)


def record_dead_threads() -> None:
    previous = threading.excepthook

    def excepthook(arguments: threading.ExceptHookArgs) -> None:
        _note_dead_thread(arguments)
        previous(arguments)

    threading.excepthook = excepthook
