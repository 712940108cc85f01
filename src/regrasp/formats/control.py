"""Who was in control and how an episode ended, from the columns of any convention.

Regrasp's recorder states takeovers with their reasons, and the outcome and regime as it was told them. What `ingest`
reads becomes the regime and the annotation set `recorded`. No public dataset with takeovers was at hand, so the tests
build theirs from each writer's source or card.

Writers:
    LeRobot's DAgger: Takeovers are in `intervention`, and there is no outcome. With `record_autonomous` it cuts
        episodes by time, so only figures by the minute or as shares of time hold for them.
    HIL-SERL: Takeovers are in `complementary_info.is_intervention`, which its demonstrations lack. The outcome follows
        `next.reward`. Its replay buffer does not mark time-outs, so an episode with no reward is a failure, unless it
        is an unfinished last one.
    LeRobot's evaluations: The outcome is in `next.success`. Demonstrations have that too, so the output of
        `lerobot-eval` is told by its order of columns and its lack of a robot type.
    Evo-RL: Takeovers are as in HIL-SERL, and the outcome is `episode_success`. An episode is `teleop` if
        `collector_policy_id` is `human`, and otherwise a rollout of that policy.
    RW-RL: Takeovers are in `intervention`, else `control_source`, else `intervention_ranges`, whose ends are inclusive.
        There is no outcome.

An episode's own `outcome` or `success`, as in robomimic's files, outranks any column, and `outcome_from` names what was
used. Next comes a column such as `next.success`, `success` or `is_success`. If that is never true in the whole dataset,
the outcome is unknown, unless a policy made the episodes. Last come rewards of only 0 and 1, where a 1 is a success
unless every step has it. An episode that is done without one is a failure if others in its dataset have one. Dense
rewards give no outcome, and `next.done` is not success.

An episode that is flagged throughout is `correction_only`, unless it states an outcome or is RW-RL's. One of unknown
regime, as plain `lerobot-rollout` writes, counts as a rollout once it has a `policy`. Label columns are no part of an
ID, so a known recording that comes again with some fills in what was unknown.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from regrasp.formats import language
from regrasp.model.dataset import Dataset
from regrasp.model.episode import Episode, Regime
from regrasp.model.stream import NS_PER_S, Records, Signal

_Key = TypeVar("_Key")
FAILED = ("failure", "partial")
INTERVENTION, CONTROL_SOURCE, SEGMENT = "intervention", "control_source", "intervention_segment_index"
IS_INTERVENTION, CONTROL_STATE = "complementary_info.is_intervention", "complementary_info.state"
PROPOSED, COLLECTOR = "complementary_info.policy_action", "complementary_info.collector_policy_id"
REWARD, DONE, TRUNCATED, SUCCESS = "next.reward", "next.done", "next.truncated", "next.success"
REASON, PHASE, MODE, SAFETY_STOP = "takeover_reason", "phase", "control_mode", "safety_stop"
RANGES, EPISODE_SUCCESS, ENDED_BY, DROPPED = "intervention_ranges", "episode_success", "ended_by", "dropped_samples"
HUMAN, CLIP_START, SPANS = "human", "clip_start_s", "labelled_spans"
ENDINGS = ("terminated", "truncated", "done", "cut")
"""`done` is either of the first two, and `cut` a recording that died."""

_FLAGS = (INTERVENTION, IS_INTERVENTION, "is_intervention")
_HIL_SERL = (IS_INTERVENTION, "complementary_info.discrete_penalty")
_SUCCESS_FLAG = re.compile("((next|infos?)[./_])?(is_?)?success(es)?", re.I)
_OUTCOMES = {
    **dict.fromkeys(("success", "true", "1", "1.0"), "success"),
    **dict.fromkeys(("failure", "false", "0", "0.0"), "failure"),
    "partial": "partial",
}

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Stretch:
    """Seconds from the episode's start; the end is exclusive."""

    start_s: float
    end_s: float
    name: str | None = None


@dataclass(frozen=True)
class Control:
    """Who drove an episode and how it ended, as its source records them.

    Attributes:
        takeovers: Named by their reasons. `None` if the source does not say who was in control.
        outcome_from: The column or field behind `outcome`.
        labels: The other spans that its language events mark, each with its key.
        silent_column: A column that marks no success here, which is a failure only if it marks other episodes'.
    """

    regime: Regime
    policy: str | None
    takeovers: list[Stretch] | None
    is_correction_only: bool
    outcome: str | None
    outcome_from: str | None
    silent_column: str | None
    ended_by: str | None
    phases: list[Stretch]
    modes: list[Stretch]
    safety_stops: list[Stretch]
    labels: list[tuple[str, Stretch]]


def read_control(episode: Episode, *, is_last: bool = True) -> Control:
    """`is_last` is false if its dataset goes on after it, so that the recording did not just stop there."""
    flags, policy = _human_rows(episode), _policy(episode)
    regime = _regime(episode, flags, policy)
    takeovers = None
    if flags is not None and regime in (Regime.ROLLOUT, Regime.INTERVENTION):
        reasons = _named(episode, REASON)
        takeovers = [
            replace(
                span, name=next((r.name for r in reasons if r.start_s < span.end_s and r.end_s > span.start_s), None)
            )
            for span in _stretches(episode, *flags)
        ]
    ended_by = _ending(episode, is_last)
    is_policys = regime in (Regime.ROLLOUT, Regime.INTERVENTION) or bool(episode.manifest.context.get("policy"))
    outcome, outcome_from, silent_column = _outcome(episode, has_ended=ended_by is not None, is_policys=is_policys)
    # A person can also drive a whole attempt. That has an outcome, or is RW-RL's, which saves no lone corrections.
    is_attempt = bool(outcome or CONTROL_SOURCE in episode.streams) and CLIP_START not in episode.manifest.attributes
    is_correction_only = bool(takeovers and flags and np.all(flags[0])) and not is_attempt
    has_spans = bool(episode.manifest.attributes.get(SPANS))  # Its language columns were made from those.
    return Control(
        regime=regime,
        policy=policy,
        takeovers=takeovers,
        is_correction_only=is_correction_only,
        outcome=outcome,
        outcome_from=outcome_from,
        silent_column=silent_column,
        ended_by=ended_by,
        phases=_named(episode, PHASE) or ([] if has_spans else _subtasks(episode)),
        modes=_named(episode, MODE),
        safety_stops=_named(episode, SAFETY_STOP),
        labels=[] if has_spans else list(_event_labels(episode)),
    )


def settled_outcomes(controls: Mapping[_Key, Control], dataset: Dataset) -> dict[_Key, Control]:
    """A column that marks no success in one episode means failure if it marks others of the dataset."""
    marking = {control.outcome_from for control in controls.values()}
    return {
        key: replace(control, outcome="failure", outcome_from=column)
        if (column := control.silent_column) and (column in marking or _declares_marks(dataset, column))
        else control
        for key, control in controls.items()
    }


def _declares_marks(dataset: Dataset, column: str) -> bool:
    highest = (dataset.declared_stats or {}).get(column, {}).get("max")
    return highest is not None and np.ravel(highest).tolist() == [1]


def with_regime(episode: Episode) -> Episode:
    """Put the regime and the policy that the columns imply in the manifest."""
    manifest, policy = episode.manifest, _policy(episode)
    regime = _regime(episode, _human_rows(episode), policy)
    context = {"policy": policy, **manifest.context} if policy else manifest.context
    return replace(episode, manifest=replace(manifest, regime=regime, context=context))


def _regime(episode: Episode, flags: tuple[Mask, Any] | None, policy: str | None) -> Regime:
    stated = str(episode.manifest.attributes.get("regime"))
    if episode.manifest.regime is not Regime.UNKNOWN:
        return episode.manifest.regime
    if stated in list(Regime) and stated != Regime.UNKNOWN:
        return Regime(stated)
    if flags is not None and flags[0].any():
        return Regime.INTERVENTION
    # Evo-RL flags nothing in plain teleoperation. It then names no policy, and has none of its actions.
    proposed = episode.streams.get(PROPOSED)
    if policy is None and (
        HUMAN in _texts(episode, COLLECTOR) or (isinstance(proposed, Signal) and not proposed.values.any())
    ):
        return Regime.TELEOP
    if flags is not None or policy or _is_evaluation(episode):
        return Regime.ROLLOUT
    return Regime.TELEOP if _HIL_SERL[1] in episode.streams else Regime.UNKNOWN


def _is_evaluation(episode: Episode) -> bool:
    """Many demonstrations have `next.success` too. `lerobot-eval` writes these three in this order, and no robot."""
    own = [name for name in episode.streams if name.startswith("next.")]
    return own == [REWARD, SUCCESS, DONE] and episode.manifest.embodiment is None


def _policy(episode: Episode) -> str | None:
    return next((name for name in _texts(episode, COLLECTOR) if name not in ("", HUMAN, "policy")), None)


def _human_rows(episode: Episode) -> tuple[Mask, NDArray[np.float64]] | None:
    """A flag for each row, and the rows' times. The flag outranks the segment numbers and the listed ranges."""
    for name in _FLAGS:
        if (values := _numbers(episode, name)) is not None and np.isfinite(values).any():
            return values > 0.5, episode.streams[name].times_s
    if any(sources := _texts(episode, CONTROL_SOURCE)) and {*sources} <= {"policy", INTERVENTION, HUMAN, ""}:
        return np.isin(sources, (INTERVENTION, HUMAN)), episode.streams[CONTROL_SOURCE].times_s
    if not isinstance(ranges := episode.manifest.attributes.get(RANGES), list):
        return None
    flags = np.zeros(len(episode.lead), bool)
    for listed in (listed for listed in ranges if isinstance(listed, Mapping)):
        first, last = listed.get("start_frame"), listed.get("end_frame")
        if isinstance(first, int) and isinstance(last, int) and 0 <= first <= last:
            flags[first : last + 1] = True
    return flags, episode.lead.times_s


def _outcome(episode: Episode, *, has_ended: bool, is_policys: bool) -> tuple[str | None, str | None, str | None]:
    """The outcome and its source, or else the column that is silent."""
    attributes = episode.manifest.attributes
    for key in ("outcome", EPISODE_SUCCESS, "success"):
        if outcome := _OUTCOMES.get(str(attributes.get(key)).strip().lower()):
            return outcome, key, None
    if ENDED_BY in attributes or "regrasp_id" in attributes:  # Regrasp wrote it, and would have stated an outcome.
        return None, None, None
    for name in sorted(filter(_SUCCESS_FLAG.fullmatch, episode.streams), key=lambda name: (name != SUCCESS, name)):
        if (success := _numbers(episode, name)) is not None and np.isfinite(success).any():
            if (success > 0.5).any():
                return "success", name, None
            # Sets of demonstrations have been published in which it is never true.
            return ("failure", name, None) if is_policys else (None, None, name)
    rewards = _numbers(episode, REWARD)
    if rewards is None or not np.isin(rewards, (0, 1)).all():  # Dense rewards do not say what counts as success.
        return None, None, None
    if rewards.any():
        is_goal = len(rewards) == 1 or not rewards.all()  # A reward at every step is one for staying alive.
        return ("success", REWARD, None) if is_goal else (None, None, None)
    if not has_ended:
        return None, None, None
    is_hil_serl = any(name in episode.streams for name in _HIL_SERL)
    return ("failure", REWARD, None) if is_hil_serl else (None, None, REWARD)


def _ending(episode: Episode, is_last: bool) -> str | None:
    if ENDED_BY in episode.manifest.attributes:
        return stated if (stated := episode.manifest.attributes[ENDED_BY]) in ENDINGS else None
    done, truncated = (_numbers(episode, name) for name in (DONE, TRUNCATED))
    if truncated is not None and truncated[-1] > 0.5:
        return "truncated"
    if done is not None and done[-1] > 0.5:
        return "done" if truncated is None else "terminated"
    # HIL-SERL's replay buffer starts a new episode at a time-out too, but saves no mark of it.
    is_timed_out = done is not None and truncated is None and IS_INTERVENTION in episode.streams and not is_last
    return "truncated" if is_timed_out else None


def _numbers(episode: Episode, name: str) -> NDArray[np.float64] | None:
    stream = episode.streams.get(name)
    return stream.matrix[:, 0] if isinstance(stream, Signal) and len(stream) and stream.spec.width == 1 else None


def _texts(episode: Episode, name: str) -> list[str]:
    stream = episode.streams.get(name)
    values = stream.values.to_pylist() if isinstance(stream, Records) else []
    values = [value[0] if isinstance(value, list) and len(value) == 1 else value for value in values]
    return [value.strip() if isinstance(value, str) else "" for value in values]


def _named(episode: Episode, name: str) -> list[Stretch]:
    texts = _texts(episode, name)
    return list(_stretches(episode, texts, episode.streams[name].times_s)) if texts else []


def _subtasks(episode: Episode) -> list[Stretch]:
    if not (rows := language.persistent_rows(episode)):
        return []
    times_s = episode.streams[language.PERSISTENT].times_s
    return list(
        _stretches(episode, language.subtasks_at(rows, times_s + episode.manifest.start_ns / NS_PER_S), times_s)
    )


def _event_labels(episode: Episode) -> Iterator[tuple[str, Stretch]]:
    frames = [
        {*filter(None, map(language.label_in, rows))} for rows in language.rows_of(episode, language.EVENTS) or ()
    ]
    for key, value in sorted(set[tuple[str, str]]().union(*frames)):
        values = [value * ((key, value) in own) for own in frames]
        yield from ((key, span) for span in _stretches(episode, values, episode.streams[language.EVENTS].times_s))


def _stretches(episode: Episode, values: Any, times_s: NDArray[np.float64]) -> Iterator[Stretch]:
    """Each run of one value that is not blank. It lasts until the next row, or to the episode's end."""
    edges_s = np.maximum.accumulate(np.append(times_s, episode.duration_s)).clip(0).tolist()
    row = 0
    for value, run in groupby(values):
        first, row = row, row + sum(1 for _ in run)
        if value and edges_s[row] > edges_s[first]:
            yield Stretch(edges_s[first], edges_s[row], value if isinstance(value, str) else None)
