"""Calibrations: how old they were, which changes were never logged, and rigs without hardware timestamps."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from regrasp.audits.common import MOST_LISTED, Diagnosis, Section, finite, runs_of
from regrasp.audits.plan import CollectionPlan
from regrasp.catalog.episode_table import EpisodeTable, Floats, Ints, Mask, parse_time
from regrasp.model.finding import Finding
from regrasp.model.wording import count_of, some_of

_DAY_S = 86400
_NEARBY_EPISODES = 2  # A change is logged if its rig's calibration changes within so many episodes of it.
_NEED_NO_CALIBRATION = ("exposure", "lost_focus", "covered_lens", "swapped_colours")


@dataclass(frozen=True)
class RigChange:
    """A change that the gate saw from the episode `since`, and whether a new calibration was `logged` near it."""

    since: str
    source_index: int | None
    check: str
    stream: str | None
    message: str
    rig: str | None = None
    logged: bool = False


@dataclass(frozen=True)
class RigCalibration:
    """`calibration` and `age_days` are those of its last use, and `hardware_timestamps` is a share of episodes."""

    rig: str | None
    episodes: int
    calibration: str | None
    age_days: float | None
    too_old: int
    none_logged: int
    changes_logged: int
    hardware_timestamps: float


@dataclass(frozen=True)
class CalibrationAudit:
    none_logged: int
    too_old: int
    changes_logged: int
    max_age_days: float
    age_unknown: int
    changes_seen: list[RigChange]
    rigs: list[RigCalibration]


def audit_calibration(
    table: EpisodeTable, chosen: Mask, plan: CollectionPlan, findings: Sequence[Finding], is_stamped: Mask
) -> Section[CalibrationAudit]:
    """Only the `chosen` are counted, but a calibration's first use and its changes are found from all of `table`.

    `findings` are the gate's on whole datasets. `is_stamped` is where every state and camera has hardware times.
    """
    names, calibrations, rigs = table.groups("calibration").names, table.codes("calibration"), table.codes("rig")
    ages, detected = _ages_days(table), _changes_seen(table, chosen, findings)
    rows_by_rig = list[RigCalibration]()
    for rows in runs_of(table, rigs + 1):
        rig = table.groups("rig").names[rigs[rows[0]]] if rigs[rows[0]] >= 0 else None
        known = np.flatnonzero(calibrations[rows] >= 0)
        changes = known[1:][np.diff(calibrations[rows[known]]) != 0]
        for number, change in enumerate(detected):
            if rigs[row := table.row_of[change.since]] == rigs[rows[0]]:
                distances = np.abs(changes - np.flatnonzero(rows == row)[0])
                detected[number] = replace(change, rig=rig, logged=bool((distances <= _NEARBY_EPISODES).any()))
        if not len(own := rows[chosen[rows]]):
            continue
        logged = own[calibrations[own] >= 0]
        rows_by_rig.append(
            RigCalibration(
                rig=rig,
                episodes=len(own),
                calibration=names[calibrations[logged[-1]]] if len(logged) else None,
                age_days=finite(ages[logged[-1]]) if len(logged) else None,
                too_old=int((ages[own] > plan.calibration_days).sum()),
                none_logged=len(own) - len(logged),
                changes_logged=int(chosen[rows[changes]].sum()),
                hardware_timestamps=float(is_stamped[own].mean()),
            )
        )
    data = CalibrationAudit(
        none_logged=sum(row.none_logged for row in rows_by_rig),
        too_old=sum(row.too_old for row in rows_by_rig),
        changes_logged=sum(row.changes_logged for row in rows_by_rig),
        max_age_days=plan.calibration_days,
        age_unknown=int((chosen & (calibrations >= 0) & ~np.isfinite(ages)).sum()),
        changes_seen=detected,
        rigs=sorted(rows_by_rig, key=lambda row: -row.episodes),
    )
    return Section(data, list(_diagnose(data, table, int(chosen.sum()))))


def _ages_days(table: EpisodeTable) -> Floats:
    """From the date in a calibration's name, else from its first use on that rig."""
    codes: Ints = table.codes("calibration")
    dates = (re.search(r"(20\d\d)-?(\d\d)-?(\d\d)", name) for name in table.groups("calibration").names)
    made_s = np.array([*(parse_time("-".join(date.groups())) if date else np.nan for date in dates), np.nan])[codes]
    pairs = np.where(codes >= 0, codes * (len(table) + 1) + table.codes("rig") + 1, -1)
    for rows in runs_of(table, pairs, ~np.isfinite(made_s)):
        made_s[rows] = table.dated_s[rows[0]]
    return np.asarray((table.dated_s - made_s) / _DAY_S)


def _changes_seen(table: EpisodeTable, chosen: Mask, findings: Sequence[Finding]) -> list[RigChange]:
    numbers = table.values("source_index") if findings else []
    return [
        RigChange(since, numbers[table.row_of[since]], finding.check, finding.stream, finding.message)
        for finding in findings
        if (since := finding.evidence.get("since_id")) in table.row_of
        and chosen[table.row_of[since]]
        and finding.check not in _NEED_NO_CALIBRATION
    ][: MOST_LISTED * 20]


def _diagnose(data: CalibrationAudit, table: EpisodeTable, episodes: int) -> Iterator[Diagnosis]:
    if data.none_logged:
        message = f"{data.none_logged:,} of {episodes:,} episodes name no calibration. Label them `calibration=DATE`."
        yield Diagnosis("calibration_missing", message)
    if data.too_old:
        yield Diagnosis(
            "calibration_old",
            f"The calibration was over {data.max_age_days:g} days old in {count_of(data.too_old, 'episode')}. "
            "Calibrate more often.",
        )
    changes = (change for change in data.changes_seen if not change.logged)
    if found := [f"{c.check.replace('_', ' ')} from episode {table.name_of(table.row_of[c.since])}" for c in changes]:
        yield Diagnosis(
            "change_not_logged",
            f"The rig changed, and no new calibration is logged there: {some_of(found)}. Set the rig up as it was, "
            "or calibrate it again.",
        )
    if rigs := [row.rig or "the unnamed rig" for row in data.rigs if row.hardware_timestamps < 1]:
        yield Diagnosis(
            "no_hardware_timestamps",
            f"Record the cameras' own timestamps, so that a late camera shows. They are missing on: {some_of(rigs)}.",
            is_problem=False,
        )
