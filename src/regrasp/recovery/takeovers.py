"""What follows from an episode's takeovers: the lead-up to each, and whether the recovery held."""

from collections.abc import Sequence
from dataclasses import dataclass

from regrasp.catalog.recorded import SAME_S
from regrasp.formats.control import Stretch
from regrasp.model.errors import RegraspError

LEAD_UP_S, HOLD_S = 2.0, 5.0
_MOST_S = 3600


@dataclass(frozen=True)
class Takeover:
    """Attributes:
    lead_up_s: Where the policy's lead-up starts; `start_s` if it has none.
    handed_back: False if the episode ends during it.
    held: `None` if the policy never got its turn, or the recording cannot tell.
    """

    start_s: float
    end_s: float
    reason: str | None
    lead_up_s: float
    handed_back: bool
    held: bool | None


def follow_takeovers(
    spans: Sequence[Stretch],
    duration_s: float,
    outcome: str | None,
    lead_up_s: float = LEAD_UP_S,
    hold_s: float = HOLD_S,
) -> list[Takeover]:
    """A recovery held if no takeover follows within `hold_s`, and the episode does not fail after it."""
    found = []
    for number, span in enumerate(spans):
        is_last, handed_back = number == len(spans) - 1, span.end_s < duration_s - SAME_S
        lasted = (duration_s if is_last else spans[number + 1].start_s) - span.end_s >= hold_s - SAME_S
        held: bool | None = lasted
        if is_last:
            held = None if not handed_back else outcome == "success" if outcome else lasted or None
        earliest_s = min(spans[number - 1].end_s if number else 0.0, span.start_s)
        found.append(
            Takeover(span.start_s, span.end_s, span.name, max(span.start_s - lead_up_s, earliest_s), handed_back, held)
        )
    return found


def is_all_human(spans: Sequence[Stretch] | Sequence[Takeover], duration_s: float) -> bool:
    return bool(spans) and sum(span.end_s - span.start_s for span in spans) >= duration_s - SAME_S


def checked_seconds(option: str, seconds: float) -> float:
    if not 0 <= seconds <= _MOST_S:
        raise RegraspError(f"{option} is {seconds:g}. Give seconds, from 0 to {_MOST_S:,}.")
    return float(seconds)
