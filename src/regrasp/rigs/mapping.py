"""What a rig does to one episode: names, order, units, limits, conventions, clocks and context."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from regrasp.align.channels import joined, taken
from regrasp.align.choosing import main_streams
from regrasp.align.naming import ACTION, IMAGES, STATE
from regrasp.align.transform import JOINED_ORDER
from regrasp.model.convention import Mode, Space, valid_convention
from regrasp.model.declared import DECLARED, Declared, declared_channels
from regrasp.model.episode import TASK_STREAM, Episode
from regrasp.model.errors import RigError
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import (
    NS_PER_S,
    Camera,
    Clock,
    PictureEdit,
    Records,
    Role,
    Signal,
    Stream,
    StreamSpec,
    VideoClip,
)
from regrasp.model.wording import some_of, suggestion
from regrasp.rigs.schema import CONTROLLERS, CameraEntry, ChannelEntry, Rig, StreamEntry
from regrasp.video.decode import pictures
from regrasp.video.edits import edit_pixels
from regrasp.video.stills import LazyFrames, plain_image

_YEAR_2000_S = 946_684_800


@dataclass(frozen=True, eq=False)
class Binding:
    """A rig with the streams of one dataset that its entries mean.

    `columns` are the sources that are one channel of a stream, as a CSV file's columns are, each with that stream.
    """

    rig: Rig
    entries: Mapping[str, tuple[StreamEntry | CameraEntry, Sequence[str]]]
    columns: Mapping[str, str] = field(default_factory=dict)

    @property
    def sources(self) -> set[str]:
        return {self.columns.get(name, name) for _, names in self.entries.values() for name in names}

    def apply(self, episode: Episode, source_index: int) -> Episode:
        episode = self._with_columns(episode) if self.columns else episode
        streams: dict[str, Stream] = {}
        findings, renamed = list[Finding](), dict[str, str]()
        for name, (entry, sources) in self.entries.items():
            if lacking := [source for source in sources if source not in episode.streams]:
                is_reported = any(f.stream == lacking[0] and f.severity is Severity.ERROR for f in episode.findings)
                is_needed = name == STATE or (name == ACTION and episode.signals(Role.ACTION))
                if is_needed and not is_reported:  # To the reader it was one stream among many.
                    message = f"{lacking[0]} is missing, and the rig takes {name} from it"
                    findings.append(Finding("missing_stream", Severity.ERROR, message, name))
                continue
            parts = [_retimed(episode, source, entry) for source in sources]
            for stream in (
                _camera(name, entry, parts[0])
                if isinstance(entry, CameraEntry)
                else self._signals(name, entry, parts, findings)
            ):
                streams[stream.spec.name] = stream
            renamed |= {source: name if name in streams else f"{name}:{n}" for n, source in enumerate(sources)}
        for name, stream in episode.streams.items():
            if name not in renamed:
                own = f"recorded.{name}" if name in self.entries else name
                streams[own] = replace(stream, spec=replace(stream.spec, name=own)) if own != name else stream
            elif (
                renamed[name] == name != ACTION and stream.spec.role is Role.ACTION and not self.entries[name][0].source
            ):
                streams[name] = streams.pop(name)  # Describing an action does not make it the main one.
        _check_commands([stream.spec for stream in streams.values() if isinstance(stream, Signal)])
        rig, manifest = self.rig, episode.manifest
        if rig.task and not manifest.task.strip() and isinstance(streams.get(TASK_STREAM), Records):
            del streams[TASK_STREAM]
        is_retimed = any(entry.latency_ms or entry.clock for entry, _ in self.entries.values())
        lead = (manifest.lead or episode.lead.spec.name) if manifest.lead or is_retimed else None
        lead = lead and next((name for name in (STATE, f"{STATE}:0") if name in streams), renamed.get(lead, lead))
        context = {"rig": rig.name, "firmware": rig.firmware, "teleoperation": rig.teleoperation}
        context["calibration"] = _calibration(rig, manifest.start_ns, source_index)
        manifest = replace(
            manifest,
            task=manifest.task if manifest.task.strip() else rig.task or manifest.task,
            embodiment=rig.robot or manifest.embodiment or rig.name,
            context={**manifest.context, **{key: value for key, value in context.items() if value}},
            lead=lead,
        )
        if rig.calibrations and not context["calibration"]:
            message = f"none of the calibrations of {rig.name} is known to hold for it"
            remedy = "Add an earlier one, or give each a first_episode if the recordings have no dates."
            findings.append(Finding("unknown_calibration", Severity.INFO, message, remedy=remedy))
        kept = [
            replace(f, stream=renamed.get(f.stream or "", f.stream))
            for f in episode.findings
            if f.check != "unnamed_joints"
        ]
        return Episode(manifest, streams, (*kept, *findings), as_recorded=episode.as_recorded or episode)

    def _with_columns(self, episode: Episode) -> Episode:
        """Each column becomes a stream, and leaves the one that held it unless an entry takes that too."""
        streams, wanted = dict(episode.streams), {name for _, names in self.entries.values() for name in names}
        for name in dict.fromkeys(self.columns.values()):
            if not isinstance(signal := streams.get(name), Signal):
                continue
            own = {n: channel for n, channel in enumerate(signal.spec.channels or ()) if channel in self.columns}
            for number, channel in own.items():
                column = taken(signal, [number])
                streams[channel] = replace(column, spec=replace(column.spec, name=channel))
            if name not in wanted:
                del streams[name]
                if rest := [n for n in range(signal.spec.width) if n not in own]:
                    streams[name] = taken(signal, rest)
        return replace(episode, streams=streams, as_recorded=episode.as_recorded or episode)

    def _signals(self, name: str, entry: StreamEntry, parts: list[Stream], findings: list[Finding]) -> Iterator[Stream]:
        signals = [part for part in parts if isinstance(part, Signal)]
        if len(signals) < len(parts):
            if len(parts) > 1 or isinstance(parts[0], Camera):
                raise RigError(f"the rig's stream {name} must come from numbers. List cameras under [cameras.NAME].")
            yield replace(parts[0], spec=replace(parts[0].spec, name=name))
            return
        default_role = {STATE: Role.STATE, ACTION: Role.ACTION}.get(name, signals[0].spec.role)
        role = Role(entry.role) if entry.role else default_role
        space, mode = CONTROLLERS.get(self.rig.controller or "", (None, None)) if name == ACTION else (None, None)
        space, mode = entry.space or space, entry.mode or mode
        is_joints = (
            name in (STATE, ACTION) and space != "end_effector" and entry.rotation is None and entry.channels is None
        )
        channels = entry.channels or (self.rig.joints if is_joints and (name == STATE or space) else [])
        if name == STATE and channels and is_joints:
            space, mode = "joint", mode or "absolute"
        if len(signals) > 1 and all(np.array_equal(signal.times_ns, signals[0].times_ns) for signal in signals):
            is_named = all(signal.spec.channels for signal in signals)
            whole = joined(name, signals)
            signals = [whole if is_named else replace(whole, spec=replace(whole.spec, channels=None))]
        places = _places(name, channels, signals, findings) if channels else [None] * len(signals)
        for number, (signal, found) in enumerate(zip(signals, places, strict=True)):
            own = name if len(signals) == 1 else f"{name}:{number}"
            if found is not None and (spare := sorted(set(range(signal.spec.width)) - set(found))):
                rest = taken(signal, spare)
                yield replace(rest, spec=replace(rest.spec, name=f"{name}.other{number or ''}", role=Role.OTHER))
            signal = signal if found is None else taken(signal, list(found))
            spec = replace(signal.spec, name=own, role=role)
            spec = self._declared(spec, entry, [] if found is None else list(found.values()), space, mode)
            order = {JOINED_ORDER: [channel.name for channel in channels]} if len(signals) > 1 and channels else {}
            yield replace(signal, spec=replace(spec, extra={**spec.extra, **order}))

    def _declared(
        self,
        spec: StreamSpec,
        entry: StreamEntry,
        channels: Sequence[ChannelEntry],
        space: Space | None,
        mode: Mode | None,
    ) -> StreamSpec:
        declared: dict[str, Any] = {
            **spec.convention,
            **({"space": space} if space else {}),
            **({"mode": mode} if mode else {}),
        }
        if entry.rotation:
            declared = {"mode": "absolute", "space": "end_effector", "position_at": [0], "rotation_at": [3]} | declared
            declared["rotation"] = entry.rotation
        elif declared.get("space") == "end_effector":
            declared.setdefault("position_at", [0])
        declared |= {key: value for key in ("position_at", "rotation_at") if (value := getattr(entry, key)) is not None}
        if grippers := [
            {"channel": n, "closed": c.closed, "open": c.open} for n, c in enumerate(channels) if c.open is not None
        ]:
            declared["grippers"] = grippers
        frame = entry.frame or spec.frame
        if frame in self.rig.frames and frame is not None:
            declared["to_shared"] = [*self.rig.frames[frame].position, *self.rig.frames[frame].quaternion]
        if (convention := valid_convention(declared, spec.width)) is None:
            raise RigError(
                f"the rig's positions, rotations or frame do not fit the {spec.width} channels of {spec.name}. "
                "Check rotation, position_at and rotation_at."
            )
        is_absolute = convention.get("mode", "absolute") == "absolute" or entry.channels is not None
        per = "/s" if convention.get("mode") == "velocity" and entry.channels is None else ""
        units = [entry.unit or unit for unit in spec.channel_units]
        for n, channel in enumerate(channels):
            units[n] = channel.unit + (per if channel.open is None else "") if channel.unit else units[n]
        ranges = {
            n: (c.min, c.max)
            for n, c in enumerate(channels)
            if c.min is not None and c.max is not None and (is_absolute or c.open is not None)
        }
        # The joints describe the action too, but a command has no encoder.
        is_own = spec.role is not Role.ACTION or entry.channels is not None
        profile = {
            c.name: own
            for c in channels
            if is_own and (own := c.model_dump(include={*Declared.__annotations__}, exclude_none=True))
        }
        return replace(
            spec,
            extra={**spec.extra, DECLARED: profile} if profile else spec.extra,
            channels=tuple(channel.name for channel in channels) or spec.channels,
            units=tuple(units) if any(units) else None,
            ranges={**spec.ranges, **ranges},
            frame=frame,
            convention=convention,
        )


def bind(rig: Rig, specs: Mapping[str, StreamSpec]) -> Binding:
    """An entry with no `from` means the stream of its own name; for the state and the action, the likeliest."""
    entries: dict[str, tuple[StreamEntry | CameraEntry, Sequence[str]]] = {}
    rig = _with_recorded_gripper(rig, specs)
    columns: dict[str, str] = {}
    implied = {STATE: StreamEntry()} if rig.joints else {}
    implied |= {ACTION: StreamEntry()} if rig.controller else {}
    for name, entry in {**implied, **rig.streams}.items():
        likeliest = main_streams(specs, Role.STATE if name == STATE else Role.ACTION) if name in (STATE, ACTION) else ()
        wanted = entry.source or ([name] if name in specs or not likeliest else likeliest)
        if name in rig.streams or name == STATE or likeliest:  # A demonstration may have no actions.
            entries[name] = entry, [_find_source(source, specs, name, columns) for source in wanted]
    for name, camera in rig.cameras.items():
        cameras = {key: spec for key, spec in specs.items() if spec.is_camera}
        named = [key for key in cameras if name in (key, re.split(r"[./]", key)[-1])]
        source = _find((camera.source or named or [name])[0], cameras, f"the rig's camera {name}")
        entries[name if name.startswith("observation.") else IMAGES + name] = camera, [source]
    return Binding(rig, entries, columns)


def _check_commands(specs: Sequence[StreamSpec]) -> None:
    wanted = [
        name
        for spec in specs
        if DECLARED in spec.extra
        for own in declared_channels(spec)
        if (name := own.get("command"))
    ]
    known = [s.channel_name(n) for s in specs if wanted and s.role is Role.ACTION for n in range(s.width)]
    for name in wanted if known else ():
        if name not in known:
            raise RigError(f"the rig's command {name} is no channel of an action. {suggestion(name, known)}")
        if wanted.count(name) > 1:
            raise RigError(f"the rig gives the command {name} to two joints. Keep it for the one that it drives most.")


def _with_recorded_gripper(rig: Rig, specs: Mapping[str, StreamSpec]) -> Rig:
    """A rig that lists only the arm still fits a recording that keeps its gripper in a stream of its own."""
    parts = [specs[name] for name in main_streams(specs, Role.STATE)]
    if STATE in rig.streams or not parts or parts[0].width != len(rig.joints):
        return rig
    names = [spec.channel_name(channel) for spec in parts[1:] for channel in range(spec.width)]
    return rig.model_copy(update={"joints": [*rig.joints, *(ChannelEntry(name=name) for name in names)]})


def _find_source(wanted: str, specs: Mapping[str, StreamSpec], entry: str, columns: dict[str, str]) -> str:
    """A stream, or else a channel that only one stream has, which is added to `columns`."""
    try:
        return _find(wanted, specs, f"the rig's stream {entry}")
    except RigError:
        holders = [name for name, spec in specs.items() if spec.is_numeric and wanted in (spec.channels or ())]
        if len(holders) != 1:
            raise
        columns[wanted] = holders[0]
        return wanted


def _find(wanted: str, specs: Mapping[str, StreamSpec], what: str) -> str:
    """A topic stands for its main stream, with or without the slash in front."""
    plain = {name.lstrip("/"): name for name in specs}
    for suffix in ("", ".position", ".pose", ".twist", ".wrench", ".velocity"):
        if found := plain.get(wanted.lstrip("/") + suffix):
            return found
    raise RigError(
        f"{what} comes from {wanted}, which is not here. {suggestion(wanted, specs) if specs else ''}".rstrip()
    )


def _places(
    name: str, channels: Sequence[ChannelEntry], signals: Sequence[Signal], findings: list[Finding]
) -> Sequence[dict[int, ChannelEntry] | None]:
    """For each signal, which of its channels is which of the rig's, in the rig's order."""
    recorded = {_plain(own): (part, n) for part, s in enumerate(signals) for n, own in enumerate(s.spec.channels or ())}
    matches = [next(filter(None, (recorded.get(_plain(n)) for n in (c.name, *c.aliases))), None) for c in channels]
    width = sum(signal.spec.width for signal in signals)
    if not all(matches):
        lacking = [channel.name for channel, match in zip(channels, matches, strict=True) if match is None]
        in_order = [(part, n) for part, signal in enumerate(signals) for n in range(signal.spec.width)]
        if width != len(channels) or any(
            match not in (None, place) for match, place in zip(matches, in_order, strict=False)
        ):
            names = some_of(own for signal in signals for own in signal.spec.channels or ()) or "no names"
            raise RigError(
                f"{name} has {width} channels ({names}), and the rig's {len(channels)} do not match them: "
                f"{some_of(lacking)} "
                "cannot be found among them. Give `aliases` to the joints, or `from` and `channels` to the stream."
            )
        matches = list(in_order)
        message = f"its channels are not named as in the rig, so {some_of(lacking, 2)} are matched by position"
        findings.append(Finding("matched_by_position", Severity.INFO, message, name))
    return [
        {m[1]: c for c, m in zip(channels, matches, strict=True) if m and m[0] == part} for part in range(len(signals))
    ]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"\.(pos|position)$", "", name.lower()))


def _retimed(episode: Episode, source: str, entry: StreamEntry | CameraEntry) -> Stream:
    stream = episode.streams[source]
    if entry.clock:
        stamps = episode.stamps.get(source, {}).get(entry.clock)
        if stamps is None or not stamps.all():
            raise RigError(
                f"the rig times {source} by its {entry.clock} clock, which this recording lacks. Remove `clock`."
            )
        clock = Clock.HARDWARE if entry.clock == "header" else Clock.HOST
        stream = replace(stream, times_ns=stamps - episode.manifest.start_ns, clock=clock)
    return replace(stream, times_ns=stream.times_ns - round(entry.latency_ms * 1e6)) if entry.latency_ms else stream


def _camera(name: str, entry: CameraEntry, stream: Stream) -> Iterator[Stream]:
    assert isinstance(stream, Camera)
    frames, edits = stream.frames, frozenset(entry.fix)
    if isinstance(frames, VideoClip) and edits:
        frames = replace(frames, edits=frames.edits ^ edits)
    elif edits:
        frames = LazyFrames(partial(_edited, stream, edits), range(len(stream)))
    yield replace(stream, spec=replace(stream.spec, name=name, frame=entry.mount or stream.spec.frame), frames=frames)


def _edited(camera: Camera, edits: frozenset[PictureEdit], number: int) -> bytes:
    return plain_image(edit_pixels(next(pictures(camera, [number])).pixels(), edits))


def _calibration(rig: Rig, start_ns: int, source_index: int) -> str | None:
    records = sorted(rig.calibrations, key=lambda record: record.since_s)
    if start_ns > _YEAR_2000_S * NS_PER_S:
        held = [record for record in records if record.since_s * NS_PER_S <= start_ns]
    elif any(record.first_episode is not None for record in records):
        held = [r for r in records if r.first_episode is not None and r.first_episode <= source_index]
    else:
        held = records if len(records) == 1 else []
    return held[-1].id if held else None
