"""Gathering from a store's annotations what rewards, weights and clips are made of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.phases import EpisodePhases, read_phases
from regrasp.catalog.recorded import Happenings, read_happenings
from regrasp.model.errors import RegraspError
from regrasp.model.wording import count_of, some_of
from regrasp.recovery.rewards import EpisodeEvents, RewardRecipe
from regrasp.store import annotations
from regrasp.store.annotations import SCORES
from regrasp.store.store import Snapshot


@dataclass(frozen=True)
class StoredEvents:
    """An episode's events, and the progress that is given by frame and so still needs the episode's times."""

    events: EpisodeEvents
    progress_by_frame: Sequence[tuple[int, float]] = ()

    def on(self, times_s: NDArray[np.float64]) -> EpisodeEvents:
        known = [(float(times_s[frame]), value) for frame, value in self.progress_by_frame if frame < len(times_s)]
        return replace(self.events, progress=[*self.events.progress, *known])


def read_events(snapshot: Snapshot, table: EpisodeTable, recipe: RewardRecipe | None) -> dict[str, StoredEvents]:
    """Raises `RegraspError` if the recipe needs annotations that some episodes lack."""
    happenings = read_happenings(snapshot, table.ids)
    phases = read_phases(snapshot, table.ids) if recipe and recipe.phase else {}
    scores = annotations.read_set(snapshot, SCORES, episodes=table.ids) if recipe and recipe.needs_progress else {}
    found = {}
    for episode, duration_s, outcome, ended_by in zip(
        *map(table.values, ("id", "duration_s", "outcome", "ended_by")), strict=True
    ):
        own = happenings.get(episode, Happenings())
        scored = [
            (label, float(v))
            for label in scores.get(episode, ())
            if isinstance(v := label.values.get("progress"), int | float)
        ]
        by_time = [(label.end_s, value) for label, value in scored if label.end_s is not None]
        gains = _phase_gains(phases[episode]) if episode in phases else []
        events = EpisodeEvents(duration_s, outcome, ended_by, own.takeovers, own.safety_stops, gains, by_time)
        found[episode] = StoredEvents(
            events, [(label.frame, value) for label, value in scored if label.frame is not None]
        )
    if recipe and recipe.phase and (lacking := [episode for episode in table.ids if episode not in phases]):
        raise RegraspError(
            f"the reward's term phase needs phases, which are missing for {count_of(len(lacking), 'episode')} "
            f"({some_of(lacking)}). Run `regrasp annotate`."
        )
    lacking = [episode for episode, stored in found.items() if not (stored.events.progress or stored.progress_by_frame)]
    if recipe and recipe.needs_progress and lacking:
        raise RegraspError(
            f"the reward's term progress needs the key progress in the set {SCORES}, which is missing for "
            f"{count_of(len(lacking), 'episode')} ({some_of(lacking)}). "
            f"Run `regrasp reward label MODEL`, or `regrasp label import FILE --in {SCORES}`."
        )
    return found


def _phase_gains(phases: EpisodePhases) -> list[tuple[float, float]]:
    gains, furthest = [], 1
    for span in phases.spans:
        if span.number > furthest:
            gains.append((span.start_s, (span.number - furthest) / max(phases.count - 1, 1)))
            furthest = span.number
    return gains
