"""tracer/interface.hpp, through ctypes. The native kernel swaps some functions for its own builtins."""

import ctypes
import functools
import os
from collections.abc import Callable
from ctypes import (
    POINTER,
    c_bool,
    c_char_p,
    c_int32,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any

from .vocabulary import Entry


class Call(ctypes.Structure):
    _fields_ = (
        ("count", c_uint64),
        ("shape", POINTER(c_int64)),
        ("send_sizes", POINTER(c_int64)),
        ("recv_sizes", POINTER(c_int64)),
        ("dimensions", c_uint32),
        ("members", c_uint32),
        ("group", c_uint32),
        ("stack", c_uint32),
        ("peer", c_int32),
        ("tag", c_int32),
        ("kind", c_uint8),
        ("dtype", c_uint8),
        ("item_size", c_uint8),
        ("reduction", c_uint8),
        ("flags", c_uint8),
        ("label", c_uint16),
    )


# PyDLL keeps the GIL: these calls take nanoseconds, and getting it back can take milliseconds.
_library = ctypes.PyDLL(os.environ["NCCL_DOCTOR_LIBRARY"])


def _function(name: str, result: Any, *arguments: Any) -> Any:
    function = _library[f"nccl_doctor_{name}"]
    function.restype, function.argtypes = result, arguments
    return function


_open = _function("open", c_bool)
is_open = _function("is_open", c_bool)
lookup = _function("lookup", c_uint32, c_uint64)
bind_group = _function("bind_group", None, c_uint64, c_bool, c_uint32, c_uint8)
find_group = _function("find_group", c_uint64, c_uint64, c_bool)
name_object = _function("name_object", None, c_uint64, c_char_p)
issue = _function("issue", c_uint64, POINTER(Call))
update_open = _function("update_open", None, c_uint64, c_uint8, c_uint8)
begin_wait = _function("begin_wait", None, c_uint64, c_bool)
end_wait = _function("end_wait", None, c_uint64, c_uint8)
finish = _function("finish", None, c_uint64, c_uint8)
withdraw = _function("withdraw", None, c_uint64, POINTER(Call))
close = _function("close", None, c_uint64)
count_received = _function("count_received", None, c_uint32, c_int32, c_int32)
label_operations = _function("label_operations", None, c_uint32)
mark_phase = _function("mark_phase", None, c_uint32, c_uint8, c_uint32, c_uint64)
read_values = _function("read_values", None, c_size_t, c_void_p, c_void_p, c_void_p)
sample = _function(
    "sample", None, c_uint32, c_uint32, c_size_t, c_void_p, c_char_p, c_size_t, c_void_p, c_void_p
)
steps = _function("steps", c_uint64)
set_flags = _function("set_flags", None, c_uint64)
count_step = _function("count_step", None)
record_exit = _function("record_exit", None, c_int32)
_add_entry = _function("add_entry", c_uint32, c_uint8, c_char_p, c_size_t, c_bool, c_uint64)
# These are the native kernel's, if it is loaded.
own_stack: Callable[[], int] | None = None  # interns the caller's stack
watch_argument: Callable[[object, int], object] | None = None


def add_entry(kind: int, fields: dict[str, object], *, dispensable: bool = False, key: int = 0) -> int:
    text = "".join([f"{name}={value}\0" for name, value in fields.items()]).encode(errors="replace")
    return int(_add_entry(kind, text, len(text), dispensable, key))


@functools.cache
def label(phase: str, module: str) -> int:
    if not phase and not module:
        return 0
    return add_entry(Entry.LABEL, {"phase": phase or "other", "module": module}, dispensable=True)


def open_ring() -> bool:
    opened = bool(_open())
    label.cache_clear()
    return opened
