"""A file's arrays before they are divided into episodes, and how to refuse one whose layout is unclear."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.formats.arrays import MAX_ATTRIBUTE_VALUES, is_pictures, refuse_oversized
from regrasp.formats.marks import plain_name
from regrasp.formats.roles import guess_role, natural_key, precedence
from regrasp.formats.selections import ArraySlice, EpisodeArrays, Index, StoredArray
from regrasp.model.errors import SourceError, UnclearLayoutError
from regrasp.model.stream import Role
from regrasp.model.wording import some_of

MAX_EPISODES = 1_000_000
WHOLE, NAMED, CHANNELS_FIRST = "whole", "named", "channels_first"
EPISODES_FIRST, STEPS_FIRST = "episodes_first", "steps_first"
TO_BE_CUT = "--cut"  # No layout is chosen, and nothing is asked of a file with no marks: the user divides it.

Arrays = Mapping[str, StoredArray]


@dataclass(frozen=True)
class ArrayFile:
    location: str
    arrays: Arrays

    @property
    def listing(self) -> str:
        shapes = (f"{name} {list(self.arrays[name].shape)}" for name in sorted(self.arrays, key=natural_key))
        return f"It holds {some_of(shapes, 12)}."

    def ambiguous(self, question: str, readings: Mapping[str, str]) -> SourceError:
        lines = (f'  layout = "{layout}"  # {meaning}.' for layout, meaning in readings.items())
        return self.unclear(question, 'Give --rig a file with name = "my_robot" and one of these lines:', *lines)

    def unclear(self, question: str, *remedy: str, kind: str = "") -> SourceError:
        error = UnclearLayoutError(f"{self.location}: does not say {question}. {self.listing}", *remedy)
        error.question = kind or question
        return error

    def with_role(self, role: Role) -> list[str]:
        return [
            name
            for name, array in self.arrays.items()
            if array.shape
            and guess_role(name) is role
            and array.dtype.kind in "biuf"
            and not is_pictures(name, array.shape, array.dtype)
        ]

    def mains(self) -> list[str]:
        """The main action and the main state, where there are such."""
        found = map(self.with_role, (Role.ACTION, Role.STATE))
        return [min(own, key=lambda name: (precedence(name), -prod(self.arrays[name].shape))) for own in found if own]

    def matching(self, pattern: re.Pattern[str]) -> list[str]:
        return [name for name in self.arrays if pattern.fullmatch(plain_name(name))]

    def read(self, name: str, index: Index = ()) -> NDArray[Any]:
        selection = ArraySlice(self.arrays[name], index)
        refuse_oversized(name, selection.shape, selection.array.dtype.itemsize, is_camera=False)
        return np.asarray(selection.read())

    def has_steps(self, *shape: int) -> bool:
        """Whether times, rewards or flags have just this shape, or pictures do."""
        return any(
            array.shape[:-3] == shape
            if is_pictures(name, array.shape[-4:], array.dtype) and len(array.shape) > 3
            else array.shape in (shape, (*shape, 1)) and guess_role(name) is Role.LABEL
            for name, array in self.arrays.items()
        )

    def episode(
        self, number: int, selections: Mapping[str, ArraySlice], rest: Iterable[str], position: int, count: int
    ) -> EpisodeArrays:
        """Of the `rest`, an array has an entry for each of `count` episodes, describes them all, or is left out."""
        fields, left_out = {}, {}
        for name in sorted(rest):
            array = self.arrays[name]
            if array.shape[:1] == (count,) and prod(array.shape[1:]) <= MAX_ATTRIBUTE_VALUES:
                fields[name] = ArraySlice(array, (position,))
            elif prod(array.shape) <= MAX_ATTRIBUTE_VALUES:
                fields[name] = ArraySlice(array)
            else:
                left_out[name] = f"has shape {list(array.shape)}, which fits neither the steps nor the episodes"
        return EpisodeArrays(number, {**fields, **selections}, left_out)

    def whole_numbers(self, name: str, most: float) -> NDArray[np.int64]:
        values = self.read(name)
        if values.dtype.kind not in "iuf" or not np.all((values >= 0) & (values <= most) & (values == values.round())):
            readings = {WHOLE: "one episode, which --cut can divide"}
            raise self.ambiguous(f"where its episodes end, since {name} does not count its steps", readings)
        return values.astype(np.int64)

    def refuse_many(self, count: int) -> None:
        if count > MAX_EPISODES:
            raise SourceError(f"{self.location}: holds more than the limit of {MAX_EPISODES:,} episodes. Split it.")


def is_chosen(layout: str | None) -> bool:
    return layout not in (None, "", TO_BE_CUT)


def starts_after(is_done: NDArray[np.bool_]) -> list[int] | None:
    """A flag that stays on to the end divides nothing. `None` if one stays on and goes off again."""
    starts = np.flatnonzero(is_done[:-1] & ~is_done[1:]) + 1
    if is_done[starts[starts > 1] - 2].any():
        return None
    return [int(start) for start in starts if start < len(is_done) - 1]  # A lone last row is a final observation.
