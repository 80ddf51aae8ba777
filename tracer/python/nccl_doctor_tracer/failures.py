"""Records the exception that ends a rank."""

import atexit
import functools
import sys
import time
from collections.abc import Callable
from types import ModuleType, TracebackType
from typing import Any

from .harmless import harmless

MAX_MESSAGE = 2000

_hooked = False
_recorded = False


@harmless
def _record(error: BaseException | None) -> None:
    global _recorded
    if error is None or _recorded or isinstance(error, SystemExit):
        return
    from . import ring, stacks
    from .vocabulary import Entry

    _recorded = True
    fields = {
        "time": time.monotonic_ns(),
        "type": type(error).__name__,
        "stack": stacks.intern_traceback(error.__traceback__),
        "message": str(error)[:MAX_MESSAGE].replace("\0", " "),
    }
    ring.add_entry(Entry.EXCEPTION, fields)


def _record_last_printed() -> None:
    # pytest and debuggers also leave a last_value, but then it has not come through the main module.
    traceback = getattr(sys, "last_traceback", None)
    if traceback is not None and traceback.tb_frame.f_back is None and not hasattr(sys, "ps1"):
        _record(sys.last_value)


def record_uncaught_exceptions() -> None:
    global _hooked
    if _hooked:
        return
    _hooked = True
    previous = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        _record(error)
        previous(kind, error, traceback)

    # The hook is prompt, which matters when a thread keeps the process from exiting. But a job may
    # replace it with its own.
    sys.excepthook = excepthook
    atexit.register(_record_last_printed)


def patch(spawn: ModuleType) -> None:
    """mp.spawn catches its rank's exception and hands it to the parent."""
    wrap = spawn._wrap

    @functools.wraps(wrap)
    def recording_wrap(function: Callable[..., Any], *rest: Any) -> Any:
        def run(*args: Any) -> Any:
            try:
                return function(*args)
            except BaseException as error:
                _record(error)
                raise

        return wrap(run, *rest)

    spawn._wrap = recording_wrap  # type: ignore[attr-defined]
