"""What a dataset card says about one part of a release. It names no person and no path."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from regrasp.catalog.copies import twin_groups
from regrasp.catalog.episode_table import EpisodeTable, effective_number
from regrasp.catalog.origins import Clearance
from regrasp.catalog.purposes import PURPOSES, REASONS
from regrasp.store import views
from regrasp.store.records import Record, read_summaries
from regrasp.store.store import Snapshot

COVERAGE_KEYS = (
    "scene",
    "lighting",
    "background",
    "table_height_m",
    "clutter",
    "operator",
    "objects",
    "rig",
    "session",
)
_SETTINGS = ("purpose", "use", "split", "recipe", "recovery", "approved_by", "waivers", "message")
_STREAMS = """SELECT name, role, dtype, shape, clock, count(*) AS n FROM streams WHERE name <> 'task'
    GROUP BY ALL ORDER BY ALL"""
_FINDINGS = """SELECT check_name AS name, severity, count(DISTINCT episode) AS n FROM findings
    WHERE severity <> 'info' GROUP BY ALL ORDER BY n DESC, name, severity"""


def describe_part(
    snapshot: Snapshot,
    record: Record,
    part: str,
    table: EpisodeTable,
    everything: EpisodeTable,
    clearance: Clearance,
    twins: list[list[str]],
) -> dict[str, Any]:
    """`snapshot` is at the release's commit. `table` has the part's episodes, and `everything` the store's."""
    details, recipes = record.details, [record.recipes.get(episode, {}) for episode in table.ids]
    verdicts = [own.get("verdict", verdict) for own, verdict in zip(recipes, table.values("verdict"), strict=True)]
    licensing = clearance.to_json()
    licensing["sources"] = [
        {**source, "location": source["location"] if source["location"].startswith("hf://") else None}
        for source in licensing["sources"]
    ]
    licensing["terms"] = {name: {**terms, "note": ""} for name, terms in licensing["terms"].items()}
    licensing["flags"] = [flag["message"] for flag in licensing["flags"]]
    splits = [key.removeprefix("split/") for key in record.cites]
    is_play = table.equals("regime", "play")
    return {
        "release": record.name,
        "part": part,
        "commit": record.commit,
        "annotations": dict(record.annotations),
        **{key: details.get(key) for key in _SETTINGS},
        "held_out_by": [
            key for name in splits for key in read_summaries(snapshot, "split")[name].details.get("by", ())
        ],
        "parts": {name: len(ids) for name, ids in record.parts.items()},
        "hours": _hours(table),
        "is_weighted": any("weight" in own for own in recipes),
        "tallies": {key: table.tally(key) for key in ("task", "regime", "outcome", "embodiment", "simulated")},
        "streams": _counted(snapshot, _STREAMS, table),
        "gate": {
            "verdicts": table.with_columns({"verdict": verdicts}).tally("verdict"),
            "overruled": int((table.equals("verdict", "pass") & ~table.equals("gate_verdict", "pass")).sum()),
            "repaired": sum("repairs" in own for own in recipes),
            "findings": _counted(snapshot, _FINDINGS, table),
            "left_out": {REASONS.get(why, why): count for why, count in details.get("left_out", {}).items()},
        },
        "coverage": [_coverage(table, table.best_key(key)) for key in COVERAGE_KEYS],
        "licensing": licensing,
        "play": _play(snapshot, record, table.take(is_play), everything, twins) if is_play.any() else None,
    }


def _counted(snapshot: Snapshot, sql: str, among: EpisodeTable) -> list[dict[str, Any]]:
    """Its last column becomes `episodes` only here, since a query with that word builds the view of that name."""
    rows = views.query(snapshot, sql, only=among.ids)
    return list(rows.rename_columns([*rows.schema.names[:-1], "episodes"]).to_pylist())


def _hours(table: EpisodeTable) -> float:
    return float(table.numbers("duration_s").sum() / 3600)


def _coverage(table: EpisodeTable, key: str) -> dict[str, str | float]:
    counts = table.groups(key).counts()
    known = int(table.knows(key).sum())
    return {"key": key, "values": int((counts > 0).sum()), "effective": effective_number(counts), "episodes": known}


def _play(
    snapshot: Snapshot, record: Record, play: EpisodeTable, everything: EpisodeTable, twins: list[list[str]]
) -> dict[str, Any]:
    is_task, is_released = ~everything.equals("regime", "play"), everything.mask_of(record.episodes)
    held_out = everything.mask_of(one for part, ids in record.parts.items() if part != "train" for one in ids)
    is_copy = np.zeros(len(play), bool)
    groups = twin_groups(play, twins)
    is_copy[np.delete(groups.rows, np.unique(groups.codes, return_index=True)[1])] = True
    return {
        "episodes": len(play),
        "hours": _hours(play),
        "explorers": play.tally("explorer"),
        "policies": play.tally("policy"),
        "operators": len(play.groups("operator").names),
        "embodiments": play.tally("embodiment"),
        "streams": _counted(snapshot, _STREAMS, play),
        **_continuity(play),
        "near_duplicate_hours": _hours(play.take(is_copy)),
        "task_episodes_in_training": int((is_task & is_released & ~held_out).sum()),
        "task_episodes_held_out": everything.tally("task", is_task & held_out),
        "task_episodes_outside": int((is_task & ~is_released).sum()),
        "objectives": {name: purpose.meaning for name, purpose in PURPOSES.items() if purpose.keeps_play},
    }


def _continuity(play: EpisodeTable) -> Mapping[str, float]:
    """Episodes of one rig whose times overlap are windows on one recording."""
    starts, lengths, rigs = play.started_s, play.numbers("duration_s"), play.codes("rig")
    timed = np.flatnonzero(np.isfinite(starts))
    distinct_s, longest_s, rig, first, end = 0.0, 0.0, None, 0.0, 0.0
    for row in timed[np.lexsort((starts[timed], rigs[timed]))].tolist():
        if rigs[row] != rig or starts[row] > end + 0.5:
            rig, first, end = rigs[row], starts[row], starts[row]
        distinct_s += max(starts[row] + lengths[row] - max(end, starts[row]), 0)
        end = max(end, starts[row] + lengths[row])
        longest_s = max(longest_s, end - first)
    return {
        "continuous_hours": float(distinct_s / 3600),
        "overlapping_hours": float(max(lengths[timed].sum() - distinct_s, 0) / 3600),
        "untimed_hours": float(lengths[~np.isfinite(starts)].sum() / 3600),
        "longest_stretch_s": float(max(longest_s, lengths.max())),
    }
