"""What a release does with takeovers: clips, weights and rewards."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import groupby, pairwise
from typing import cast

import numpy as np
from numpy.typing import NDArray

from regrasp.catalog.recorded import SAME_S, during
from regrasp.formats.control import Stretch
from regrasp.model.errors import RegraspError
from regrasp.model.wording import suggestion
from regrasp.recovery.rewards import EpisodeEvents, FrameWeights, RewardRecipe, Terms
from regrasp.recovery.takeovers import LEAD_UP_S, checked_seconds, follow_takeovers
from regrasp.store.details import TreatmentJson

CLIPS = ("recoveries", "corrections")


@dataclass(frozen=True)
class Treatment:
    """`clips` keeps of each takeover its lead-up and its correction (`recoveries`), or the correction alone."""

    clips: str | None = None
    lead_up_s: float = LEAD_UP_S
    frame_weights: FrameWeights | None = None
    reward: RewardRecipe | None = None

    def __bool__(self) -> bool:
        return bool(self.clips or self.frame_weights or self.reward)

    @classmethod
    def parse(cls, clips: str | None, lead_up_s: float, weights: Terms | None, reward: Terms | None) -> "Treatment":
        if clips not in (None, *CLIPS):
            raise RegraspError(f"--clips {clips}: there is no such choice. {suggestion(str(clips), CLIPS)}")
        return cls(
            clips,
            checked_seconds("--lead-up", lead_up_s),
            None if weights is None else FrameWeights.parse(weights),
            None if reward is None else RewardRecipe.parse(reward),
        )

    def to_json(self) -> TreatmentJson:
        own = {**asdict(self), "frame_weights": self.frame_weights and self.frame_weights.terms}
        return cast(TreatmentJson, {key: value for key, value in own.items() if value is not None and self})

    @classmethod
    def from_json(cls, document: TreatmentJson) -> "Treatment":
        weights, reward = document.get("frame_weights"), document.get("reward")
        return cls.parse(document.get("clips"), document.get("lead_up_s", LEAD_UP_S), weights, reward)

    def weights_at(self, events: EpisodeEvents, times_s: NDArray[np.float64]) -> NDArray[np.float32]:
        weights = self.frame_weights or FrameWeights(1, 1, 1)
        lead_ups = [
            Stretch(clip.start_s, span.start_s)
            for clip, span in zip(self._recoveries(events), events.takeovers, strict=True)
        ]
        kinds = [during(times_s, events.takeovers), during(times_s, lead_ups)]
        other = weights.terms.get("failure" if events.outcome in ("failure", "partial") else "other", weights.other)
        return np.select(kinds, [weights.correction, weights.lead_up], other).astype(np.float32)

    def pieces(self, events: EpisodeEvents, *, by_cuts: bool, repeats: bool) -> list[Stretch]:
        """The parts of an episode that become episodes.

        With `by_cuts`, frames of no weight are cut out. With `repeats` too, a stretch that weighs twice as much as
        the lightest is there twice.
        """
        whole: Sequence[Stretch] = [Stretch(0, events.duration_s)]
        whole = {"recoveries": self._recoveries(events), "corrections": events.takeovers, None: whole}[self.clips]
        if not by_cuts or self.frame_weights is None:
            return [Stretch(span.start_s, span.end_s) for span in whole]
        unit = min(weight for weight in self.frame_weights.terms.values() if weight)
        moments = {s for span in (*events.takeovers, *self._recoveries(events)) for s in (span.start_s, span.end_s)}
        found = []
        for span in whole:
            edges = [
                span.start_s,
                *sorted(s for s in moments if span.start_s + SAME_S < s < span.end_s - SAME_S),
                span.end_s,
            ]
            copies = np.rint(self.weights_at(events, np.array(edges[:-1])) / unit).astype(int)
            for layer in range(int(copies.max()) if repeats else 1):
                for is_kept, run in groupby(zip(copies > layer, pairwise(edges), strict=True), lambda pair: pair[0]):
                    parts = [part for _, part in run]
                    found += [Stretch(parts[0][0], parts[-1][1])] if is_kept else []
        return found

    def _recoveries(self, events: EpisodeEvents) -> list[Stretch]:
        takeovers = follow_takeovers(events.takeovers, events.duration_s, events.outcome, self.lead_up_s)
        return [Stretch(one.lead_up_s, one.end_s) for one in takeovers]
