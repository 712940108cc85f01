"""Checking the options that the learning commands share."""

from collections.abc import Collection

from regrasp.model.errors import RegraspError
from regrasp.model.wording import suggestion

_RANGES = {
    "seed": (0, 2**32 - 1),
    "steps": (1, 10**7),
    "members": (1, 20),
    "outside_share": (0, 0.95),
    "per_second": (0, 100),
    "n_step": (1, 10**6),
    "positive_share": (0.01, 0.99),
    "failure_penalty": (0, 100),
    "folds": (2, 20),
}


def check_ranges(**given: float) -> None:
    """Each keyword is the Python name of an option in `_RANGES`."""
    for name, value in given.items():
        refuse_outside(f"--{name.replace('_', '-')}", value, *_RANGES[name])


def refuse_outside(option: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise RegraspError(f"{option} is {value}. Give {low:,} to {high:,}.")


def refuse_unknown(option: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise RegraspError(f"{option} {value}: that is not known. {suggestion(str(value), choices)}")
