"""Records an exit that skips the C library's handlers, as a forked `multiprocessing` child's does."""

import os
from typing import NoReturn

from . import ring
from .harmless import harmless

_exit_at_once = os._exit


def _exit(status: int) -> NoReturn:
    harmless(ring.record_exit)(status)
    _exit_at_once(status)


def record_immediate_exits() -> None:
    _exit.__module__ = "os"  # so that it is pickled as os._exit
    os._exit = _exit
