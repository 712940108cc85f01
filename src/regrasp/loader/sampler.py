"""The order in which frames are trained on.

All ranks get equally many frames, and none comes twice in an epoch unless its source's weight asks for that. Each pass
is a new epoch, also after one that was broken off, so peek on all ranks or on none. With torchdata's
`StatefulDataLoader`, the sampler's `state_dict` resumes it.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import torch

from regrasp.loader.table import Array
from regrasp.model.errors import RegraspError


class FrameSampler:
    """A full shuffle that depends only on the seed and the epoch, dealt out to ranks in turn.

    A frame comes once in an epoch, unless its weight asks for more. Each pass begins the next epoch.
    """

    def __init__(self, counts: Array, starts: Array, weights: Array, seed: int, rank: int, world_size: int) -> None:
        """Episode `n` offers `counts[n]` items from `starts[n]`."""
        if not 0 <= rank < world_size:
            raise RegraspError(f"rank is {rank}; with a world_size of {world_size} it must be 0 to {world_size - 1}.")
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise RegraspError(f"seed is {seed!r}. Give a whole number, 0 or more.")
        self._counts, self._starts, self._weights = counts, starts, weights
        self._seed, self._rank, self._world_size = seed, rank, world_size
        self._total = int(counts[weights > 0].sum())
        self._epoch, self._done, self._is_under_way = 0, 0, False
        if not len(self):
            raise RegraspError(f"{self._total} frames are left to sample, which is too few for {world_size} ranks.")

    def __len__(self) -> int:
        """Equal on all ranks, or one would wait for the others for ever."""
        return self._total // self._world_size

    def __iter__(self) -> Iterator[int]:
        if self._is_under_way:  # The last pass was broken off.
            self._go_to(self._epoch + 1, 0)
        self._is_under_way, epoch = True, self._epoch
        for item in self._order()[self._rank :: self._world_size][self._done : len(self)]:
            self._done += 1
            yield int(item)
        self._go_to(epoch + 1, 0)

    def set_epoch(self, epoch: int) -> None:
        """A place that `resume` set within this epoch is kept."""
        if epoch != self._epoch or self._is_under_way:
            self._go_to(epoch, 0)

    def resume(self, steps: int, batch_size: int = 1, *, drop_last: bool = False) -> None:
        """Go on after this rank has trained on `steps` batches, counted over all epochs."""
        if steps < 0 or batch_size < 1 or (drop_last and batch_size > len(self)):
            raise RegraspError(f"resume needs steps of 0 or more, and a batch_size of 1 to {len(self):,}.")
        epoch, done = divmod(steps, len(self) // batch_size if drop_last else -(-len(self) // batch_size))
        self._go_to(epoch, done * batch_size)

    def state_dict(self) -> dict[str, int]:
        """For torchdata's `StatefulDataLoader`. A plain `DataLoader` draws ahead of training, so use `resume`."""
        return {"epoch": self._epoch, "done": self._done}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self._go_to(state["epoch"], state["done"])

    def _go_to(self, epoch: int, done: int) -> None:
        self._epoch, self._done, self._is_under_way = epoch, done, False

    def _order(self) -> Array:
        random = np.random.default_rng([self._seed, self._epoch])
        levels = np.unique(self._weights[(self._weights > 0) & (self._counts > 0)])
        groups = [self._items(self._weights == level) for level in levels]
        shares = np.cumsum(levels * [len(group) for group in groups])
        draws = np.diff(np.rint(shares / shares[-1] * self._total).astype(np.int64), prepend=0)
        order = np.concatenate(
            [np.resize(random.permutation(group), count) for group, count in zip(groups, draws, strict=True)]
        )
        random.shuffle(order)
        return np.asarray(order)

    def _items(self, is_chosen: Array) -> Array:
        counts = self._counts[is_chosen]
        offsets = self._starts[is_chosen] - counts.cumsum() + counts
        return np.asarray(np.arange(counts.sum()) + np.repeat(offsets, counts))


def ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Those of `torch.distributed`, unless they are given."""
    is_spread = torch.distributed.is_available() and torch.distributed.is_initialized()
    own, size = (torch.distributed.get_rank(), torch.distributed.get_world_size()) if is_spread else (0, 1)
    return own if rank is None else rank, size if world_size is None else world_size
