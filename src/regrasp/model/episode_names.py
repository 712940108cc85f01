"""Lists and ranges of episodes, as people write them on a command line or in a sheet."""

import re
from collections.abc import Iterable

from regrasp.model.errors import RegraspError

_MOST_IN_RANGE = 100_000
_RANGE = re.compile(r"(.+:)?(\d{1,15}) ?[-\u2013] ?(\d{1,15})")


def episode_names(values: Iterable[str] | None) -> list[str]:
    """`3,5-6` is 3, 5 and 6, and `pick:5-6` is `pick:5` and `pick:6`."""
    names = []
    for name in (name.strip() for value in values or () for name in value.split(",")):
        if match := _RANGE.fullmatch(name):
            numbers = range(int(match[2]), int(match[3]) + 1)
            if not 0 < len(numbers) <= _MOST_IN_RANGE:
                raise RegraspError(f"{name}: a range runs upwards, over at most {_MOST_IN_RANGE:,} episodes.")
            names += [f"{match[1] or ''}{number}" for number in numbers]
        else:
            names.append(name)
    return names
