"""Runs clang-tidy on what CMake has built, except for files that passed and have not changed since.

A file counts as changed if it, a header that it reads, its flags, the checks or clang-tidy itself has.
The arguments are the clang-tidy command.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

BUILD = Path("build")
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nccl-doctor-tidy"


@cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@cache
def version_of(program: str) -> str:
    return subprocess.check_output([program, "--version"], text=True).splitlines()[0]


def inputs(command: str) -> list[Path]:
    """The source and the headers that Ninja saw this compiler command read."""
    words = shlex.split(command)
    target = words[words.index("-o") + 1]
    listing = subprocess.check_output(["ninja", "-C", BUILD, "-t", "deps", target], text=True)
    heading, *paths = listing.strip().splitlines()
    if not heading.endswith("(VALID)"):
        sys.exit(f"{target} is not built. Run scripts/test first.")
    return [BUILD / path.strip() for path in paths]


def check(tidy: list[str], source: str, commands: list[str]) -> bool:
    settings = subprocess.check_output([*tidy, "-p", BUILD, "--dump-config", source], text=True)
    contents = [digest(path) for command in commands for path in inputs(command)]
    # Another checkout of the same files need not be checked again.
    key = json.dumps([tidy, version_of(tidy[0]), settings, commands, contents]).replace(f"{Path.cwd()}", ".")
    stamp = PASSED / hashlib.sha256(key.encode()).hexdigest()
    if not stamp.exists():
        if subprocess.call([*tidy, "-p", BUILD, source]) != 0:
            return False
        stamp.touch()
    return True


def main() -> int:
    commands: dict[str, list[str]] = defaultdict(list)
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        if not entry["file"].endswith(".cu"):  # clang cannot read nvcc's flags, or this toolkit's headers
            commands[entry["file"]].append(entry["command"])
    # Files that are compiled as one are in the build folder. They take longest, so they go first.
    sources = sorted(commands, key=lambda source: not Path(source).is_relative_to(BUILD.resolve()))
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(partial(check, sys.argv[1:]), sources, map(commands.get, sources)))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
