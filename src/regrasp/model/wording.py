"""Small pieces of English that messages share."""

import difflib
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from itertools import groupby


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def plain_number(value: float) -> str:
    """About three digits, with an exponent only where no number of ordinary length would do."""
    text = f"{value:.3g}"
    if "e" not in text or not 1e-7 < abs(value) < 1e12:
        return text
    return f"{value:,.0f}" if abs(value) > 1 else f"{float(text):.9f}".rstrip("0")


def some_of(items: Iterable[object], most: int = 4) -> str:
    """List the first few items, and count the rest."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def episodes_named(numbers: Iterable[int]) -> str:
    """`episode 3`, or `episodes 0-4, 9`."""
    ordered = sorted(set(numbers))
    runs = [[number for _, number in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    ranges = (str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
    return f"episode{'' if len(ordered) == 1 else 's'} {some_of(ranges, 8)}"


def shell_command(arguments: Sequence[str]) -> str:
    """A command to copy, in which each argument stays one argument."""
    if os.name != "nt":
        return shlex.join(arguments)
    return " ".join(a if re.fullmatch(r"[\w.:=/\\,-]+", a) else '"' + a.replace('"', '""') + '"' for a in arguments)


def suggestion(wrong: str, valid: Iterable[str]) -> str:
    """Point to the nearest valid word, or list them."""
    choices = list(valid)
    nearest = difflib.get_close_matches(wrong, choices, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from {some_of(choices, 20)}."
