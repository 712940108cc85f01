"""Making one dataset's episodes fit a copy: names, conventions, rate, order of joints, and padding."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial

import numpy as np

from regrasp.align import conventions
from regrasp.align.channels import is_reordering, joined, reordered
from regrasp.align.clocks import nominal_rate, typical_step
from regrasp.align.commands import find_deltas
from regrasp.align.grid import to_rate
from regrasp.align.naming import ACTION, IMAGES, STATE, Groups, training_name, whole_name
from regrasp.align.recipe import Recipe
from regrasp.align.units import to_si, with_units
from regrasp.model.episode import TASK_STREAM, Episode
from regrasp.model.errors import ConventionError, UnwritableEpisodeError
from regrasp.model.stream import Camera, Role, Signal, Stream, StreamSpec

MASK = "mask."
JOINED_ORDER = "joined_order"
_ENDS = {"open-high": (0.0, 1.0), "closed-high": (1.0, 0.0)}


@dataclass(frozen=True, eq=False)
class EpisodeTransform:
    """Turns one dataset's episodes into the copy's: renames, converts, resamples and pads their streams.

    Attributes:
        groups: The copy's name for each stream, or for several that are joined.
        renames_others: Whether streams that are not in `groups` get LeRobot's kind of name too.
        like: For each stream, the one of the first dataset whose convention, units and order it takes.
        widths: The streams that are padded with zeros and get a mask, and their padded widths.
        masked_cameras: The cameras that an episode may lack.
        tags: Per-episode fields, unless the episode has its own.
        deltas: The channels of undescribed actions that were found to be deltas, for the dataset as a whole.
        depth_units: The depth images that must be converted, and their unit in the copy.
    """

    recipe: Recipe = field(default_factory=Recipe)
    groups: Groups = field(default_factory=dict)
    renames_others: bool = False
    dropped: frozenset[str] = frozenset()
    like: Mapping[str, StreamSpec] = field(default_factory=dict)
    widths: Mapping[str, int] = field(default_factory=dict)
    masked_cameras: frozenset[str] = frozenset()
    tags: Mapping[str, str | int | None] = field(default_factory=dict)
    deltas: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    depth_units: Mapping[str, str] = field(default_factory=dict)

    def keeps(self, name: str) -> bool:
        name, patterns = whole_name(name), self.recipe.features
        is_wanted = not patterns or name == TASK_STREAM or any(fnmatchcase(name, pattern) for pattern in patterns)
        return is_wanted and name not in self.dropped and not self.is_asked_to_drop(name)

    def is_asked_to_drop(self, name: str) -> bool:
        spellings, patterns = (name, name.removeprefix(IMAGES)), self.recipe.drop_features
        return name != TASK_STREAM and any(fnmatchcase(own, pattern) for pattern in patterns for own in spellings)

    def at_own_rates(self, episode: Episode) -> Episode:
        return self._finished(self._named(episode), episode.manifest.rate_hz, 0)

    def at_rate(self, episode: Episode, rate_hz: float, *, is_forced: bool) -> Episode:
        episode = self._named(episode)
        action = episode.streams.get(ACTION)
        if isinstance(action, Signal) and self._mode_of(action.spec) == "absolute":  # Before steps are dropped.
            absolute = conventions.with_mode(action, episode.signals(Role.STATE), "absolute", _rate_of(action, episode))
            episode = replace(episode, streams={**episode.streams, ACTION: absolute})
        essential = [name for name in episode.streams if whole_name(name) in (STATE, ACTION) and self.keeps(name)]
        deltas = partial(self._deltas_of, episodes=[episode], rate_hz=rate_hz)
        episode, plan = to_rate(episode, rate_hz, essential, self.recipe.max_gap_s, is_forced=is_forced, deltas=deltas)
        rules: dict[str, tuple[str, ...]] = {}
        for name in filter(self.keeps, plan.rules):
            rules[whole_name(name)] = tuple(dict.fromkeys((*rules.get(whole_name(name), ()), *plan.rules[name])))
        return replace(self._finished(episode, rate_hz, len(plan)), resampling=replace(plan, rules=rules))

    def with_deltas_of(self, samples: Sequence[Episode], rate_hz: float) -> "EpisodeTransform":
        """Settled from a few episodes, so that all of a dataset's follow one rule. Raises `ConventionError`."""
        named = [self._named(episode) for episode in samples]
        actions = {action.spec.name: action for episode in reversed(named) for action in episode.signals(Role.ACTION)}
        return replace(self, deltas={name: self._deltas_of(action, named, rate_hz) for name, action in actions.items()})

    def _deltas_of(self, action: Signal, episodes: Sequence[Episode], rate_hz: float) -> tuple[int, ...]:
        name = action.spec.name
        if name in self.deltas or not self.keeps(name):
            return self.deltas.get(name, ())
        is_rate_kept = is_same_rate(rate_hz, _rate_of(action, episodes[0]))
        recorded_as = self.groups.get(whole_name(name), (name,))
        return find_deltas(name, episodes, recorded_as=recorded_as, is_rate_kept=is_rate_kept)

    def specs_of(self, blank: Episode) -> dict[str, StreamSpec]:
        """What an episode with no samples turns into. Raises `ConventionError`."""
        return {name: stream.spec for name, stream in self.at_own_rates(blank).streams.items()}

    def _named(self, episode: Episode) -> Episode:
        """Parts that are on different clocks stay apart, as `name:0`, `name:1`."""
        streams: dict[str, Stream] = {}
        lead, used = episode.lead.spec.name, {member for members in self.groups.values() for member in members}
        others = {
            training_name(name, stream.spec) if self.renames_others else name: (name,)
            for name, stream in episode.streams.items()
            if name not in used
        }
        new_lead = None
        for name, members in {**others, **self.groups}.items():
            held = [episode.streams[member] for member in members if member in episode.streams]
            if len(held) < len(members) or (
                isinstance(held[0], Camera) and not self.keeps(name) and lead not in members
            ):
                continue
            for number, (member, stream) in enumerate(zip(members, held, strict=True)):
                own = name if len(members) == 1 else f"{name}:{number}"
                if name in (STATE, ACTION) and own != member and isinstance(stream, Signal) and stream.values.ndim > 2:
                    stream = joined(member, [stream])  # A pose's matrix, row by row.
                streams[own] = stream if own == member else replace(stream, spec=replace(stream.spec, name=own))
                new_lead = own if member == lead else new_lead
        streams = _joining(streams)
        attributes = {**self.tags, **episode.manifest.attributes}
        new_lead = new_lead if new_lead in streams else new_lead and whole_name(new_lead)
        manifest = replace(episode.manifest, attributes=attributes, lead=episode.manifest.lead and new_lead)
        order = {name: number for number, name in enumerate(self.groups)}
        ordered = sorted(streams, key=lambda name: order.get(whole_name(name), len(order)))
        return replace(episode, manifest=manifest, streams={name: streams[name] for name in ordered})

    def _finished(self, episode: Episode, rate_hz: float, frames: int) -> Episode:
        streams = _joining(dict(episode.streams))
        states = [s for s in streams.values() if isinstance(s, Signal) and s.spec.role is Role.STATE]
        finished: dict[str, Stream] = {}
        for name, stream in streams.items():
            if self.keeps(name):
                spec = stream.spec
                is_converted = (
                    spec.role in (Role.STATE, Role.ACTION) or spec.convention or any(spec.units or [spec.unit])
                )
                finished[name] = (
                    self._converted(stream, states, rate_hz) if isinstance(stream, Signal) and is_converted else stream
                )
        if not finished.keys() - {TASK_STREAM}:
            raise UnwritableEpisodeError("none of its streams is left")
        times_ns = next((s.times_ns for s in finished.values() if isinstance(s, Signal)), np.zeros(frames, np.int64))
        masks = {name: np.array([name in finished]) for name in sorted(self.masked_cameras)}
        clock = next(iter(finished.values())).clock
        for name, width in self.widths.items():
            held = finished.get(name)
            own = held.matrix if isinstance(held, Signal) else np.zeros((frames, 0))
            spec = StreamSpec(name, Role.ACTION if name.startswith(ACTION) else Role.STATE, "float32", (width,))
            finished[name] = Signal(
                spec, times_ns, clock, np.pad(own, ((0, 0), (0, width - own.shape[1]))).astype(np.float32)
            )
            masks[name] = np.arange(width) < own.shape[1]
        for name, mask in masks.items():
            spec = StreamSpec(MASK + name, Role.LABEL, "bool", mask.shape)
            finished[spec.name] = Signal(spec, times_ns, clock, np.tile(mask, (frames, 1)))
        return replace(episode, streams=finished)

    def _mode_of(self, spec: StreamSpec) -> str | None:
        like = self.like.get(spec.name)
        return self.recipe.actions or (like.convention.get("mode") if like and "mode" in spec.convention else None)

    def _converted(self, signal: Signal, states: list[Signal], rate_hz: float) -> Signal:
        recipe, like = self.recipe, self.like.get(signal.spec.name)
        is_main = whole_name(signal.spec.name) in (STATE, ACTION)
        has_main_action = ACTION in self.groups
        if (
            signal.spec.role is Role.ACTION
            and (is_main or not has_main_action)
            and (mode := self._mode_of(signal.spec))
        ):
            signal = conventions.with_mode(signal, states, mode, rate_hz)
        if recipe.frame or (like and like.frame == conventions.SHARED_FRAME):
            with suppress(*(() if is_main else (ConventionError,))):
                signal = conventions.in_shared_frame(signal)
        if form := recipe.rotation or (like and like.convention.get("rotation_at") and like.convention["rotation"]):
            with suppress(*(() if is_main else (ConventionError,))):
                signal = conventions.with_rotation(signal, str(form))
        if like and like.channels and is_reordering(signal.spec, like):
            signal = reordered(signal, like.channels)
        signal = to_si(signal) if recipe.units else signal
        if recipe.gripper:
            signal = conventions.with_grippers(signal, [_ENDS[recipe.gripper]] * signal.spec.width)
        elif like and like.width == signal.spec.width:
            ends = {g["channel"]: (g["closed"], g["open"]) for g in like.convention.get("grippers", ())}
            own = signal.spec.convention.get("grippers", ())
            signal = conventions.with_grippers(signal, [ends.get(g["channel"], (g["closed"], g["open"])) for g in own])
        return with_units(signal, like.channel_units) if like and like.width == signal.spec.width else signal


def is_same_rate(one_hz: float, other_hz: float) -> bool:
    return abs(one_hz / other_hz - 1) <= 0.02


def _rate_of(signal: Signal, episode: Episode) -> float:
    """In a bag, commands seldom come as fast as the joints are read."""
    step_s = None if np.array_equal(signal.times_ns, episode.lead.times_ns) else typical_step(signal.times_s)
    return nominal_rate(1 / step_s) if step_s else episode.manifest.rate_hz


def _joining(streams: dict[str, Stream]) -> dict[str, Stream]:
    """Join the parts that have the same times."""
    parts: dict[str, list[Stream]] = {}
    for name, stream in streams.items():
        parts.setdefault(whole_name(name), []).append(stream)
    whole: dict[str, Stream] = {}
    for name, members in parts.items():
        signals = [s for s in members if isinstance(s, Signal) and np.array_equal(s.times_ns, members[0].times_ns)]
        if members[0].spec.name == name or len(signals) < len(members):
            whole |= {stream.spec.name: stream for stream in members}
            continue
        signal, order = joined(name, signals), signals[0].spec.extra.get(JOINED_ORDER)
        whole[name] = (
            reordered(signal, order) if order and sorted(order) == sorted(signal.spec.channels or ()) else signal
        )
    return whole
