"""Carrying a task's marked phases to its other episodes."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from regrasp.catalog.phases import PHASE_NAMES, beside_marks
from regrasp.formats.control import PHASE, Stretch
from regrasp.proposals.checking import PHASES, assessed
from regrasp.proposals.contradictions import contradictions
from regrasp.proposals.evidence import DOUBT_AT, Evidence
from regrasp.proposals.phase_model import Example, PhaseModel, ProposedPhases
from regrasp.proposals.reading import TrajectoryReader
from regrasp.proposals.timelines import codes_of, usual_order
from regrasp.store.annotations import Label

MOST_EXAMPLES, PEERS = 60, 40
_FOLDS, _TRIAL_EFFORT, _LEAST_GAIN = 3, 0.5, 0.02


def propose_phases(
    reader: TrajectoryReader, evidence: Evidence, ids: Sequence[str], notes: list[str], may_look: bool
) -> Iterator[Label]:
    marked = evidence.examples(ids)
    taught, proposed = [*marked][:MOST_EXAMPLES], dict[str, ProposedPhases]()
    waiting = [episode for episode in ids if episode not in marked]
    if may_look and (reader.body is None or _pictures_help(reader, {one: marked[one] for one in taught}, notes)):
        reader.embed([*sorted(taught), *sorted(waiting)], notes, throughout=True)
    examples = {one: Example(own, marked[one]) for one, own in reader.read(taught)}
    if not examples:
        notes.append("None of the marked episodes can be read. Mark another.")
        return
    model = PhaseModel([*examples.values()], [own for _, own in reader.read(sorted(waiting)[:PEERS])])
    for batch in reader.batches(waiting):
        proposed |= zip(batch, model.propose([*batch.values()]), strict=True)
    notes += contradictions({evidence.name(one): own for one, own in examples.items()})
    names, earlier = {PHASE_NAMES: usual_order([*marked.values()])}, evidence.checks(PHASES, ids)
    for episode in marked:
        whole = evidence.whole(episode)
        yield Label(episode, {**{key: whole.get(key) for key in PHASES.keys}, **names})
        yield from beside_marks(evidence.seen(episode), evidence.marks[episode].spans)
    checked = [earlier[episode] for episode in marked if episode in earlier]
    for episode, one in assessed(PHASES, {e: x.doubt for e, x in proposed.items()}, checked, len(marked)).items():
        values = dict(zip(PHASES.keys, (one.doubt, one.confidence, one.check), strict=True))
        yield Label(episode, {**values, **names, DOUBT_AT: round(proposed[episode].doubt_s, 1)})
        marks = evidence.marks[episode].spans if episode in evidence.marks else ()
        yield from beside_marks([*_labels(episode, proposed[episode].spans)], marks)


def _pictures_help(reader: TrajectoryReader, marked: Mapping[str, Sequence[Stretch]], notes: list[str]) -> bool:
    """Whether the examples predict one another better with pictures, whichever of them are left out."""
    if len(marked) < 2:
        notes.append("Mark a second example, to show whether the pictures help with the phases. They are not used yet.")
        return False
    reader.embed(sorted(marked), notes, throughout=True)
    if reader.pictures is None:
        return False
    seeing = [Example(own, marked[one]) for one, own in reader.read(sorted(marked))]
    blind, reader.pictures = [Example(one.trajectory.without_looks(), one.spans) for one in seeing], None
    folds = range(min(len(seeing), _FOLDS) if seeing[1:] else 0)
    gains = [_left_out_share(seeing, fold) - _left_out_share(blind, fold) for fold in folds]
    if gains and min(gains) >= 0 and np.mean(gains) > _LEAST_GAIN:
        return True
    notes.append("Its phases are from the signals alone, because the pictures do not explain the examples better.")
    return False


def _left_out_share(examples: Sequence[Example], fold: int) -> float:
    """Of the frames of some examples, the share that the others get right."""
    names, left_out = usual_order([one.spans for one in examples]), examples[fold::_FOLDS]
    model = PhaseModel([one for one in examples if one not in left_out], [], _TRIAL_EFFORT)
    pairs = zip(left_out, model.propose([one.trajectory for one in left_out]), strict=True)
    same = [np.equal(*(codes_of(x.spans, names, own.trajectory.times_s) for x in (own, found))) for own, found in pairs]
    return float(np.concatenate(same).mean())


def _labels(episode: str, spans: Sequence[Stretch]) -> Iterator[Label]:
    return (Label(episode, {PHASE: span.name}, span.start_s, span.end_s) for span in spans)
