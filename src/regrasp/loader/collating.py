"""Getting a batch from a `DataLoader`'s worker to the training loop.

PyTorch makes new shared memory for every tensor of every batch, which takes a third as long as decoding the pictures.
Here, small tensors travel by value, and the memory of a large one is used again once both processes have let go of it.
"""

import math
import os
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data._utils.collate import collate, default_collate_fn_map

_SMALL_BYTES = 256 << 10
_MOST_SPARE = 6
_HEAD_BYTES = 64  # The first is 1 while the receiver has the tensor.


class WorkerItem(dict[str, Any]):
    """An item that `default_collate` hands to this module."""


class _Buffer:
    def __init__(self, size: int) -> None:
        self.size = size
        self.memory = torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(_HEAD_BYTES + size))
        self.start = self.memory.data_ptr() + _HEAD_BYTES
        self.lent: Callable[[], Any] = lambda: None

    @property
    def is_free(self) -> bool:
        # In this order, since the thread that sends a batch sets the flag before it lets go.
        return self.lent() is None and not self.memory[0]

    def lend(self) -> NDArray[np.uint8]:
        self.lent = weakref.ref(content := _content_of(self.memory))
        return content


class _Batch(dict[str, Any]):
    """`stacked` has the tensors that were made here, since a `collate_fn` may replace some."""

    def __init__(self, *columns: Any) -> None:
        super().__init__(*columns)
        self.stacked: list[torch.Tensor] = []


_buffers: list[_Buffer] = []  # The one that was lent last is last.


def shared_array(shape: tuple[int, ...], dtype: type[np.generic]) -> NDArray[Any]:
    """`np.empty` for a batch. Its rows are collated without a copy, if they come back as they were."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return _lend(size).view(dtype).reshape(shape) if size > _SMALL_BYTES else np.empty(shape, dtype)


def _lend(size: int) -> NDArray[np.uint8]:
    free = [buffer for buffer in _buffers if buffer.is_free]
    buffer = next((one for one in reversed(free) if one.size == size), None) or _Buffer(size)
    dropped = [buffer, *free[:-_MOST_SPARE]]
    _buffers[:] = [*(one for one in _buffers if one not in dropped), buffer]
    return buffer.lend()


def _collate(items: Sequence[WorkerItem], *, collate_fn_map: Any = None) -> _Batch:
    batch = _Batch()
    for name, first in items[0].items():
        values = [item[name] for item in items]
        if all(_is_like(value, first) for value in values):
            batch[name] = _stacked(values, is_alias=any(first.data_ptr() == own.data_ptr() for own in batch.stacked))
            batch.stacked.append(batch[name])
        else:
            batch[name] = collate(values, collate_fn_map=collate_fn_map)
    return batch


def _stacked(values: Sequence[torch.Tensor], *, is_alias: bool) -> torch.Tensor:
    first, shape = values[0], (len(values), *values[0].shape)
    if (size := len(values) * first.nbytes) <= _SMALL_BYTES:
        return torch.stack(list(values))
    places = [value.data_ptr() if value.is_contiguous() else None for value in values]
    is_in_place = places == [*range(first.data_ptr(), first.data_ptr() + size, first.nbytes)]
    if is_in_place and not is_alias and (own := _buffer_of(first, size)):
        return torch.from_numpy(own.lent()).view(first.dtype).view(shape)
    return torch.stack(list(values), out=torch.from_numpy(_lend(size)).view(first.dtype).view(shape))


def _buffer_of(tensor: torch.Tensor, size: int) -> _Buffer | None:
    """Unless it has been sent already, as when two keys name one tensor."""
    found = (one for one in tuple(_buffers) if (one.start, one.size) == (tensor.data_ptr(), size))
    return next((one for one in found if not one.memory[0]), None)


def _is_like(value: Any, first: Any) -> bool:
    is_plain = type(value) is torch.Tensor and value.is_cpu and value.layout is torch.strided
    is_plain = is_plain and not value.requires_grad and value.numel() > 0
    return is_plain and (value.dtype, value.shape) == (first.dtype, first.shape)


def _send(batch: _Batch) -> tuple[Any, ...]:
    parcels: dict[str, tuple[Any, torch.dtype, tuple[int, ...]]] = {}
    for name, value in batch.items():
        if any(value is own for own in batch.stacked) and value.is_contiguous():
            if buffer := _buffer_of(value, value.nbytes):
                buffer.memory[0] = 1
            content = buffer.memory if buffer else value.view(torch.uint8).numpy()
            parcels[name] = content, value.dtype, tuple(value.shape)
    return _receive, ({name: None if name in parcels else value for name, value in batch.items()}, parcels)


def _receive(batch: dict[str, Any], parcels: dict[str, tuple[Any, torch.dtype, tuple[int, ...]]]) -> dict[str, Any]:
    for name, (content, dtype, shape) in parcels.items():
        if isinstance(memory := content, torch.Tensor):
            weakref.finalize(content := _content_of(memory), _give_back, memory.numpy(), os.getpid())
        batch[name] = torch.from_numpy(content).view(dtype).view(shape)
    return batch


def _content_of(memory: torch.Tensor) -> NDArray[np.uint8]:
    """An array of its own and not a view of one, so that it lives as long as any view of it does."""
    return memory[_HEAD_BYTES:].numpy()


def _give_back(memory: NDArray[np.uint8], receiver: int) -> None:
    if os.getpid() == receiver:  # A forked process lets go of its copy only.
        memory[0] = 0


default_collate_fn_map[WorkerItem] = _collate
ForkingPickler.register(_Batch, _send)
if hasattr(os, "register_at_fork"):  # Two processes must not fill one buffer.
    os.register_at_fork(after_in_child=_buffers.clear)
