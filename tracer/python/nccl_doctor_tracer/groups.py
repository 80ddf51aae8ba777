"""Records the creation and destruction of process groups, which never reach the dispatcher.

Ranks agree on a group by its world (how many times init_process_group was called before), its name,
its members and its occurrence, because a group that is destroyed and created again reuses its name.
"""

import contextlib
import functools
import inspect
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

from . import identity, provenance, ring
from .harmless import harmless
from .rendezvous import rendezvous_of
from .stacks import intern_stack
from .vocabulary import Backend, Entry, Kind, Outcome

BACKENDS = {"gloo": Backend.GLOO, "nccl": Backend.NCCL}

Arguments = dict[str, Any]
Fields = dict[str, object]

before_destroying: list[Callable[[], object]] = []


def as_runs(members: Sequence[int]) -> str:
    """`first:count:stride` runs, so that a world of any size takes a few bytes."""
    runs: list[list[int]] = []
    for member in members:
        if runs and runs[-1][1] == 1 and member > runs[-1][0]:
            runs[-1][1:] = 2, member - runs[-1][0]
        elif runs and member == runs[-1][0] + runs[-1][1] * runs[-1][2]:
            runs[-1][1] += 1
        else:
            runs.append([member, 1, 1])
    return " ".join(":".join(map(str, run)) for run in runs)


@contextlib.contextmanager
def _creating(group: int) -> Iterator[None]:
    ticket = ring.issue(ring.Call(kind=Kind.CREATE_GROUP, group=group, stack=intern_stack(sys._getframe(2))))
    ring.begin_wait(ticket, False)
    try:
        yield
    except BaseException:
        ring.end_wait(ticket, Outcome.FAILED)
        raise
    ring.end_wait(ticket, Outcome.COMPLETED)


class Groups:
    def __init__(self, c10d: ModuleType) -> None:
        self._c10d = c10d
        self._world = -1
        self._occurrences: Counter[tuple[str, str]] = Counter()
        self._fields: dict[int, Fields] = {}  # by entry, until the group is bound
        self._bound: dict[int, set[int]] = {}  # entries, by the ProcessGroup's address

    def _add(self, name: str, description: str | None, members: Sequence[int], is_member: bool = True) -> int:
        runs = as_runs(members)
        fields: Fields = {
            "world": self._world,
            "name": name,
            "members": runs,
            "occurrence": self._occurrences[name, runs],
            "description": description or "",
            "stack": intern_stack(sys._getframe(1)),
        }
        self._occurrences[name, runs] += 1
        entry = ring.add_entry(Entry.GROUP, fields, dispensable=not is_member)
        if is_member:
            self._fields[entry] = fields
        return entry

    @harmless
    def enter_world(self, arguments: Arguments) -> int | None:
        from .install import install_hooks

        rank, size, port, address = rendezvous_of(arguments)
        # The fake back end plays one rank of a job that does not exist.
        if min(rank, size) < 0 or str(arguments.get("backend")) == "fake":
            return None
        if identity.take_ring(rank, size):
            self._world = -1
            self._bound.clear()
        if not ring.is_open():
            return None
        identity.confirm(rank, size, port, address, install_hooks())
        self._world += 1
        if self._world == 0:
            provenance.record(rank)
        self._occurrences.clear()
        return self._add("world", None, range(size))

    @harmless
    def enter_group(self, arguments: Arguments) -> int | None:
        members = arguments["global_ranks_in_group"]
        if not members or not self._bound:
            return None
        is_member = self._c10d.get_rank() in members
        entry = self._add(arguments["group_name"], arguments.get("group_desc"), members, is_member)
        return entry if is_member else None

    @harmless
    def bind(self, group: Any, entry: int | None) -> None:
        if not entry or not isinstance(group, self._c10d.ProcessGroup):
            return
        fields = self._fields.pop(entry)
        backends = dict(pair.split(":") for pair in self._c10d.get_backend_config(group).split(","))
        host = backends.pop("cpu", None)
        device = next(iter(backends.values()), host)
        # Each back end of a group keeps its own order of operations.
        device_entry = (
            entry if host in (None, device) else ring.add_entry(Entry.GROUP, fields | {"lane": device})
        )
        ring.bind_group(group._id(), False, entry, BACKENDS.get(host or "", Backend.OTHER))
        ring.bind_group(group._id(), True, device_entry, BACKENDS.get(device or "", Backend.OTHER))
        self._bound[group._id()] = {entry, device_entry}

    @harmless
    def bind_split(self, group: Any) -> None:
        if isinstance(group, self._c10d.ProcessGroup) and self._bound and group._id() not in self._bound:
            members = self._c10d.get_process_group_ranks(group)
            self.bind(group, self._add(group.group_name, group.group_desc, members))

    @harmless
    def leave(self, arguments: Arguments) -> list[int]:
        """Returns the addresses of the groups that are being destroyed."""
        group = arguments.get("group")
        if group is None or group is self._c10d.GroupMember.WORLD:
            addresses = list(self._bound)
        else:
            addresses = [group._id()] if isinstance(group, self._c10d.ProcessGroup) else []
        entries = [entry for address in addresses for entry in self._bound.pop(address, ())]
        if entries:
            ring.add_entry(
                Entry.GROUP_END, {"groups": " ".join(map(str, entries)), "time": time.monotonic_ns()}
            )
        return addresses

    def init_process_group(self, call: Callable[[], Any], arguments: Arguments) -> Any:
        if self._c10d.is_initialized():
            return call()
        entry = self.enter_world(arguments)
        with _creating(entry) if entry else contextlib.nullcontext():
            result = call()
        if entry is None and self._c10d.get_backend() == "mpi":
            entry = self.enter_world(
                {"rank": self._c10d.get_rank(), "world_size": self._c10d.get_world_size()}
            )
        self.bind(self._c10d.GroupMember.WORLD, entry)
        return result

    def _new_process_group_helper(self, call: Callable[[], Any], arguments: Arguments) -> Any:
        entry = self.enter_group(arguments)
        with _creating(entry) if entry else contextlib.nullcontext():
            result = call()
        self.bind(result[0], entry)
        return result

    def split_group(self, call: Callable[[], Any], _: Arguments) -> Any:
        with _creating(0):
            group = call()
        self.bind_split(group)
        return group

    def destroy_process_group(self, call: Callable[[], Any], arguments: Arguments) -> Any:
        for hook in before_destroying:
            hook()
        for address in self.leave(arguments) or ():
            for device in (False, True):
                ring.bind_group(address, device, 0, Backend.OTHER)
        return call()


def _around(original: Callable[..., Any], watcher: Callable[[Callable[[], Any], Arguments], Any]) -> Any:
    names = list(inspect.signature(original).parameters)

    @functools.wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(names, args, strict=False)) | kwargs
        return watcher(functools.partial(original, *args, **kwargs), arguments)

    return watched


def patch(c10d: ModuleType) -> None:
    """Runs before torch.distributed copies these names, so every way of importing them gets ours."""
    groups = Groups(c10d)
    for name in ("init_process_group", "_new_process_group_helper", "split_group", "destroy_process_group"):
        if hasattr(c10d, name):
            setattr(c10d, name, _around(getattr(c10d, name), getattr(groups, name)))
