"""The portable tracer: tracer/torch/kernel.cpp in Python, for machines with no compiler."""

import functools
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist

from . import ring, waits
from .handled import note_exception_in_hand
from .harmless import harmless
from .operators import OPERATORS, describe_peer_sizes, describe_tensor, tensors_of
from .stacks import intern_stack
from .vocabulary import ANY_PEER, OPERATION_MISSED, Backend, Kind, OpFlag, Outcome

BELOW = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
META = torch._C.DispatchKey.Meta

_libraries: list[torch.library.Library] = []  # a kernel is registered for as long as its library lives
_stacks_in_handlers: set[int] = set()


class Kernel:
    def __init__(self, name: str) -> None:
        self._op = getattr(torch.ops.c10d, name).default
        self._kind, self._own, self._layout = OPERATORS[name]
        self._returns_work = bool(self._op._schema.returns)
        index = {argument.name: i for i, argument in enumerate(self._op._schema.arguments)}
        self._group = index["process_group"]
        self._reduction = index.get("reduce_op")
        self._peer = index.get("root_rank") or index.get("dst") or index.get("src")
        self._tag = index.get("tag")

    def __call__(self, keys: Any, *arguments: Any) -> Any:
        caller = sys._getframe().f_back
        # Meta tensors are a compiler's dry run: nothing is sent.
        traced = not keys.has(META) and ring.is_open()
        issued = self._record(arguments, caller) if traced else None
        redispatch = functools.partial(self._op.redispatch, keys & BELOW, *arguments)
        if issued is None:
            result = redispatch()
            if traced:
                ring.set_flags(OPERATION_MISSED)
            return result
        ticket, call = issued
        if not self._returns_work:
            ring.begin_wait(ticket, True)
        try:
            result = redispatch()
        except BaseException:
            if self._returns_work:
                ring.withdraw(ticket, call)
            else:
                ring.end_wait(ticket, Outcome.FAILED)
            raise
        if self._returns_work:
            self._watch(result, issued, arguments, caller)
        else:
            ring.end_wait(ticket, Outcome.COMPLETED)
        return result

    @harmless
    def _record(self, arguments: Sequence[Any], caller: FrameType | None) -> tuple[int, ring.Call] | None:
        own = tensors_of(arguments[self._own])
        if not own:
            return None
        group = dist.ProcessGroup.unbox(arguments[self._group])
        on_device = not own[0].is_cpu
        backend, entry = divmod(ring.find_group(group._id(), on_device), 1 << 32)
        call = ring.Call(kind=self._kind, group=entry, stack=intern_stack(caller))
        if sys.exc_info()[1] is not None and call.stack not in _stacks_in_handlers:
            _stacks_in_handlers.add(call.stack)
            note_exception_in_hand()
        call.flags = (OpFlag.GLOO if backend == Backend.GLOO else 0) | (OpFlag.DETACHED if on_device else 0)
        # PyTorch 2.9 gives Python no way to read the operator.
        if self._reduction and arguments[self._reduction]._has_method("op"):
            call.reduction = arguments[self._reduction].op() + 1
        if self._peer or self._kind == Kind.RECV:
            call.peer = arguments[self._peer] if self._peer else ANY_PEER
        if self._tag and backend != Backend.NCCL:
            call.tag = arguments[self._tag]
        if self._layout != "no_data":
            describe_tensor(own[0], call)
        if self._layout == "coalesced":
            # Gloo joins the tensors into one operation. NCCL posts one for each.
            for tensor in own[1:]:
                if backend == Backend.GLOO:
                    call.count, call.dimensions = call.count + tensor.numel(), 0
                else:
                    ring.close(ring.issue(call))
                    describe_tensor(tensor, call)
        elif self._layout != "single":
            describe_peer_sizes(self._layout, arguments, group.size(), call)
        return ring.issue(call), call

    @harmless
    def _watch(
        self, result: Any, issued: tuple[int, ring.Call], arguments: Sequence[Any], caller: FrameType | None
    ) -> None:
        ticket, call = issued
        work = dist.Work.unbox(result[-1] if isinstance(result, tuple) else result)
        # A device's Work would hold its memory, and NCCL returns none for a synchronous call.
        if work is None or (call.flags & OpFlag.DETACHED and call.kind != Kind.BARRIER):
            ring.close(ticket)
            return
        outputs = tensors_of(arguments[0])
        output = outputs[0].data_ptr() if outputs and torch._C._has_storage(outputs[0]) else 0
        waits.watch_work(work, ticket, call, id(self), caller.f_code.co_filename if caller else "", output)


def _wait_tensor(keys: Any, tensor: torch.Tensor) -> Any:
    redispatch = functools.partial(
        torch.ops._c10d_functional.wait_tensor.default.redispatch, keys & BELOW, tensor
    )
    return redispatch() if keys.has(META) else waits.wait_for_result(tensor, redispatch)


def register_kernels() -> None:
    c10d = torch.library.Library("c10d", "IMPL")
    functional = torch.library.Library("_c10d_functional", "IMPL")
    _libraries.extend((c10d, functional))
    for name in OPERATORS:
        if hasattr(torch.ops.c10d, name):
            c10d.impl(name, Kernel(name), "BackendSelect", with_keyset=True)
    functional.impl("wait_tensor", _wait_tensor, "BackendSelect", with_keyset=True)
    waits.patch_work()
