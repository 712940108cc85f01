"""An option that cannot take effect is refused. Ignoring it would leave the user believing in it."""

from collections.abc import Mapping

from regrasp.model.errors import RegraspError


def refuse_without(needed: str, given: Mapping[str, object]) -> None:
    """`given` says of each option whether it was given. Call it where `needed` was not."""
    for option in filter(given.get, given):
        raise RegraspError(f"{option} does nothing without {needed}. Add that, or leave it out.")


def refuse_with(other: str, given: Mapping[str, object]) -> None:
    for option in filter(given.get, given):
        raise RegraspError(f"{option} does nothing with {other}. Leave one of them out.")
