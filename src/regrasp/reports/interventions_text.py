"""The words that the terminal and the page share for interventions."""

from regrasp.recovery.estimates import Statistic
from regrasp.recovery.interventions import TakeoverGroup
from regrasp.recovery.rounds import RoundSummary

FIGURES = {
    "autonomous_success": "autonomous success",
    "takeovers_per_episode": "takeovers an episode",
    "takeovers_per_minute": "takeovers a minute",
    "human_time_share": "time under human control",
    "time_to_first_takeover_s": "seconds to first takeover",
    "recovery_success": "policy went on alone afterwards",
    "successes_per_hour": "successes an hour",
}
SHARES = ("autonomous_success", "human_time_share", "recovery_success")


def estimate_text(key: str, summary: RoundSummary) -> str:
    is_moot = not summary.takeovers and key in ("time_to_first_takeover_s", "recovery_success")
    return "none" if is_moot else statistic_text(key, getattr(summary, key))


def statistic_text(key: str, statistic: Statistic) -> str:
    value, interval = statistic.value, statistic.interval
    if value is None:
        return "unknown"
    form = ".0%" if key in SHARES else ",.0f" if value >= 100 else ".1f" if value >= 10 or key.endswith("_s") else ".2f"
    return f"{value:{form}}" + (f" ({interval[0]:{form}} to {interval[1]:{form}})" if interval else "")


def phase_text(group: TakeoverGroup) -> str:
    return f"{group.phase_number} ({group.phase})" if group.phase_number else group.phase or "unknown"


def rounds_text(group: TakeoverGroup) -> str:
    return " then ".join(f"{one.takeovers:,}" for one in group.rounds[-2:])


def change_text(group: TakeoverGroup) -> str:
    is_doubtful = group.change not in (None, "steady") and not group.change_is_clear
    return (group.change or "") + (", may be chance" if is_doubtful else "")
