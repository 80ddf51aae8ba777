"""Reads from init_process_group's arguments which job a process is joining, and as which rank."""

import os
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlparse


class Rendezvous(NamedTuple):
    rank: int  # negative if only the back end knows, as with MPI
    size: int
    port: str  # or a file. Not the host: rank 0 may know it by another name
    address: str


def rendezvous_of(arguments: dict[str, Any]) -> Rendezvous:
    url = urlparse(arguments.get("init_method") or "env://")
    query = dict(parse_qsl(url.query))

    def number(name: str) -> int:
        given = arguments.get(name, -1)
        return int(given if given != -1 else query.get(name, os.environ.get(name.upper(), -1)))

    port, address = os.environ.get("MASTER_PORT", ""), os.environ.get("MASTER_ADDR", "")
    store: Any = arguments.get("store")
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    if hasattr(store, "port"):
        port, address = str(store.port), store.host
    elif hasattr(store, "path"):
        port, address = store.path, ""
    elif url.scheme != "env":
        port, address = str(url.port or url.path), url.hostname or ""
    return Rendezvous(number("rank"), number("world_size"), port, address)
