"""A scripted player. It knows no task: it pushes, carries, drops, pokes and brushes the object as the whim takes it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from regrasp.sim.metaworld_env import HAND, OBJECT, Array

_OPEN, _SHUT = -1.0, 1.0
_LOW, _HIGH = np.array([-0.2, 0.55]), np.array([0.2, 0.88])
_UP = np.array([0, 0, 1.0])
_MOST_STEPS_A_MOVE = 40

Moves = Iterator[Array]


class Player:
    """A supervisor that only demonstrates. Its whims follow the environment's seed."""

    def __init__(self, env: Any) -> None:
        self._env = env.unwrapped

    def reset(self) -> None:
        self._rng, self._tremor = self._env.np_random, np.zeros(3)
        self._moves = self._play()

    def __call__(self, observation: Any, proposed: Array | None) -> Array:
        action = next(self._moves)
        self._tremor = 0.9 * self._tremor + 0.05 * self._rng.normal(size=3)
        action[:3] += self._tremor
        return action.clip(-1, 1)

    def _play(self) -> Moves:
        whims = self._carry, self._carry, self._carry, self._push, self._poke, self._hover
        while True:
            self._gain = self._rng.uniform(8, 25)
            yield from whims[self._rng.integers(len(whims))]()

    def _carry(self) -> Moves:
        """Through the air or along the table. Its aim is not always good, and it lets go anywhere."""
        miss = self._rng.normal(size=3) * (0.005, 0.01, 0.003)
        yield from self._move(lambda: self._thing + self._rng.uniform(0.06, 0.1) * _UP, _OPEN, 0.03)
        yield from self._move(lambda: self._thing + miss + 0.025 * _UP, _OPEN, 0.012)
        yield from self._stay(self._rng.uniform(0.6, 1), int(self._rng.integers(6, 14)))
        grip, low_m = self._rng.uniform(0.6, 1), self._hand[2]
        for _ in range(self._rng.integers(1, 3)):
            place = np.append(self._anywhere(), low_m + self._rng.uniform(0, 0.25) * (self._rng.random() < 0.6))
            yield from self._move(place.copy, grip)
        if self._rng.random() < 0.7:
            yield from self._move(np.append(self._hand[:2], low_m).copy, grip)
        yield from self._stay(_OPEN, 8)
        yield from self._move((self._hand + 0.07 * _UP).copy, _OPEN, 0.03)

    def _push(self) -> Moves:
        way = np.append(self._anywhere() - self._thing[:2], 0)
        way /= np.linalg.norm(way) + 1e-9
        behind = self._thing - 0.06 * way
        for place in (
            behind + 0.08 * _UP,
            behind + 0.02 * _UP,
            behind + 0.02 * _UP + self._rng.uniform(0.08, 0.2) * way,
        ):
            yield from self._move(place.copy, _SHUT)

    def _poke(self) -> Moves:
        aim, grip = self._thing + self._rng.normal(size=3) * (0.02, 0.02, 0), self._rng.uniform(-1, 1)
        for height_m in (0.1, 0.02, 0.1):
            yield from self._move((aim + height_m * _UP).copy, grip, 0.025)

    def _hover(self) -> Moves:
        yield from self._move(np.append(self._anywhere(), self._rng.uniform(0.05, 0.3)).copy, self._rng.uniform(-1, 1))

    def _move(self, place: Callable[[], Array], grip: float, within_m: float = 0.02) -> Moves:
        for _ in range(_MOST_STEPS_A_MOVE):
            gap = place() - self._hand
            yield np.append(self._gain * gap, grip)
            if np.linalg.norm(gap) < within_m:
                return

    def _stay(self, grip: float, steps: int) -> Moves:
        return (np.array([0, 0, 0, grip]) for _ in range(steps))

    def _anywhere(self) -> Array:
        return np.asarray(self._rng.uniform(_LOW, _HIGH))

    @property
    def _hand(self) -> Array:
        return np.asarray(self._env.raw[HAND])

    @property
    def _thing(self) -> Array:
        return np.asarray(self._env.raw[OBJECT])
