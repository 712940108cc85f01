"""The words that the terminal and the page share for interventions."""

from collections.abc import Mapping
from typing import Any

Row = Mapping[str, Any]

FIGURES = {
    "autonomous_success": "autonomous success",
    "takeovers_per_episode": "takeovers an episode",
    "takeovers_per_minute": "takeovers a minute",
    "human_time_share": "time under human control",
    "time_to_first_takeover_s": "seconds to first takeover",
    "recovery_success": "recoveries that held",
    "successes_per_hour": "successes an hour",
}
SHARES = ("autonomous_success", "human_time_share", "recovery_success")


def estimate_text(key: str, row: Row) -> str:
    value, interval = row[key]["value"], row[key]["interval"]
    if value is None:
        return "unknown" if row["takeovers"] or key not in ("time_to_first_takeover_s", "recovery_success") else "none"
    form = ".0%" if key in SHARES else ",.0f" if value >= 100 else ".1f" if value >= 10 or key.endswith("_s") else ".2f"
    return f"{value:{form}}" + (f" ({interval[0]:{form}} to {interval[1]:{form}})" if interval else "")


def phase_text(group: Row) -> str:
    return f"{group['phase_number']} ({group['phase']})" if group["phase_number"] else group["phase"] or "unknown"


def rounds_text(group: Row) -> str:
    return " then ".join(f"{one['takeovers']:,}" for one in group["rounds"][-2:])


def change_text(group: Row) -> str:
    is_doubtful = group["change"] not in (None, "steady") and not group["change_is_clear"]
    return (group["change"] or "") + (", may be chance" if is_doubtful else "")
