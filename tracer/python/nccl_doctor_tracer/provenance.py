"""Records what a rank is made of, so that a replay can say what has changed."""

import os
import sys
import zlib

from . import ring
from .harmless import harmless
from .vocabulary import Entry

PACKAGES = (
    "torch",
    "numpy",
    "transformers",
    "accelerate",
    "datasets",
    "deepspeed",
    "lightning",
    "peft",
    "trl",
)
MAX_FILES = 200
MAX_FILE_BYTES = 1 << 20


def _note(topic: str, name: str, value: object) -> None:
    ring.add_entry(Entry.REMARK, {"topic": topic, "text": f"{name}={value}"}, dispensable=True)


def _own_modules() -> list[str]:
    """The files of the modules that were imported from the working folder, or from beside the script."""
    folders = tuple(os.path.abspath(folder) + "/" for folder in (".", *sys.path[:1]))
    modules = [module for module in list(sys.modules.values()) if type(module) is type(sys)]
    files = {file for module in modules if isinstance(file := vars(module).get("__file__"), str)}
    libraries = ("-packages/", "/lib/python3", "/nccl-doctor/python/")
    own = [file for file in files if file.startswith(folders) and not any(part in file for part in libraries)]
    return sorted(file for file in own if file.endswith(".py") and os.access(file, os.R_OK))


@harmless
def record(rank: int) -> None:
    _note("version", "Python", sys.version.split()[0])
    for name in PACKAGES:
        if version := getattr(sys.modules.get(name), "__version__", None):
            _note("version", name, version)
    for file in _own_modules()[:MAX_FILES] if rank == 0 else ():
        with open(file, "rb") as source:
            _note("code", os.path.relpath(file), f"{zlib.crc32(source.read(MAX_FILE_BYTES)):08x}")
