"""Interns Python stacks in the ring's catalog, as the native tracer's python_job.cpp does."""

import sys
from types import CodeType, FrameType, TracebackType

from . import ring
from .vocabulary import Entry

MAX_FRAMES = 128


def _intern(places: list[tuple[CodeType, int]]) -> int:
    keys = [hash((code.co_filename, code.co_name, line)) for code, line in places]
    key = hash(tuple(keys))
    if known := ring.lookup(key):
        return int(known)
    ids = []
    for frame_key, (code, line) in zip(keys, places, strict=True):
        fields = {"line": line, "function": code.co_name, "file": code.co_filename}
        ids.append(
            ring.lookup(frame_key) or ring.add_entry(Entry.FRAME, fields, dispensable=True, key=frame_key)
        )
    if not ids or not all(ids):
        return 0
    return ring.add_entry(Entry.STACK, {"frames": " ".join(map(str, ids))}, dispensable=True, key=key)


def intern_stack(frame: FrameType | None) -> int:
    places: list[tuple[CodeType, int]] = []
    while frame is not None and len(places) < MAX_FRAMES:
        places.append((frame.f_code, frame.f_lineno))
        frame = frame.f_back
    return _intern(places)


def own_stack() -> int:
    return ring.own_stack() if ring.own_stack else intern_stack(sys._getframe(1))


def intern_traceback(traceback: TracebackType | None) -> int:
    places: list[tuple[CodeType, int]] = []
    while traceback is not None:
        places.append((traceback.tb_frame.f_code, traceback.tb_lineno))
        traceback = traceback.tb_next
    return _intern(places[::-1][:MAX_FRAMES])
