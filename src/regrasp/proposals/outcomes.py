"""Carrying a task's known outcomes and failure modes to its other attempts, and grouping what stays unexplained."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, zip_longest

import numpy as np

from regrasp.catalog.phases import EpisodePhases
from regrasp.catalog.recorded import Happenings
from regrasp.formats.control import Stretch
from regrasp.proposals import evidence as keys
from regrasp.proposals.checking import MODES, OUTCOMES, assessed, chances
from regrasp.proposals.evidence import Evidence, group_name
from regrasp.proposals.outcome_model import FEWEST_OF_EACH, LabelledAttempt, OutcomeModel, alike
from regrasp.proposals.reading import TrajectoryReader
from regrasp.recovery.interventions import JUST_BEFORE_S
from regrasp.recovery.motion import Array
from regrasp.store.annotations import Label

_MOST_ATTEMPTS, _PEERS, _FEWEST_TO_GROUP, _EXPLAINED_SHARE = 200, 100, 3, 0.5
_MOST_DOUBT = 0.25  # A confidence of about 0.7.


def propose_outcomes(
    reader: TrajectoryReader,
    evidence: Evidence,
    ids: Sequence[str],
    happenings: Mapping[str, Happenings],
    phases: Mapping[str, EpisodePhases],
    notes: list[str],
) -> Iterator[Label]:
    outcomes, modes, taught = evidence.outcomes, evidence.modes, outcome_examples(evidence, ids)
    is_success = {one: outcomes[one] == "success" for one in taught if outcomes[one]}
    attempts = [LabelledAttempt(own, is_success.get(one), modes[one]) for one, own in reader.read(taught)]
    if not (peers := [own for _, own in reader.read(sorted({*ids} - {*taught})[:_PEERS])]) and not attempts:
        return
    model, unknown = OutcomeModel(attempts, peers), [one for one in ids if not outcomes[one]]
    counts = {kind: sum(x.is_success == (kind == "success") for x in attempts) for kind in ("success", "failure")}
    if lacking := [
        f"{FEWEST_OF_EACH - n} more with outcome={kind}" for kind, n in counts.items() if n < FEWEST_OF_EACH
    ]:
        notes += [f"To have outcomes proposed, label {' and '.join(lacking)}. Five of each are better."] * bool(unknown)
    earlier, doubts, mode_doubts = evidence.checks(OUTCOMES, ids), {}, {}
    failures: dict[str, Array] = {}
    takeovers: dict[tuple[str, Stretch], Array] = {}
    helped = {one: [span for span in own.takeovers if not span.name] for one, own in happenings.items()}
    for batch in reader.batches([one for one in ids if outcomes[one] != "success" or helped.get(one)]):
        for (episode, own), found in zip(batch.items(), model.propose([*batch.values()]), strict=True):
            for span in helped.get(episode, ()):
                takeovers[episode, span] = model.situation(own, span.start_s - JUST_BEFORE_S)
            if not (outcome := outcomes[episode]) and not lacking:
                # An adopted outcome stands, so the doubt is of that one, and grows if the model now disagrees.
                outcome = evidence.adopted.get(episode) or ("success" if found.success_share >= 0.5 else "failure")
                doubts[episode] = 1 - found.success_share if outcome == "success" else found.success_share
                yield Label(episode, {keys.OUTCOME: outcome})
            if outcome in (None, "success"):
                continue
            if (time_s := model.failure_s(own)) is not None:
                begun = [x.name for x in phases[episode].spans if x.start_s <= time_s] if episode in phases else []
                time_s = round(time_s, 2)
                yield Label(episode, {keys.MOMENT: time_s, keys.FAILURE_PHASE: begun[-1] if begun else None})
            if not modes[episode] and found.mode:
                mode_doubts[episode] = 1 - found.mode_share
                yield Label(episode, {keys.MODE: found.mode})
            # Naming a group makes its members failures, so a doubtful one is in none.
            if not modes[episode] and found.mode_share <= _EXPLAINED_SHARE and doubts.get(episode, 0) <= _MOST_DOUBT:
                failures[episode] = found.traits
    checked = {episode: one for episode, one in earlier.items() if one.is_right is not None}
    for episode in checked:
        yield Label(episode, {key: evidence.whole(episode).get(key) for key in (keys.OUTCOME, *OUTCOMES.keys)})
    for episode, one in assessed(OUTCOMES, doubts, [*checked.values()], len(ids) - len(unknown)).items():
        yield Label(episode, dict(zip(OUTCOMES.keys, (one.doubt, one.confidence, one.check), strict=True)))
    yield from _mode_confidences(evidence, ids, mode_doubts)
    failed, spans = list(failures), list(takeovers)
    for rows in _groups([*failures.values()]):
        name = group_name(keys.FAILURE_GROUP, failed[rows[0]], 0)
        yield from (Label(failed[row], {keys.FAILURE_GROUP: name}) for row in rows)
    for rows in _groups([*takeovers.values()]):
        name = group_name(keys.TAKEOVER_GROUP, spans[rows[0]][0], spans[rows[0]][1].start_s)
        for episode, span in (spans[row] for row in rows):
            yield Label(episode, {keys.TAKEOVER_GROUP: name}, span.start_s, span.end_s)


def outcome_examples(evidence: Evidence, ids: Sequence[str]) -> list[str]:
    """Those whose outcome or failure mode is known, taken in turn from the successes and from each failure mode."""
    kinds: dict[tuple[bool, str | None], list[str]] = {}
    for episode in sorted(one for one in ids if evidence.outcomes[one] or evidence.modes[one]):
        kinds.setdefault((evidence.outcomes[episode] == "success", evidence.modes[episode]), []).append(episode)
    return [*filter(None, chain(*zip_longest(*kinds.values())))][:_MOST_ATTEMPTS]


def _mode_confidences(evidence: Evidence, ids: Sequence[str], doubts: Mapping[str, float]) -> Iterator[Label]:
    checked = {episode: one for episode, one in evidence.checks(MODES, ids).items() if one.is_right is not None}
    doubt_key, confidence_key, _ = MODES.keys
    for episode in checked:
        yield Label(episode, {key: evidence.whole(episode)[key] for key in (keys.MODE, doubt_key, confidence_key)})
    for episode, chance in zip(doubts, chances(MODES, [*doubts.values()], [*checked.values()]).tolist(), strict=True):
        yield Label(episode, {doubt_key: round(doubts[episode], 3), confidence_key: round(chance, 3)})


def _groups(traits: Sequence[Array]) -> list[list[int]]:
    return alike(np.array(traits)) if len(traits) >= _FEWEST_TO_GROUP else []
