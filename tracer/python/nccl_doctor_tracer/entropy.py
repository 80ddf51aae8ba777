"""Where a process's randomness comes from, and the ledger in which its seeds are written down.

A Python that is started by exec draws one secret from the operating system, and writes it down. Every seed
that it would have drawn after that is a hash of the secret, and so is the secret of each process that it
forks or spawns. The seeds are as random as before, no two are alike, and one line brings them all back.

monitor/launch/seeds.hpp has the other side of the ledger.
"""

import _thread
import contextlib
import functools
import itertools
import os
import sys
from collections.abc import Iterator

from .harmless import harmless

FOLDER = os.environ["NCCL_DOCTOR_RINGS"]
RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK", "SLURM_PROCID")
RANK_FLAGS = ("--rank", "--local_rank", "--local-rank")
ROLE = "NCCL_DOCTOR_ROLE"
MAX_NAMESAKES = 256
MAX_GIVEN = 16  # for each generator of a process
MAX_LEDGER_BYTES = 1 << 20

Number = int | float


def _hash(*parts: object) -> int:
    from hashlib import blake2b

    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=16).digest(), "little")


@functools.cache
def _recorded() -> dict[tuple[str, ...], str]:
    try:
        with open(f"{FOLDER}/recorded-seeds", encoding="ascii") as lines:
            return {tuple(fields[:4]): fields[4] for fields in (line.split("\t") for line in lines)}
    except OSError:
        return {}


def write_down(*fields: object) -> None:
    with contextlib.suppress(OSError), open(f"{FOLDER}/seeds", "ab", buffering=0) as ledger:
        if ledger.tell() < MAX_LEDGER_BYTES:
            ledger.write("\t".join(map(str, fields)).encode() + b"\n")


class Process:
    """One that has no name is not in the ledger, and cannot be replayed."""

    def __init__(self, name: str = "", secret: int | None = None) -> None:
        self.name = name
        self._secret = int.from_bytes(os.urandom(16), "little") if secret is None else secret
        self._counters: dict[object, Iterator[int]] = {}
        self.pid = os.getpid()

    def _count(self, what: object) -> int:
        return next(self._counters.setdefault(what, itertools.count()))

    def draw(self, *purpose: str) -> int:
        return _hash(self._secret, purpose, self._count(purpose))

    def child(self) -> tuple[str, int]:
        number = self._count("child")
        return self.name and f"{self.name}/{number}", _hash(self._secret, number)

    def draw_for(self, generator: str, bits: int) -> int:
        """For a global generator, whose seed is worth reading in a dump."""
        seed = self.draw(generator) % (1 << bits)
        if self.name and self._count((generator, "drawn")) == 0:
            write_down(self.name, "drawn", generator, 0, seed, "")
        return seed

    def give(self, generator: str, seed: Number) -> Number:
        """Returns the seed to use, which in a replay is the one that this call was given before."""
        call = self._count((generator, "given"))
        if call >= MAX_GIVEN or not self.name:
            return seed
        text = _recorded().get((self.name, "given", generator, str(call)), repr(seed))
        write_down(self.name, "given", generator, call, text, "" if text == repr(seed) else repr(seed))
        return int(text) if text.lstrip("-").isdigit() else float(text)


_role = ""
_process: Process | None = None
_unborn: dict[int, tuple[str, int]] = {}  # by the thread that is forking


def _own_role() -> str:
    words = [part for word in sys.orig_argv for part in word.split("=")]
    ranks = [os.environ.get(name, "") for name in RANK_VARIABLES]
    ranks += [value for flag, value in itertools.pairwise(words) if flag in RANK_FLAGS]
    return next((f"rank {rank}" for rank in ranks if rank.isascii() and rank.isdigit()), "main")


def _claim_name() -> str:
    """Processes with one role, as after a restart, are told apart by the order in which they come."""
    with contextlib.suppress(OSError):
        for number in range(1, MAX_NAMESAKES + 1):
            name = _role if number == 1 else f"{_role} #{number}"
            with contextlib.suppress(FileExistsError), open(f"{FOLDER}/names/{name}", "xb"):
                return name
    return ""


def _begin_line() -> Process:
    name = _role and _claim_name()
    if not name:
        return Process()
    if recorded := _recorded().get((name, "drawn", "process", "0")):
        secret = int(recorded)
    else:
        secret = _hash(name, os.environ.get("NCCL_DOCTOR_SEED") or os.urandom(16))
    write_down(name, "drawn", "process", 0, secret, "")
    return Process(name, secret)


def process() -> Process:
    global _process
    if _process is None:
        _process = _begin_line()
    elif _process.pid != os.getpid():  # forked behind Python's back
        _process = Process()
    return _process


def become(name: str, secret: int) -> None:
    global _process
    _process = Process(name, secret)


@harmless
def _before_fork() -> None:
    _unborn[_thread.get_ident()] = process().child()


@harmless
def _after_fork() -> None:
    become(*_unborn.pop(_thread.get_ident()))


def start() -> None:
    global _role
    if "--multiprocessing-fork" not in sys.orig_argv:  # that one is about to hear from its parent
        role = _own_role()
        _role = f"helper of {role}" if os.environ.get(ROLE) == role else role
        os.environ[ROLE] = role
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
