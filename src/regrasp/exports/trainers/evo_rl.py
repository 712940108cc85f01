"""Evo-RL, which conditions a policy on each frame's advantage."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.align.naming import ACTION
from regrasp.exports.trainers.base import Columns, ExportSummary, Trainer, WrittenAttempt
from regrasp.formats import control
from regrasp.model.stream import Signal
from regrasp.model.wording import count_of
from regrasp.recovery.columns import INDICATOR

_HAND_BACK = 2


class EvoRl(Trainer):
    weights_as = "tags"
    wants_advantages = True
    reads_tags = False
    reads_language = False

    def columns(self, attempt: WrittenAttempt) -> Columns:
        is_human, streams = attempt.is_human, attempt.episode.streams
        is_handed_back = ~is_human & np.append(False, is_human[:-1])
        found = Columns()
        found.frames[control.IS_INTERVENTION] = is_human.astype(np.float32)
        found.frames[control.CONTROL_STATE] = (is_human + _HAND_BACK * is_handed_back).astype(np.float32)
        collectors = np.where(is_human, control.HUMAN, attempt.policy or control.HUMAN)
        found.frames[control.COLLECTOR] = collectors.astype(object)
        if isinstance(action := streams.get(ACTION), Signal):
            proposed = streams.get(control.PROPOSED)
            own = proposed if isinstance(proposed, Signal) and proposed.spec.width == action.spec.width else action
            is_idle = is_human | (attempt.policy is None)
            found.frames[control.PROPOSED] = np.where(is_idle[:, None], 0, np.nan_to_num(own.matrix)).astype(np.float32)
        if attempt.outcome:
            found.fields[control.EPISODE_SUCCESS] = "success" if attempt.outcome == "success" else "failure"
        return found

    def tag_columns(self, tasks: Sequence[str], is_positive: NDArray[np.bool_]) -> dict[str, NDArray[Any]]:
        return {INDICATOR: is_positive.astype(np.int64)}

    def notes(self, export: ExportSummary) -> Iterator[str]:
        if export.unknown_outcomes:
            unknown = count_of(export.unknown_outcomes, "episode")
            yield f"Evo-RL counts the {unknown} with no outcome as failures. Label them, and make a new release."
        if export.has_clips:
            yield "A clip that stops before its episode has no outcome, so train no value function on this export."
        yield from super().notes(export)
