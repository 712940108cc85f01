"""Examples whose marks contradict one another.

A few examples often fail to predict another that is rightly marked, so that alone is no contradiction. The marks
themselves must differ too, in a way that a skipped phase, a retry or another pace does not explain.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations

import numpy as np

from regrasp.formats.control import Stretch
from regrasp.proposals.phase_model import Example, PhaseModel
from regrasp.proposals.timelines import codes_of, stretches, usual_order
from regrasp.recovery.motion import Array

_MOST_COMPARED, _EFFORT, _LEAST_AGREEMENT = 5, 0.2, 0.6
_FOLLOWS_S, _CONSENSUS = 0.3, 0.85
_REWORDED = 0.25  # The share of an example for which it has a word of its own, and the others one of theirs.


def contradictions(examples: Mapping[str, Example]) -> Iterator[str]:
    """Of the example that the others explain least, if its marks are at odds with theirs. They are by name."""
    if not 1 < len(examples) <= _MOST_COMPARED:
        return
    names, found = usual_order([one.spans for one in examples.values()]), []
    for episode, own in examples.items():
        others = [one for one in examples.values() if one is not own]
        said, expected = _said_and_expected(own, others, names)
        if (agreement := float((said == expected).mean())) >= _LEAST_AGREEMENT:
            continue
        mine, theirs = (sum({1 << names.index(str(x.name)) for one in y for x in one.spans}) for y in ([own], others))
        is_reworded = np.mean((said & ~theirs > 0) & (expected & ~mine > 0)) > _REWORDED
        if is_reworded or _is_at_odds(own, others, names):
            differs = np.where(said != expected, np.unique([said, expected], axis=1, return_inverse=True)[1] + 1, 0)
            row = sum(max(stretches(differs), key=lambda run: (run[1] - run[0]) * bool(differs[run[0]]))) // 2
            found.append((agreement, episode, row / own.trajectory.rate_hz, said[row], expected[row]))
    if found:
        _, episode, time_s, *codes = min(found)
        own_name, usual = (
            " and ".join(x for n, x in enumerate(names) if code >> n & 1) or "no phase" for code in codes
        )
        yield (
            f"The marks of episode {episode} contradict the other examples: at {time_s:.1f} s it has {own_name}, where "
            f"they would have {usual}. Correct its marks. If they are right, mark one more episode that goes as it "
            "does."
        )


def _said_and_expected(own: Example, others: Sequence[Example], names: Sequence[str]) -> tuple[Array, Array]:
    [proposed] = PhaseModel(others, [], _EFFORT).propose([own.trajectory])
    return codes_of(own.spans, names, own.trajectory.times_s), codes_of(proposed.spans, names, own.trajectory.times_s)


def _is_at_odds(own: Example, others: Sequence[Example], names: Sequence[str]) -> bool:
    """Another order; or the same phases at other moments, where the rest bear one another out."""
    if any(_is_reversed(own.spans, one.spans) or _is_reversed(one.spans, own.spans) for one in others):
        return True
    return (
        len(others) > 1
        and all([x.name for x in one.spans] == [x.name for x in own.spans] for one in others)
        and all(np.equal(*_said_and_expected(a, [b], names)).mean() > _CONSENSUS for a, b in permutations(others, 2))
    )


def _is_reversed(spans: Sequence[Stretch], other: Sequence[Stretch]) -> bool:
    """Whether a phase leads straight into one that the other example has finished before that phase begins."""
    starts_s = {span.name: span.start_s for span in reversed(other)}
    ends_s = {span.name: span.end_s for span in other}
    first = {span.name: span for span in reversed(spans)}.values()  # A retry goes back, and is no other order.
    return any(
        abs(before.end_s - after.start_s) < _FOLLOWS_S and ends_s[after.name] < starts_s[before.name] + _FOLLOWS_S
        for before, after in permutations((span for span in first if span.name in ends_s), 2)
        if before.start_s < after.start_s
    )
