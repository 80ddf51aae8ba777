"""Which rank of which job this process is.

A launcher's variables are only a claim: a launcher can have them too. Calling init_process_group
confirms it. The claim is what lets us name a rank that never gets that far.
"""

import os
import sys

from . import failures, responder, ring
from .vocabulary import Entry

CLAIM = "NCCL_DOCTOR_CLAIMED"
LOOPBACK = ("127.", "localhost", "::1")

_joined: tuple[int, int, int] | None = None  # pid, rank, size


def _announce(rank: object, size: object, **confirmed: object) -> None:
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    fields = {
        "rank": rank,
        "size": size,
        "launch": os.environ.get("MASTER_PORT", ""),
        "attempt": attempt,
        "will_restart": int(os.environ.get("TORCHELASTIC_MAX_RESTARTS", attempt) != attempt),
        "host": os.uname().nodename,
    }
    ring.add_entry(Entry.IDENTITY, fields | confirmed)
    failures.record_uncaught_exceptions()
    responder.start()


def _claim() -> str:
    return "/".join(os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_PORT"))


def claim_launchers_rank() -> None:
    # What a rank starts, such as a DataLoader worker, inherits its variables and is not a rank.
    if os.environ.get(CLAIM) != _claim() and ring.open_ring():
        os.environ[CLAIM] = _claim()
        _announce(os.environ["RANK"], os.environ["WORLD_SIZE"])


def take_ring(rank: int, size: int) -> bool:
    """Makes sure of a ring for this rank. Returns whether its groups start afresh."""
    global _joined
    before, _joined = _joined, (os.getpid(), rank, size)
    if before == _joined:
        return False
    if before is not None or not ring.is_open():
        ring.open_ring()
        os.environ[CLAIM] = _claim()  # the variables may have been set after the process started
    return True


def confirm(rank: int, size: int, port: str, address: str, tracer: str) -> None:
    one_host = os.environ.get("LOCAL_WORLD_SIZE") == str(size) or address.startswith(LOOPBACK)
    torch_folder = sys.modules["torch"].__path__[0]
    _announce(rank, size, rendezvous=port, one_host=int(one_host), tracer=tracer, torch=torch_folder)
