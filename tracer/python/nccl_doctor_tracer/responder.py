"""A parked thread that gives the monitor this process's Python stacks. See tracer/stacks/protocol.hpp.

It holds no descriptor, takes none of the job's signals, and is unknown to `threading`. Once started it
imports nothing, as the stuck thread may hold an import's lock.
"""

import _thread
import contextlib
import ctypes
import faulthandler
import os
import signal
import sys

from . import thread_stacks
from .harmless import harmless

_FOLDER = os.environ["NCCL_DOCTOR_RINGS"]

_library: ctypes.CDLL | None = None
_started_in = 0


def _serve(library: ctypes.CDLL) -> None:
    stem = os.fsencode(f"{_FOLDER}/{os.getpid()}")
    library.nccl_doctor_become_responder(stem + b".frozen", stem + b".frozen-draft")
    while True:
        library.nccl_doctor_await_request()
        with contextlib.suppress(Exception):
            text = thread_stacks.describe_threads(library.nccl_doctor_pause).encode(errors="replace")
            library.nccl_doctor_publish(stem + b".stacks-draft", stem + b".stacks", text)


def _follow_fork() -> None:
    caller = sys._getframe().f_back
    if caller is not None and "/multiprocessing/" in caller.f_code.co_filename:
        start()


def _load() -> ctypes.CDLL:
    global _library
    if _library is None:
        folder = os.path.dirname(os.environ["NCCL_DOCTOR_LIBRARY"])
        _library = ctypes.CDLL(f"{folder}/libnccl-doctor-stacks.so")
        spare = signal.SIGRTMAX - 3
        _library.nccl_doctor_is_spare.restype = ctypes.c_bool
        if _library.nccl_doctor_is_spare(spare):
            faulthandler.register(spare, file=2, all_threads=True)
            _library.nccl_doctor_take_dumper(spare)
        os.register_at_fork(after_in_child=_follow_fork)
    return _library


@harmless
def start() -> None:
    global _started_in
    if _started_in == os.getpid():
        return
    _started_in = os.getpid()
    library = _load()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        _thread.start_new_thread(_serve, (library,))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@harmless
def start_in_forks() -> None:
    """For multiprocessing's fork server, which must itself keep to one thread."""
    _load()
