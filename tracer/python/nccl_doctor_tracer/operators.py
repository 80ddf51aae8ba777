"""How to read each c10d operator's arguments. The native tracer's operators.hpp says the same."""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch

from .ring import Call
from .vocabulary import DTYPES, Kind

# By name: the kind, the argument that holds this rank's share, and the layout of the rest.
OPERATORS = {
    "allreduce_": (Kind.ALL_REDUCE, 0, "single"),
    "allreduce_coalesced_": (Kind.ALL_REDUCE, 0, "coalesced"),
    "broadcast_": (Kind.BROADCAST, 0, "single"),
    "reduce_": (Kind.REDUCE, 0, "single"),
    "allgather_": (Kind.ALL_GATHER, 1, "gather_list"),
    "_allgather_base_": (Kind.ALL_GATHER, 1, "single"),
    "allgather_coalesced_": (Kind.ALL_GATHER, 1, "coalesced"),
    "allgather_into_tensor_coalesced_": (Kind.ALL_GATHER, 1, "coalesced"),
    "gather_": (Kind.GATHER, 1, "single"),
    "gather_into_tensor_": (Kind.GATHER, 1, "single"),
    "scatter_": (Kind.SCATTER, 0, "single"),
    "reduce_scatter_": (Kind.REDUCE_SCATTER, 0, "scatter_list"),
    "_reduce_scatter_base_": (Kind.REDUCE_SCATTER, 0, "single"),
    "reduce_scatter_tensor_coalesced_": (Kind.REDUCE_SCATTER, 0, "coalesced"),
    "alltoall_": (Kind.ALL_TO_ALL, 1, "both_lists"),
    "alltoall_base_": (Kind.ALL_TO_ALL, 1, "splits"),
    "barrier": (Kind.BARRIER, 0, "no_data"),
    "monitored_barrier_": (Kind.MONITORED_BARRIER, 0, "no_data"),
    "send": (Kind.SEND, 0, "single"),
    "recv_": (Kind.RECV, 0, "single"),
    "recv_any_source_": (Kind.RECV, 0, "single"),
}

_DTYPE_NUMBERS = {getattr(torch, name): number for number, name in enumerate(DTYPES, start=1)}


def tensors_of(argument: Any) -> list[torch.Tensor]:
    """The tensors of a Tensor or a Tensor[], or the first list of a Tensor[][]."""
    if not isinstance(argument, list):
        return [argument]
    return argument[0] if argument and isinstance(argument[0], list) else argument


def _array(values: Sequence[int]) -> Any:
    return (ctypes.c_int64 * len(values))(*values)


def describe_tensor(tensor: torch.Tensor, call: Call) -> None:
    call.count = tensor.numel()
    call.dtype = _DTYPE_NUMBERS.get(tensor.dtype, 0)
    call.item_size = tensor.element_size()
    call.dimensions = tensor.dim()
    if call.dimensions > 1:
        call.shape = _array(tensor.shape)


def _sizes_of_list(argument: Any) -> list[int]:
    return [tensor.numel() * tensor.element_size() for tensor in tensors_of(argument)]


def _sizes_of_splits(tensor: torch.Tensor, rows: list[int], members: int) -> list[int]:
    size = tensor.numel() * tensor.element_size()
    return [size and count * (size // tensor.size(0)) for count in rows] or [size // members] * members


def describe_peer_sizes(layout: str, arguments: Sequence[Any], members: int, call: Call) -> None:
    """Says nothing when every size is the call's own."""
    send = _sizes_of_list(arguments[1]) if layout in ("scatter_list", "both_lists") else []
    recv = _sizes_of_list(arguments[0]) if layout in ("gather_list", "both_lists") else []
    if layout == "splits":
        send = _sizes_of_splits(arguments[1], arguments[4], members)
        recv = _sizes_of_splits(arguments[0], arguments[3], members)
        call.count = send[0] // call.item_size
    if {*send, *recv} <= {call.count * call.item_size} or (send and recv and len(send) != len(recv)):
        return
    call.members = max(len(send), len(recv))
    if send:
        call.send_sizes = _array(send)
    if recv:
        call.recv_sizes = _array(recv)
