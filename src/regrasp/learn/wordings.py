"""Other ways to say an instruction, and instructions that say something else."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from regrasp.learn.encoders import Array, TextEncoder

_SAME_MEANING = (
    ("pick up", "lift", "grab", "take"),
    ("put", "place", "set"),
    ("move", "bring", "carry"),
    ("push", "shove"),
    ("pull", "drag"),
    ("press", "push down"),
    ("close", "shut"),
    ("turn", "rotate", "twist"),
    ("insert", "fit"),
    ("wipe", "clean"),
    ("stack", "pile up"),
    ("grasp", "grip"),
)
_DECOYS = [
    *map(
        " the ".join,
        product(("Pick up", "Push away", "Knock over", "Wipe"), ("cup", "sponge", "red block", "spoon", "toy", "can")),
    ),
    *map(" the ".join, product(("Open", "Close"), ("drawer", "door", "box", "laptop", "jar"))),
    *map(" in the ".join, product(("Put the apple", "Place the pen", "Drop the ball"), ("bowl", "basket"))),
    *("Fold the towel", "Pour the water", "Stack the cubes", "Press the button", "Plug in the cable", "Do nothing"),
    *("Turn the knob", "Hang up the shirt", "Sweep the floor", "Wave your hand", "Tighten the screw", "Cut the bread"),
]
_DECOYS_BELOW_TASKS = 8
_DECOY_LIKENESS = 0.7


@dataclass(frozen=True, eq=False)
class Instructions:
    """Every wording that training uses.

    Attributes:
        numbers: Each task's number.
        rows: By a task's number, the rows of `vectors` that word it, its own first. Decoys follow the tasks.
        spellings: By a task's number, its wordings in their `_spelling`, its own first.
    """

    numbers: Mapping[str, int]
    rows: Sequence[Array]
    vectors: Array
    spellings: Sequence[Sequence[str]]

    def mean_the_same(self, first: Array, second: Array) -> Array:
        """`(first, second)`, for task numbers: whether one is a wording of the other, and so not its mismatch.

        The vectors cannot tell: "red on blue" is nearer to "blue on red" than to most ways of saying it.
        """
        ones, others = ([self.spellings[number] for number in numbers] for numbers in (first, second))
        return np.array([[one[0] in other or other[0] in one for other in others] for one in ones], bool)


def gather_instructions(
    encoder: TextEncoder, tasks: Sequence[str], given: Mapping[str, Sequence[str]], *, reword: bool
) -> Instructions:
    """With few tasks there are few mismatches to learn from, so stock instructions that mean otherwise are added."""
    groups = [
        list(dict.fromkeys([task, *((*given.get(task, ()), *reworded(task)) if reword else ())])) for task in tasks
    ]
    if len(tasks) < _DECOYS_BELOW_TASKS:
        groups += [[decoy] for decoy in decoys_for(encoder, [text for group in groups for text in group])]
    ends = np.cumsum([len(group) for group in groups])
    vectors = encoder.embed([text for group in groups for text in group])
    numbers, rows = {task: n for n, task in enumerate(tasks)}, np.split(np.arange(ends[-1]), ends[:-1])
    return Instructions(numbers, rows, vectors, [[*map(_spelling, group)] for group in groups])


def decoys_for(encoder: TextEncoder, texts: Sequence[str], *, for_testing: bool = False) -> list[str]:
    """Stock instructions that are unlike all of `texts`. Training never sees those that are for testing."""
    stock = [decoy for number, decoy in enumerate(_DECOYS) if (number % 7 == 3) == for_testing]
    likeness = (encoder.embed(stock) @ encoder.embed(texts).T).max(1)
    return [decoy for decoy, nearest in zip(stock, likeness, strict=True) if nearest < _DECOY_LIKENESS]


def reworded(task: str) -> list[str]:
    """By rule, for English: another verb, no articles, a request."""
    plain = " ".join(task.lower().replace("_", " ").split()).rstrip(".!")
    found = [re.sub(r"\b(the|an?) ", "", plain), f"please {plain}"]
    for verbs in _SAME_MEANING:
        if match := re.match(rf"({'|'.join(verbs)}) (?=(the|an?) )", plain):
            found += [f"{verb} {plain[match.end() :]}" for verb in verbs if verb != match[1]]
    return [text for text in dict.fromkeys(found) if text != task.lower()]


def _spelling(text: str) -> str:
    """Its words in their order, without the case, punctuation, articles and variants that change no meaning."""
    plain = " ".join(re.sub(r"[_,;!]|\.(?!\d)", " ", text.casefold()).split())
    plain = re.sub(r"\b(in|on)to\b", r"\1", re.sub(r"\b(the|an|please) ", "", plain))
    plain = re.sub(r"\ba (?!(to|in|on|and|from)\b)", "", plain)  # Before those it names a thing, as in "A on B".
    return re.sub(r"^pick (?!up\b)(.+?) up\b", r"pick up \1", plain)
