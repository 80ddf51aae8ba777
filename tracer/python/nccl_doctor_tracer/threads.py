"""Notes that the user's code has started a thread, which may yet issue what a peer is waiting for."""

import functools
import os
import sys
import threading
from types import FrameType

from . import ring
from .vocabulary import USER_THREADS

STANDARD_LIBRARY = os.path.dirname(threading.__file__)


def _is_users(frame: FrameType | None) -> bool:
    while frame is not None:
        file = frame.f_code.co_filename
        if "-packages/" in file:
            return False
        if not file.startswith(STANDARD_LIBRARY):
            return True
        frame = frame.f_back
    return False


def watch_threads() -> None:
    start = threading.Thread.start

    @functools.wraps(start)
    def watched_start(self: threading.Thread) -> None:
        if _is_users(sys._getframe(1)):
            ring.set_flags(USER_THREADS)
        start(self)

    threading.Thread.start = watched_start  # type: ignore[method-assign]
