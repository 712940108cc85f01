"""A collection programme's plan: the diversity budget, and the limits that an audit holds it to."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from regrasp.files.text import read_settings
from regrasp.model.errors import RegraspError
from regrasp.model.wording import suggestion
from regrasp.store.store import Change, Snapshot

AXES = ("volume", "scene", "task_tail", "embodiment")
_DOCUMENT = "plan", "collection"


def _setting(default: float | str, section: str, meaning: str, most: float = math.inf) -> Any:
    return field(default=default, metadata={"section": section, "meaning": meaning, "most": most})


@dataclass(frozen=True)
class CollectionPlan:
    volume: float = _setting(40, "budget", "Percent of episodes that repeat a known condition")
    scene: float = _setting(35, "budget", "Percent in a setting that is new for their task")
    task_tail: float = _setting(20, "budget", "Percent that are rare tasks or recoveries")
    embodiment: float = _setting(5, "budget", "Percent on another robot than the main one")
    max_drift: float = _setting(15, "budget", "Percent of episodes that may be of another kind than planned")
    repeats: float = _setting(50, "credit", "A setting is new for this many episodes of a task")
    rare_task_share: float = _setting(0.1, "credit", "A rare task has under this share of the commonest's episodes", 1)
    main_embodiment: str = _setting("", "credit", "The main robot; by default the commonest")
    min_scenes: float = _setting(10, "diversity", "Lowest effective number of scenes")
    qualification_task: str = _setting("", "operators", "The task or task_script on which operators qualify")
    qualification_episodes: float = _setting(10, "operators", "Attempts in a row that are judged together")
    qualification_share: float = _setting(0.8, "operators", "Share of those that must be usable", 1)
    session_cap_min: float = _setting(60, "operators", "Longest that a session may be, in minutes")
    calibration_days: float = _setting(30, "calibration", "Oldest that a calibration may be when it is used")
    usd_per_hour: float = _setting(118, "cost", "What an hour of a rig and its operator costs")
    longest_reset_s: float = _setting(600, "cost", "A longer pause between two episodes is a break, and not counted")
    pilot_episodes: float = _setting(20, "pilot", "Fewest checked episodes for a decision")
    pilot_usable_share: float = _setting(0.8, "pilot", "Lowest share of usable episodes", 1)
    pilot_context_share: float = _setting(0.95, "pilot", "Lowest share with calibration, operator and scene logged", 1)
    pilot_cost_factor: float = _setting(3, "pilot", "Most that a usable hour may cost, in hours paid")

    @property
    def shares(self) -> dict[str, float]:
        """They add up to 1, even for 33.3 three times."""
        return {axis: getattr(self, axis) / sum(getattr(self, one) for one in AXES) for axis in AXES}

    @classmethod
    def from_file(cls, location: str) -> "CollectionPlan":
        """What it leaves out keeps its default. Settings may stand outside their sections."""
        settings, values = {setting.name: setting for setting in fields(cls)}, {}
        for name, entry in read_settings(location, "regrasp plan").items():
            for key, value in entry.items() if isinstance(entry, dict) else [(name, entry)]:
                if (setting := settings.get(key.lower())) is None:
                    raise RegraspError(f"{location}: {key} is not known. {suggestion(key, settings)}")
                values[setting.name] = _checked(f"{location}: {key}", value, setting.default, setting.metadata["most"])
        plan = cls(**values)
        if not math.isclose(total := sum(getattr(plan, axis) for axis in AXES), 100, abs_tol=0.5):
            raise RegraspError(f"{location}: {', '.join(AXES)} add up to {total:g}. They are percent, so make it 100.")
        if min(plan.repeats, plan.qualification_episodes) < 1:
            raise RegraspError(f"{location}: repeats and qualification_episodes count episodes. Give 1 or more.")
        return plan

    def to_toml(self) -> str:
        sections: dict[str, list[str]] = {}
        for setting in fields(self):
            line = f"{setting.name} = {json.dumps(getattr(self, setting.name), ensure_ascii=False)}"
            sections.setdefault(setting.metadata["section"], []).append(f"{line:<30} # {setting.metadata['meaning']}")
        return "\n\n".join("\n".join([f"[{name}]", *lines]) for name, lines in sections.items())


PRESETS: Mapping[str, CollectionPlan] = {
    "default": CollectionPlan(),
    "cross-embodiment": CollectionPlan(volume=22, embodiment=23),
}


def saved_plan(snapshot: Snapshot) -> CollectionPlan | None:
    if (row := snapshot.document(*_DOCUMENT)) is None:
        return None
    saved = row["document"]["plan"]
    return CollectionPlan(**{one.name: saved[one.name] for one in fields(CollectionPlan) if one.name in saved})


def read_plan(snapshot: Snapshot) -> CollectionPlan:
    return saved_plan(snapshot) or CollectionPlan()


def write_plan(change: Change, plan: CollectionPlan, author: str) -> None:
    if plan != saved_plan(change.base):
        change.add_document(*_DOCUMENT, {"plan": asdict(plan), "author": author})


def _checked(subject: str, value: Any, default: Any, most: float) -> Any:
    if isinstance(default, str):
        if not isinstance(value, str):
            raise RegraspError(f"{subject} is {value!r}. Write text, in quotes.")
    elif isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= min(most, 1e12):
        bounds = "from 0 to 1" if most == 1 else "of 0 or more"
        raise RegraspError(f"{subject} is {value!r}. Write a number {bounds}, without quotes.")
    return value
