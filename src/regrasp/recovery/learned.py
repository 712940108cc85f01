"""A model's progress and advantages, as columns and task strings for the frames that an export writes."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from regrasp.catalog.recorded import SAME_S, during
from regrasp.formats.control import Stretch
from regrasp.model.episode import TASK_STREAM
from regrasp.model.errors import RegraspError
from regrasp.model.wording import count_of, some_of, suggestion
from regrasp.recovery import columns
from regrasp.recovery.columns import Array
from regrasp.store import annotations
from regrasp.store.annotations import ADVANTAGES, SCORES, Label
from regrasp.store.store import Snapshot

VALUE, ADVANTAGE, POSITIVE = "value", "advantage", "advantage_positive"
PROGRESS_COLUMN = "complementary_info.progress"
FORMS, TAG_DROPOUT = ("columns", "tags"), 0.3


@dataclass(frozen=True, eq=False)
class ModelColumns:
    """What an export adds to one episode.

    Attributes:
        progress: Rows of a frame or NaN, a time or NaN, and the progress there.
        advantages: Rows of a frame, its value, its advantage and whether that is positive.
    """

    episode: str
    progress: Array | None
    advantages: Array | None
    form: str | None
    dropout: float

    def columns(
        self, clock_s: Array, times_s: Array, tasks: list[str], takeovers: Sequence[Stretch]
    ) -> dict[str, Array]:
        """`clock_s` has the times of the stored frames, and `times_s` those of the written ones."""
        found = {}
        if self.progress is not None:
            frames, known_s, values = self.progress.T
            known_s = np.where(np.isnan(frames), known_s, _at(clock_s, np.nan_to_num(frames)))
            order = np.argsort(known_s)
            found[PROGRESS_COLUMN] = np.interp(times_s, known_s[order], values[order]).clip(0, 1).astype(np.float32)
        if self.advantages is not None:
            rows = (np.searchsorted(_at(clock_s, self.advantages[:, 0]), times_s + SAME_S, "right") - 1).clip(0)
            _, values, gains, flags = self.advantages[rows].T
            is_positive = (flags > 0) | during(times_s, takeovers)
            if self.form == "tags":
                draws = np.random.default_rng(zlib.crc32(self.episode.encode())).random(len(self.advantages))[rows]
                tagged = columns.tagged(tasks, is_positive)
                found[TASK_STREAM] = np.where(draws < self.dropout, np.array(tasks, object), tagged)
            else:
                found[f"complementary_info.{VALUE}"] = values.astype(np.float32)
                found[f"complementary_info.{ADVANTAGE}"] = gains.astype(np.float32)
                found[columns.INDICATOR] = is_positive.astype(np.int64)
        return found


def prompt_for(task: str) -> str:
    """What to tell a policy that was trained on tagged tasks."""
    return str(columns.tagged([task], np.array([True]))[0])


def read_learned(
    snapshot: Snapshot, ids: Sequence[str], form: str | None, dropout: float | None, *, progress: bool, is_evo_rl: bool
) -> dict[str, ModelColumns]:
    """Empty if nothing is asked for. Evo-RL gets its columns unasked, if every episode has advantages."""
    if form not in (None, *FORMS):
        raise RegraspError(f"--advantages {form}: there is no such choice. {suggestion(str(form), FORMS)}")
    if dropout is not None and (form != "tags" or not 0 <= dropout < 1):
        raise RegraspError("--tag-dropout is a share from 0 to under 1, and goes with --advantages tags.")
    gains = _tables(snapshot, ADVANTAGES, ids, _advantage_row) if form or is_evo_rl else {}
    scores = _tables(snapshot, SCORES, ids, _progress_row) if progress else {}
    for is_asked, held, what, command in (
        (form, gains, "advantages", "regrasp advantage"),
        (progress, scores, "progress", "regrasp reward label MODEL"),
    ):
        if is_asked and (lacking := [episode for episode in ids if episode not in held]):
            raise RegraspError(
                f"the release has no {what} for {count_of(len(lacking), 'episode')} ({some_of(lacking)}). "
                f"Run `{command}`, and then make a new release."
            )
    form = form or ("columns" if len(gains) == len(ids) else None)
    share = TAG_DROPOUT if dropout is None else dropout
    wanted = ids if form or progress else ()
    return {one: ModelColumns(one, scores.get(one), gains[one] if form else None, form, share) for one in wanted}


def _tables(snapshot: Snapshot, name: str, ids: Sequence[str], row_of: Any) -> dict[str, Array]:
    found = {}
    for episode, labels in annotations.read_set(snapshot, name, episodes=ids).items():
        if rows := [row for row in map(row_of, labels) if all(isinstance(cell, int | float) for cell in row)]:
            found[episode] = np.array(rows, np.float64)
    return found


def _advantage_row(label: Label) -> tuple[Any, ...]:
    return label.frame, *map(label.values.get, (VALUE, ADVANTAGE, POSITIVE))


def _progress_row(label: Label) -> tuple[Any, ...]:
    place = (np.nan, label.end_s) if label.frame is None else (label.frame, np.nan)
    return *place, label.values.get("progress")


def _at(clock_s: Array, frames: Array) -> Array:
    return np.asarray(clock_s[frames.astype(int).clip(max=len(clock_s) - 1)])
