"""Getting a batch from a `DataLoader`'s worker to the training loop.

PyTorch makes new shared memory for every tensor of every batch, which takes a third as long as decoding the pictures.
Here, small tensors travel by value, and the memory of a large one is used again once both processes have let go of it.
"""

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
_HEAD_BYTES = 64  # The first says whether the receiver has the tensor.
_BACK, _AWAY, _KEPT_FOR_GOOD = range(3)


class WorkerItem(dict[str, Any]):
    """An item that `default_collate` hands to this module."""


class _Buffer:
    def __init__(self, size: int) -> None:
        self.size = size
        self.memory = torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(_HEAD_BYTES + size))
        self.head = self.memory.numpy()[:1]
        self._lent: Callable[[], object] = lambda: None

    @property
    def is_free(self) -> bool:
        # In this order, since the thread that sends a batch marks it before it lets go.
        return self._lent() is None and self.head[0] == _BACK

    def lend(self) -> torch.Tensor:
        self._lent = weakref.ref(content := _content_of(self.memory))
        return torch.from_numpy(content)

    def holds(self, tensor: torch.Tensor) -> bool:
        return (self.memory.data_ptr() + _HEAD_BYTES, self.size) == (tensor.data_ptr(), tensor.nbytes)


class _Batch(dict[str, Any]):
    """`stacked` has the tensors that were made here, since a `collate_fn` may replace some."""

    def __init__(self, *columns: Any) -> None:
        super().__init__(*columns)
        self.stacked: list[torch.Tensor] = []


_buffers: list[_Buffer] = []  # In a worker. The one that was lent last is last.
_received: dict[int, NDArray[np.uint8]] = {}  # In the training loop, the head of each buffer that it has.


def _collate(items: Sequence[WorkerItem], *, collate_fn_map: Any = None) -> _Batch:
    batch = _Batch()
    for name, first in items[0].items():
        values = [item[name] for item in items]
        if all(_is_like(value, first) for value in values):
            size, shape = len(values) * first.nbytes, (len(values), *first.shape)
            out = _lend(size).view(first.dtype).view(shape) if size > _SMALL_BYTES else None
            batch[name] = torch.stack(values, out=out)
            batch.stacked.append(batch[name])
        else:
            batch[name] = collate(values, collate_fn_map=collate_fn_map)
    return batch


def _is_like(value: Any, first: Any) -> bool:
    is_plain = type(value) is torch.Tensor and value.is_cpu and value.layout is torch.strided
    is_plain = is_plain and not value.requires_grad and value.numel() > 0
    return is_plain and (value.dtype, value.shape) == (first.dtype, first.shape)


def _lend(size: int) -> torch.Tensor:
    free = [buffer for buffer in _buffers if buffer.is_free]
    buffer = next((one for one in reversed(free) if one.size == size), None) or _Buffer(size)
    dropped = [buffer, *free[:-_MOST_SPARE]]
    _buffers[:] = [*(one for one in _buffers if one not in dropped and one.head[0] != _KEPT_FOR_GOOD), buffer]
    return buffer.lend()


def _send(batch: _Batch) -> tuple[Any, ...]:
    parcels: dict[str, tuple[Any, torch.dtype, tuple[int, ...]]] = {}
    for name, value in batch.items():
        if any(value is own for own in batch.stacked) and value.is_contiguous():
            # Unless it is away already, as when two keys name one tensor.
            if buffer := next((one for one in tuple(_buffers) if one.holds(value) and one.head[0] == _BACK), None):
                buffer.head[0] = _AWAY
            # A copy, because PyTorch moves a tensor's memory when it sends another view of it.
            content = buffer.memory if buffer else value.view(torch.uint8).numpy().copy()
            parcels[name] = content, value.dtype, tuple(value.shape)
    return _receive, ({name: None if name in parcels else value for name, value in batch.items()}, parcels)


def _receive(batch: dict[str, Any], parcels: dict[str, tuple[Any, torch.dtype, tuple[int, ...]]]) -> dict[str, Any]:
    for name, (content, dtype, shape) in parcels.items():
        if isinstance(memory := content, torch.Tensor):
            content = _content_of(memory)
            _received[id(content)] = memory.numpy()[:1]
            weakref.finalize(content, _give_back, id(content))
        batch[name] = torch.from_numpy(content).view(dtype).view(shape)
    return batch


def _content_of(memory: torch.Tensor) -> NDArray[np.uint8]:
    """An array of its own and not a view of one, so that it lives as long as any view of it does."""
    return memory[_HEAD_BYTES:].numpy()


def _give_back(key: int, state: int = _BACK) -> None:
    if (head := _received.pop(key, None)) is not None:
        head[0] = state


def _keep_received() -> None:
    """A forked process can read them for as long as it likes."""
    for key in list(_received):
        _give_back(key, _KEPT_FOR_GOOD)


default_collate_fn_map[WorkerItem] = _collate
ForkingPickler.register(_Batch, _send)
if hasattr(os, "register_at_fork"):  # Nor may two processes fill one buffer.
    os.register_at_fork(before=_keep_received, after_in_child=_buffers.clear)
