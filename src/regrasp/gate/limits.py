"""The gate's limits, and the TOML file that sets them."""

import json
import math
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from regrasp.files.text import read_settings
from regrasp.gate.constants import SHORT_S
from regrasp.model.errors import RegraspError
from regrasp.model.wording import suggestion

_EXAMPLES = {"min_duration_s": SHORT_S, "outlier_z": 6.0}
_RANGE_EXAMPLE = '# "observation.state".elbow_flex = [-100, 100]'


def _limit(default: float | None, section: str, meaning: str, *, measured_with: bool = False) -> Any:
    return field(default=default, metadata={"section": section, "meaning": meaning, "measured_with": measured_with})


@dataclass(frozen=True)
class Limits:
    """A share is of a channel's usual travel in one episode. A factor is against what its peers usually show.

    `ranges` maps a stream, then a channel's name or number, to its lowest and highest allowed value.
    """

    pause_s: float = _limit(2.0, "stillness", "How much longer than the usual one a pause may be")
    idle_s: float = _limit(2.5, "stillness", "How much longer than the usual one a wait at either end may be")
    still_share: float = _limit(
        0.02, "stillness", "A joint is still if it moves less in 0.5 s, unless it creeps steadily"
    )
    spike_share: float = _limit(0.15, "spikes", "Smallest spike or jump that is reported")
    spike_factor: float = _limit(3.0, "spikes", "It must also be this many times the channel's usual roughness")
    spike_reject_share: float = _limit(0.75, "spikes", "A spike this large rejects the episode")
    range_slack_share: float = _limit(0.01, "ranges", "How far past a declared limit a value may go, of that range")
    false_alarms: float = _limit(0.02, "outliers", "The share of sound episodes that comparisons with peers may flag")
    outlier_z: float | None = _limit(
        None, "outliers", "If it is set, the robust z-score beyond which a length, a value or noise is unusual"
    )
    min_peers: float = _limit(5, "outliers", "Fewest episodes of a task and robot that are needed to say what is usual")
    gap_periods: float = _limit(
        1.5, "timing", "Longest step between frames, in frame periods, unless the whole dataset has such steps"
    )
    gap_reject_s: float = _limit(0.5, "timing", "A gap this long rejects the episode")
    rate_share: float = _limit(0.1, "timing", "How far an episode's rate may be from the dataset's")
    camera_skew_ms: float = _limit(10.0, "timing", "How far apart two cameras' capture times may be")
    min_duration_s: float | None = _limit(None, "completeness", "If it is set, a shorter episode is rejected")
    length_slack_frames: float = _limit(
        2, "completeness", "By how many frames a video's length may differ from its table's"
    )
    black_level: float = _limit(
        24, "completeness", "A frame is black if no part is brighter than this, out of 255", measured_with=True
    )
    frozen_s: float = _limit(
        0.25, "completeness", "Longest time that a picture, the state or the commands may stand still during motion"
    )
    picture_reject_s: float = _limit(
        1.0, "completeness", "Black or frozen video, or a frozen state, rejects the episode if it lasts this long"
    )
    camera_lag_ms: float = _limit(
        50.0, "lag", "How far a camera may lag behind the joints, or differ from its usual lag"
    )
    action_lag_ms: float = _limit(60.0, "lag", "How far the lag from action to state may be from the usual one")
    camera_move_share: float = _limit(
        0.025, "pictures", "How far a fixed camera's view may move, of the picture's width"
    )
    exposure_factor: float = _limit(1.7, "pictures", "How much darker or brighter than usual a picture may be")
    focus_factor: float = _limit(1.35, "pictures", "How much less sharp than usual a picture may be")
    chatter_reversals: float = _limit(3, "sensors", "How often a gripper may reverse in one second")
    trait_share: float = _limit(0.8, "dataset", "A fault in this share of the episodes is shown in one line")
    stats_share: float = _limit(
        0.05, "dataset", "How far declared statistics may be from the data's", measured_with=True
    )
    ranges: Mapping[str, Mapping[str, tuple[float, float]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 <= self.false_alarms < 1:
            raise RegraspError(f"false_alarms is {self.false_alarms}. Write a share under 1, such as 0.02 for 2%.")

    @classmethod
    def from_file(cls, path: str | Path, over: "Limits | None" = None) -> "Limits":
        """Read a TOML file like the one `to_toml` writes. What it leaves out stays as in `over`, or at its default."""
        document, base = read_settings(path, "regrasp limits"), over or cls()
        sections = cls().to_json()
        values: dict[str, Any] = {**base.numbers(), "ranges": {name: dict(own) for name, own in base.ranges.items()}}
        for section, entries in document.items():
            if section not in sections or not isinstance(entries, dict):
                raise RegraspError(f"{path}: {_misplaced(section, sections, sections)}")
            for key, value in entries.items():
                if section == "ranges" and isinstance(value, dict | list):
                    _add_ranges(values["ranges"], (key,), value, path)
                elif key not in sections[section]:
                    raise RegraspError(f"{path}: in [{section}], {_misplaced(key, sections[section], sections)}")
                elif not _is_number(value) or value < 0:
                    raise RegraspError(f"{path}: {key} is {value!r}. Write a number of 0 or more, without quotes.")
                else:
                    values[key] = value
        values["ranges"] = {name: own for name, own in values["ranges"].items() if own}
        return cls(**values)

    @classmethod
    def from_json(cls, sections: Mapping[str, Mapping[str, Any]]) -> "Limits":
        saved = {key: value for entries in sections.values() for key, value in entries.items()}
        ranges = {
            stream: {channel: tuple(pair) for channel, pair in pairs.items()}
            for stream, pairs in sections.get("ranges", {}).items()
            if isinstance(pairs, dict)
        }
        if "false_alarms" not in saved and saved.get("outlier_z") == _EXAMPLES["outlier_z"]:
            del saved["outlier_z"]  # The first release saved its default as if someone had set it.
        return cls(**{key: saved[key] for key in cls().numbers() if key in saved}, ranges=ranges)

    @property
    def shortest_s(self) -> float:
        return SHORT_S if self.min_duration_s is None else self.min_duration_s

    def numbers(self) -> dict[str, Any]:
        return {limit.name: getattr(self, limit.name) for limit in fields(self) if limit.metadata}

    def measured_with(self) -> dict[str, float]:
        """The limits on which measurements depend; the others only judge them."""
        return {f.name: float(getattr(self, f.name)) for f in fields(self) if f.metadata.get("measured_with")}

    def to_json(self) -> dict[str, dict[str, Any]]:
        sections: dict[str, dict[str, Any]] = {}
        for limit in fields(self):
            if limit.metadata:
                sections.setdefault(limit.metadata["section"], {})[limit.name] = getattr(self, limit.name)
        sections["ranges"] |= {
            stream: {c: list(pair) for c, pair in pairs.items()} for stream, pairs in self.ranges.items()
        }
        return sections

    def to_toml(self) -> str:
        meanings = {limit.name: limit.metadata.get("meaning") for limit in fields(self)}
        lines = []
        for section, entries in self.to_json().items():
            lines.append(f"[{section}]")
            for key, value in entries.items():
                if isinstance(value, dict):
                    lines += [f"{json.dumps(key)}.{json.dumps(channel)} = {pair}" for channel, pair in value.items()]
                else:
                    setting = f"# {key} = {_EXAMPLES[key]}" if value is None else f"{key} = {value}"
                    lines.append(f"{setting:<30} # {meanings[key]}")
            lines += [_RANGE_EXAMPLE, ""] if section == "ranges" and not self.ranges else [""]
        return "\n".join(lines)


@dataclass(frozen=True)
class _Budgeted:
    limits: "GivenLimits"
    false_alarms: float


GivenLimits = Limits | _Budgeted | str | os.PathLike[str] | None
"""Limits, or the path of a TOML file with some; or either of them `with_budget`."""


def with_budget(limits: GivenLimits, false_alarms: float | None) -> GivenLimits:
    """The budget is laid over the others only in `as_limits`, once it is known which of them a store keeps."""
    return limits if false_alarms is None else _Budgeted(limits, Limits(false_alarms=false_alarms).false_alarms)


def as_limits(limits: GivenLimits, saved: Limits | None = None) -> Limits:
    """A file changes only the limits that it names. The others stay as `saved`, or at their defaults."""
    if isinstance(limits, _Budgeted):
        return replace(as_limits(limits.limits, saved), false_alarms=limits.false_alarms)
    if isinstance(limits, Limits):
        return limits
    return (saved or Limits()) if limits is None else Limits.from_file(Path(limits), over=saved)


def _misplaced(name: str, valid: Collection[str], sections: Mapping[str, Collection[str]]) -> str:
    home = next((section for section, entries in sections.items() if name in entries), None)
    return f"{name} belongs under [{home}]." if home else f"{name} is not known. {suggestion(name, valid)}"


def _add_ranges(
    ranges: dict[str, dict[str, tuple[float, float]]], keys: tuple[str, ...], value: object, path: str | Path
) -> None:
    if isinstance(value, dict):
        for key, inner in value.items():
            _add_ranges(ranges, (*keys, key), inner, path)
    elif len(keys) != 2:
        raise RegraspError(
            f"{path}: ranges.{'.'.join(keys)} needs a stream and a channel, each in quotes if it has dots: "
            + _RANGE_EXAMPLE.removeprefix("# ")
        )
    elif value == []:
        ranges.get(keys[0], {}).pop(keys[1], None)
    elif isinstance(value, list) and len(value) == 2 and all(map(_is_number, value)) and value[0] < value[1]:
        ranges.setdefault(keys[0], {})[keys[1]] = value[0], value[1]
    else:
        raise RegraspError(f"{path}: ranges.{'.'.join(keys)} is {value!r}. Write [lowest, highest], or [] for none.")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.inf
