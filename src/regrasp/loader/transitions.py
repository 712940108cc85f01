"""Frames as the transitions that RL learns from.

Keys:
    state, next_state: The `observation.*` streams now, and `steps` frames later.
    action: With several steps, all of them, and `action_is_pad`.
    reward: The discounted sum.
    done, truncated: The task ended; or the recording did. A time-out is not `done`.
    discount: What to multiply the next state's value by: 0 if `done`.
    frame_weight, intervention: The first frame's, if there are such columns.
"""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch.utils.data import Dataset

from regrasp.align.naming import ACTION
from regrasp.formats.control import DONE, INTERVENTION, REWARD, TRUNCATED
from regrasp.loader.batches import Batch
from regrasp.loader.meta import Meta
from regrasp.loader.sampler import FrameSampler, ranks
from regrasp.loader.table import TASK, Array
from regrasp.model.errors import RegraspError
from regrasp.model.wording import count_of, some_of
from regrasp.recovery.columns import WEIGHT


class Transitions(Dataset[Batch]):
    """A frame starts one if the frame `steps` later was recorded, or if the task ends before that.

    A time-out is no end: the last frames of such an episode only serve as next states.
    """

    def __init__(self, meta: Meta, item: Callable[[int, Iterable[str]], Batch], steps: int, discount: float) -> None:
        """`item` gives the named streams of one frame."""
        if steps < 1 or not 0 < discount <= 1:
            raise RegraspError("transitions need steps of 1 or more, and a discount above 0 and up to 1.")
        if lacking := [name for name in (ACTION, REWARD) if name not in meta.features]:
            remedy = "--reward sparse" if lacking[0] == REWARD else f"--rename OLD={ACTION}"
            raise RegraspError(f"transitions need the column {lacking[0]}. Make a release with {remedy}.")
        if len(unpaid := np.flatnonzero(np.isnan(meta.table[REWARD]))):
            episodes = list(dict.fromkeys(meta.table.ids[n][:13] for n in meta.table.episodes_of(unpaid)))
            raise RegraspError(
                f"{REWARD} is missing in {count_of(len(episodes), 'episode')} ({some_of(episodes)}). "
                "Make a release with --reward, which gives every episode one."
            )
        self._carried = [name for name in (WEIGHT, INTERVENTION) if name in meta.features]
        self._item, self._features = item, meta.features
        self._table, self._steps, self._discount = meta.table, steps, discount
        self._observed = [name for name in meta.features if name.startswith("observation.")]
        lasts = self._table.starts[1:] - 1
        self._ends = np.flatnonzero(self._flags(DONE) & ~self._flags(TRUNCATED))
        self._ends = np.append(self._ends, len(self._table))
        # An episode counts up to its first end.
        self._ends = self._ends[self._ends.searchsorted(self._table.starts[:-1])]
        self._has_end = self._ends <= lasts
        self._ends = np.minimum(self._ends, lasts)
        self._counts = (self._ends - self._table.starts[:-1] + np.where(self._has_end, 1, 1 - steps)).clip(0)
        self._firsts = np.append(0, self._counts.cumsum())

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __getitem__(self, index: int) -> Batch:
        index = range(len(self))[index]
        episode = int(self._firsts.searchsorted(index, "right")) - 1
        row, end = int(self._table.starts[episode] + index - self._firsts[episode]), int(self._ends[episode])
        rows = row + np.arange(self._steps)
        taken = rows[rows <= end]
        is_done = bool(self._has_end[episode] and taken[-1] == end)
        state, following = (self._item(at, self._observed) for at in (row, min(row + self._steps, end)))
        actions = torch.from_numpy(self._table[ACTION][rows.clip(max=end)])
        chunk = {"action_is_pad": torch.from_numpy(rows > end)} if self._steps > 1 else {}
        return {
            "state": {name: value for name, value in state.items() if name.startswith("observation.")},
            "action": actions if chunk else actions[0],
            **chunk,
            "reward": torch.tensor(float(self._table[REWARD][taken] @ self._discount ** np.arange(len(taken)))),
            "next_state": {name: value for name, value in following.items() if name.startswith("observation.")},
            "done": torch.tensor(is_done),
            "truncated": torch.tensor(bool(not self._has_end[episode] and row + self._steps == end)),
            "discount": torch.tensor(0.0 if is_done else self._discount**self._steps),
            **{name: torch.tensor(self._table[name][row]) for name in self._carried},
            "index": state["index"],
            TASK: state[TASK],
        }

    def sampler(self, *, seed: int = 0, rank: int | None = None, world_size: int | None = None) -> FrameSampler:
        return FrameSampler(self._counts, self._firsts[:-1], self._table.weights, seed, *ranks(rank, world_size))

    def _flags(self, name: str) -> Array:
        return self._table[name] > 0 if name in self._features else np.zeros(len(self._table), bool)
