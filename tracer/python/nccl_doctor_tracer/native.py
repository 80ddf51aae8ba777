"""Finds and loads the native kernel that was compiled for this PyTorch and this Python."""

import ctypes
import hashlib
import importlib.util
import os
import sys
from pathlib import Path

from . import cache
from .harmless import harmless

LIBRARY = Path(os.environ["NCCL_DOCTOR_LIBRARY"])
SOURCES = LIBRARY.parent / "src"


def torch_folder() -> Path | None:
    spec = importlib.util.find_spec("torch")
    return Path(spec.origin).parent if spec is not None and spec.origin else None


def kernel_path(torch: Path) -> Path:
    """Named by all that the binary depends on, so that one built for another PyTorch is never loaded."""
    digest = hashlib.sha256(f"{sys.version} {sys.abiflags} {os.uname().machine}".encode())
    digest.update((torch / "version.py").read_bytes())
    for library in sorted(torch.glob("lib/libtorch_cpu.so")):
        digest.update(str(library.stat().st_size).encode())
    for source in sorted(path for path in SOURCES.rglob("*") if path.is_file()):
        digest.update(source.read_bytes())
    return cache.folder() / f"kernel-{digest.hexdigest()[:24]}.so"


def load(kernel: Path) -> bool:
    from . import handled, ring

    with_gil = ctypes.PyDLL(str(kernel))
    with_gil.nccl_doctor_add_builtins(ctypes.py_object(ring))
    with_gil.nccl_doctor_on_exception(ctypes.py_object(handled.note_exception_in_hand))
    with_gil.nccl_doctor_watch_argument.argtypes = (ctypes.py_object, ctypes.c_int)
    register = ctypes.CDLL(str(kernel)).nccl_doctor_register_kernels
    register.restype = ctypes.c_bool
    if not register():
        return False
    ring.watch_argument = with_gil.nccl_doctor_watch_argument
    return True


@harmless
def register_kernels() -> bool:
    """If there is no kernel yet, asks the monitor to compile one for the next run."""
    kernel = kernel_path(Path(sys.modules["torch"].__path__[0]))
    if os.path.exists(kernel) and not cache.open_to_others(kernel):
        return load(kernel)
    request = Path(os.environ["NCCL_DOCTOR_RINGS"], "python")
    try:
        request.symlink_to(sys.executable)
    except OSError:
        pass  # another rank has asked, or there is no room
    return False
