"""Reads evenly spaced values of tensors, and never waits for a device."""

import ctypes
from array import array
from typing import Any, NamedTuple

import torch

from . import ring
from .vocabulary import SAMPLED_VALUES

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


class Values(NamedTuple):
    """A row of float32 for each tensor."""

    owner: object
    address: int
    copied: Any = None  # a CUDA event, before which they are not there


def is_readable(tensor: torch.Tensor, device: torch.device) -> bool:
    """A subclass may compute or communicate when it is read, and a sharded model may have freed it."""
    return (
        type(tensor) in _PLAIN
        and tensor.device == device
        and tensor.dtype in _FLOATS
        and tensor.layout == torch.strided
        and tensor.numel() > 0
        and tensor.untyped_storage().nbytes() > 0
    )


class Reader:
    """For tensors that have these numbers of elements."""

    def __init__(self, elements: list[int], device: torch.device) -> None:
        self._elements = array("Q", elements)
        self._device = device
        self._on_gpu = device.type == "cuda"
        self._indices: dict[int, torch.Tensor] = {}  # by the number of elements

    def read(self, tensors: list[torch.Tensor]) -> Values | None:
        if self._on_gpu and torch.cuda.is_current_stream_capturing():
            return None
        return self._read_in_place(tensors) or self._take(tensors)

    def _read_in_place(self, tensors: list[torch.Tensor]) -> Values | None:
        """Contiguous float32 on the host needs none of PyTorch's operators, which cost twice as much."""
        storages, addresses = [], array("Q")  # the storages are held for as long as they are read
        for tensor, elements in zip(tensors, self._elements, strict=True):
            plain = type(tensor) in _PLAIN and tensor.is_cpu and tensor.dtype is torch.float32
            if not plain or not tensor.is_contiguous():
                return None
            storages.append(storage := tensor.untyped_storage())
            start, offset = storage.data_ptr(), int(tensor.storage_offset())
            if not start or storage.nbytes() < (offset + elements) * 4:
                return None
            addresses.append(start + offset * 4)
        rows = (ctypes.c_float * (len(tensors) * SAMPLED_VALUES))()
        ring.read_values(len(tensors), addresses.buffer_info()[0], self._elements.buffer_info()[0], rows)
        return Values(rows, ctypes.addressof(rows))

    def _indices_in(self, elements: int) -> torch.Tensor:
        if elements not in self._indices:
            places = torch.arange(SAMPLED_VALUES, device=self._device)
            self._indices[elements] = places * (elements - 1) // (SAMPLED_VALUES - 1)
        return self._indices[elements]

    def _take(self, tensors: list[torch.Tensor]) -> Values | None:
        if not all(is_readable(tensor, self._device) for tensor in tensors):
            return None
        with torch.no_grad():
            taken = list(map(torch.Tensor.take, tensors, map(self._indices_in, self._elements)))
            rows = torch.stack(taken).to("cpu", torch.float32, non_blocking=self._on_gpu)
        copied = torch.cuda.current_stream(self._device).record_event() if self._on_gpu else None
        return Values(rows, rows.data_ptr(), copied)
