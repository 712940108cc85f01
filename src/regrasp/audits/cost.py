"""What the data cost, how it grows, how much is simulated, and whether a pilot batch is good enough to go on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from regrasp.audits.calibration import RigChange
from regrasp.audits.common import Section, combined, share
from regrasp.audits.plan import CollectionPlan
from regrasp.catalog.episode_table import EpisodeTable, Floats


@dataclass(frozen=True)
class MonthStorage:
    month: str
    bytes: int
    total_bytes: int


@dataclass(frozen=True)
class Cost:
    usd_per_hour: float
    recorded_hours: float
    reset_hours: float
    resets_unknown: int
    usable_hours: float
    not_checked: int
    usd: float
    usd_per_usable_hour: float | None
    usd_per_usable_episode: float | None
    usd_per_episode: float | None
    storage: list[MonthStorage]
    real_episodes: int
    unstated_episodes: int
    simulated_episodes: int
    simulated_share: float | None
    simulators: dict[str, int]


@dataclass(frozen=True)
class PilotCriterion:
    """`met` is `None` where too few episodes are checked to tell."""

    name: str
    value: float | None
    limit: float
    met: bool | None


@dataclass(frozen=True)
class Pilot:
    decision: Literal["go", "no-go", "undecided"]
    criteria: list[PilotCriterion]


def resets_s(table: EpisodeTable, plan: CollectionPlan) -> Floats:
    """The pause after each episode until its operator's next on that rig; 0 before a break, NaN if untimed."""
    starts, lanes = table.started_s, combined(table, "rig", "operator")
    rows = np.flatnonzero(np.isfinite(starts))
    rows = rows[np.lexsort((starts[rows], lanes[rows]))]
    pauses = starts[rows][1:] - (starts + table.numbers("duration_s"))[rows][:-1]
    resets = np.where(np.isfinite(starts), 0.0, np.nan)
    resets[rows[:-1]] = np.where((np.diff(lanes[rows]) == 0) & (pauses <= plan.longest_reset_s), pauses.clip(0), 0)
    return resets


def audit_cost(
    table: EpisodeTable, plan: CollectionPlan, bytes_by_month: Mapping[str, int], resets: Floats
) -> Section[Cost]:
    """Simulated episodes cost no rig's time. An episode that has not been checked is neither usable nor not.

    Resets are paid for too. For a source that records no times, hours and costs rest on its assumed rate.
    """
    lengths, is_simulated = table.numbers("duration_s"), table.is_simulated
    is_judged, is_usable = ~is_simulated & table.knows("verdict"), ~is_simulated & table.is_usable
    usd = (lengths + np.nan_to_num(resets)) / 3600 * plan.usd_per_hour
    simulators = table.tally("simulator", is_simulated)
    totals = np.cumsum([bytes_by_month[month] for month in sorted(bytes_by_month)]).tolist()
    data = Cost(
        usd_per_hour=plan.usd_per_hour,
        recorded_hours=lengths[~is_simulated].sum() / 3600,
        reset_hours=np.nansum(resets[~is_simulated]) / 3600,
        resets_unknown=int((~is_simulated & np.isnan(resets)).sum()),
        usable_hours=lengths[is_usable].sum() / 3600,
        not_checked=int((~table.knows("verdict")).sum()),
        usd=usd[~is_simulated].sum(),
        usd_per_usable_hour=share(usd[is_judged].sum(), lengths[is_usable].sum() / 3600),
        usd_per_usable_episode=share(usd[is_judged].sum(), is_usable.sum()),
        usd_per_episode=share(usd[~is_simulated].sum(), (~is_simulated).sum()),
        storage=[
            MonthStorage(month=month, bytes=bytes_by_month[month], total_bytes=total)
            for month, total in zip(sorted(bytes_by_month), totals, strict=True)
        ],
        real_episodes=int((table.equals("simulated", "false") & ~is_simulated).sum()),
        unstated_episodes=int((~table.knows("simulated") & ~is_simulated).sum()),
        simulated_episodes=int(is_simulated.sum()),
        simulated_share=share(is_simulated.sum(), len(table)),
        simulators=simulators,
    )
    return Section(data, [])


def judge_pilot(table: EpisodeTable, plan: CollectionPlan, cost: Cost, changes: Sequence[RigChange]) -> Pilot:
    """`go` needs every criterion. With too few checked episodes there is no decision, unless logging already fails."""
    checked = int(table.knows("verdict").sum())
    is_enough = checked >= max(plan.pilot_episodes, 1)
    usable, per_hour = share(table.is_usable.sum(), checked), cost.usd_per_usable_hour
    logged = float((table.knows("calibration") & table.knows("operator") & table.knows("scene")).mean())
    unlogged = sum(not change.logged for change in changes)
    most_usd, is_paid = plan.pilot_cost_factor * plan.usd_per_hour, cost.recorded_hours > 0
    is_cheap = not is_paid or (per_hour is not None and per_hour <= most_usd)
    criteria: list[tuple[str, float | None, float, bool | None]] = [
        ("checked_episodes", checked, plan.pilot_episodes, is_enough or None),
        (
            "usable_share",
            usable,
            plan.pilot_usable_share,
            (usable or 0) >= plan.pilot_usable_share if is_enough else None,
        ),
        ("context_share", logged, plan.pilot_context_share, logged >= plan.pilot_context_share),
        ("unlogged_changes", unlogged, 0, not unlogged if is_enough else None),
        ("usd_per_usable_hour", per_hour, most_usd, is_cheap if is_enough else None),
    ]
    met = [is_met for *_, is_met in criteria]
    return Pilot(
        "no-go" if False in met else "undecided" if None in met else "go", [PilotCriterion(*row) for row in criteria]
    )
