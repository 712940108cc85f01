"""From named arrays to an episode. HDF5, Zarr, NumPy, CSV, RLDS and plug-ins all come through here.

Every array with a row for each step is a stream. Small ones of other lengths, and attributes, become fields. Pictures
may be raw, channels first or last, with an axis for views, or image files, padded as ACT pads them. Channels take their
names from an array's attribute `names`, or from `joint_names`. A state that has over two rows more or fewer than the
actions, but is within a tenth of them, is read with `unequal_lengths`.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.formats.depth import with_depth_unit
from regrasp.formats.padding import without_padding
from regrasp.formats.roles import (
    TASK_WORDS,
    bare_pose,
    camera_role,
    guess_role,
    is_camera_name,
    is_depth,
    natural_key,
    precedence,
)
from regrasp.formats.stated import StatedFields
from regrasp.formats.timeline import Column, Timeline, is_times, likely_rate, with_clocks_apart
from regrasp.model.channels import vocabulary, words
from regrasp.model.convention import Convention
from regrasp.model.episode import TASK_SPEC, TASK_STREAM, Episode, Manifest
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.model.finding import Finding, Severity, plain_json
from regrasp.model.stream import (
    Camera,
    Clock,
    Records,
    Role,
    Signal,
    Stream,
    StreamSpec,
)
from regrasp.model.wording import count_of, some_of
from regrasp.video.container import MAX_PIXELS
from regrasp.video.decode import picture_shape
from regrasp.video.levels import ColourLevels, channels_last
from regrasp.video.stills import LazyFrames, image_format, plain_image

ASSUMED_RATE_HZ = 10.0
MAX_ROWS = 20_000_000
MAX_ARRAY_BYTES = 512 << 20
MAX_EPISODE_BYTES = 2 << 30
MAX_ATTRIBUTE_VALUES = 256
FROM_THE_FUTURE = "they repeat the observations one step later"
_FEWEST_ROWS = 10  # A smaller matrix, such as `joint_limits`, is no recording.
_SAME_ROWS = "Save it as numbers with a row for each step, or beside an array of its own times."
_GRIDS = vocabulary("point points pointcloud pointmap pcd xyz flow normal normals tactile force feature features")
_ROTATION = re.compile("quat|orientation|rot|euler|rpy")
_ROLE_ORDER = (Role.STATE, Role.ACTION, Role.CAMERA, Role.DEPTH, Role.LABEL, Role.OTHER)


def build_episode(
    arrays: Mapping[str, Any],
    *,
    rate_hz: float | None = None,
    rates_hz: Mapping[str, float] | None = None,
    videos: Mapping[str, File] | None = None,
    task: str = "",
    embodiment: str | None = None,
    simulated: bool | None = None,
    attributes: Mapping[str, Any] | None = None,
    conventions: Mapping[str, Convention] | None = None,
    roles: Mapping[str, str] | None = None,
    assumed_hz: float = ASSUMED_RATE_HZ,
    left_out: Mapping[str, str] | None = None,
) -> Episode:
    """Make an episode, taking each stream's role from its name and its kind from its shape.

    Args:
        arrays: Each has a row for each step: numbers, pictures, image files' bytes, or text. One named like
            `timestamp` times those of its length. Small ones of other lengths become attributes.
        rate_hz: The rate, if the source states one. With neither it nor times, `assumed_hz` is marked as assumed.
        rates_hz: The rates of arrays that have another.
        videos: A video file for each camera, starting with the first row.
        roles: `state`, `action`, `label` or `other`, for arrays whose names would mislead.
        left_out: For each array that the reader could not take, the rest of a sentence that starts with its name.
    """
    future = [name for name in next_observations(arrays) if name not in (roles or {})]
    columns = {name: _as_column(value) for name, value in arrays.items() if name not in future}
    attributes, findings = dict(attributes or {}), unread_fields(future, FROM_THE_FUTURE)
    stepped = {name: column for name, column in columns.items() if name not in (rates_hz or {})}
    real, padding = without_padding(stepped, _count_rows(stepped))
    named = [name for name in columns if f"{name}/names" in attributes]
    columns = dict(with_clocks_apart(columns | real, named))
    rows = _count_rows({name: column for name, column in columns.items() if name not in (rates_hz or {})})
    if not rate_hz and not any(is_times(column, name) for name, column in columns.items()):
        assumed_hz = likely_rate((videos or {}).values(), rows) or assumed_hz
    timeline = Timeline(columns, rows, rate_hz, assumed_hz)
    streams: dict[str, Stream] = {}
    unread, unfitting = {**(left_out or {}), **padding}, {}
    for name, column in columns.items():
        count, is_camera = _length(column), _is_camera(name, column)
        timed = timeline.times_for(name, count, (rates_hz or {}).get(name), is_camera=is_camera) if count else None
        if timed is not None:
            streams[name] = _stream(name, column, *timed, (conventions or {}).get(name, {}))
            continue
        if count >= _FEWEST_ROWS and isinstance(column, np.ndarray) and column.ndim > 1:
            unfitting[name] = _mismatch(count, rows)
        if isinstance(column, np.ndarray) and column.size <= MAX_ATTRIBUTE_VALUES:
            attributes[name] = column.item() if column.size == 1 else column
        elif isinstance(column, pa.Array) and len(column) <= MAX_ATTRIBUTE_VALUES:
            attributes[name] = column[0].as_py() if len(column) == 1 else column.to_pylist()
        else:
            unread[name] = _mismatch(count, rows)
    roles = {**dict.fromkeys(bare_pose([n for n, s in streams.items() if s.spec.is_numeric]), "state"), **(roles or {})}
    for name in streams.keys() & roles.keys():
        streams[name] = replace(streams[name], spec=replace(streams[name].spec, role=Role(roles[name])))
    stated = StatedFields(attributes)
    for name, stream in streams.items():
        if isinstance(stream, Signal) and len(stream.spec.shape) == 1:
            streams[name] = replace(stream, spec=replace(stream.spec, channels=stated.channels(stream.spec)))
        elif isinstance(stream, Camera) and stream.spec.role is Role.DEPTH and stream.spec.shape[-1] == 1:
            streams[name], assumed = with_depth_unit(stream, stated.depth_step_m(name))
            findings += assumed
        if isinstance(stream, Camera) and isinstance(stream.frames, LazyFrames):
            findings += stream.frames.findings
    for name, file in (videos or {}).items():
        try:
            streams[name] = timeline.camera(name, file)
        except DamagedFileError as error:
            findings.append(Finding("undecodable_video", Severity.ERROR, str(error), name))
    if not streams:
        causes = (finding.message for finding in findings if finding.severity is Severity.ERROR)
        raise DamagedFileError(next(causes, "it holds no array with a row for each step. Leave it out."))
    stills = {name for name, column in columns.items() if isinstance(column, LazyFrames)}
    findings += [*timeline.findings, *_losses(streams, unread, unfitting | unread, stills)]
    for name in timeline.unequal:
        if name in streams and streams[name].spec.role in (Role.STATE, Role.ACTION):
            message = f"{name} {_mismatch(len(streams[name]), rows)}; they were taken to start together"
            findings.append(Finding("unequal_lengths", Severity.WARNING, message, name, remedy=_SAME_ROWS))
    ordered = in_order(streams)
    task = task or _find_task(ordered, stated.task)
    manifest = Manifest(
        task=task,
        rate_hz=timeline.rate_hz,
        embodiment=embodiment,
        simulated=simulated,
        start_ns=timeline.start_ns,
        attributes=plain_json(attributes),
        time_base=timeline.name,
        rate_is_assumed=timeline.is_assumed,
    )
    return Episode(manifest, ordered, tuple(findings))


def next_observations(names: Collection[str]) -> list[str]:
    """Such as `next_obs`, which no policy may see. With no action, one like `next_qpos` is kept to serve as that."""
    if not any("next" in words(name) for name in names):
        return []
    observed = [name for name in names if guess_role(name) is Role.STATE or is_camera_name(name)]
    future = [name for name in observed if "next" in words(name)]
    if not any(guess_role(name) is Role.ACTION for name in names):
        future = [name for name in future if {"obs", "observation", "observations"}.intersection(words(name))]
    return future if len(future) < len(observed) else []


def _mismatch(count: int, rows: int) -> str:
    difference = f"{abs(count - rows):,} {'more' if count > rows else 'fewer'}"
    return f"has {count_of(count, 'row')}, {difference} than the {count_of(rows, 'step')}, and no times of its own"


def _losses(
    streams: Mapping[str, Stream], unread: Mapping[str, str], unused: Mapping[str, str], stills: Collection[str]
) -> Iterator[Finding]:
    """`unused` are the `unread` arrays, and those that are small enough to have become fields."""
    if unread:
        message = "left out: " + some_of(f"{name} ({cause})" for name, cause in unread.items())
        yield Finding("unread_fields", Severity.INFO, message, evidence={"fields": list(unread)[:100]})
    roles = {Role.CAMERA if stream.spec.is_camera else stream.spec.role for stream in streams.values()}
    for name, cause in unused.items():
        role = Role.CAMERA if is_camera_name(name) or name in stills else guess_role(name)
        if role in (Role.STATE, Role.ACTION, Role.CAMERA) and role not in roles:
            is_blind = role is not Role.ACTION and roles.isdisjoint((Role.STATE, Role.CAMERA))
            message = f"{name} {cause}, so {'no observation was' if is_blind else 'it was not'} read"
            severity = Severity.ERROR if is_blind else Severity.WARNING
            yield Finding("unread_stream", severity, message, name, remedy=_SAME_ROWS)


def in_order(streams: Mapping[str, Stream]) -> dict[str, Stream]:
    """By role, the main stream of each role first, and a position before its rotation."""

    def rank(name: str) -> tuple[int, int, list[int | str]]:
        role = streams[name].spec.role
        if role not in (Role.STATE, Role.ACTION):
            return _ROLE_ORDER.index(role), 0, natural_key(name)
        return _ROLE_ORDER.index(role), precedence(name), natural_key(_ROTATION.sub("~", name))

    return {name: streams[name] for name in sorted(streams, key=rank)}


def unread_fields(names: Sequence[str], reason: str) -> list[Finding]:
    message = f"left out: {some_of(names)} ({reason})"
    return [Finding("unread_fields", Severity.INFO, message, evidence={"fields": list(names[:100])})] if names else []


def is_pictures(name: str, shape: Sequence[int], dtype: np.dtype[Any]) -> bool:
    """Whether an array of this shape is a row of raw pictures."""
    if len(shape) == 5 and shape[1] == 1:  # A stack of one frame, or a batch of one environment.
        shape = shape[0], *shape[2:]
    if dtype.kind not in "uif" or len(shape) not in (3, 4) or sorted(shape[1:])[-2] < 8:
        return False
    if len(shape) == 4:
        if dtype.itemsize > 1 and 1 not in (shape[1], shape[3]):  # As colours, such values would lose all but 8 bits.
            return 3 in (shape[1], shape[3]) and _GRIDS.isdisjoint(words(name))
        return shape[3] in (1, 3, 4) or shape[1] in (1, 3)
    return (dtype.kind == "u" and dtype.itemsize <= 2) or is_depth(name)


def picture_file(row: NDArray[Any], levels: ColourLevels) -> bytes:
    """One row of an array of pictures: raw pixels, or an image file that may be padded with zeros."""
    if row.ndim < 2:
        content = row.tobytes() if row.ndim else bytes(row.item())
        return content.rstrip(b"\0") if image_format(content) in ("jpeg", "png") else content
    return plain_image(channels_last(row), levels)


def refuse_oversized(name: str, shape: Sequence[int], itemsize: int, *, is_camera: bool) -> int:
    """Before anything is read, since a small file can declare a huge array. Returns the bytes that it will take."""
    size = int(np.prod(shape[1:] if is_camera else shape, dtype=object)) * itemsize
    limit = 4 * MAX_PIXELS if is_camera else MAX_ARRAY_BYTES
    if size > limit or (shape and shape[0] > MAX_ROWS):
        raise DamagedFileError(
            f"{name} has shape {list(shape)}, past the limit of {MAX_ROWS:,} rows, or of {limit >> 20} MB for one "
            f"{'picture' if is_camera else 'array'}. Record shorter episodes."
        )
    return 0 if is_camera else size


def _as_column(value: Any) -> Column:
    """Numbers as NumPy, text and ragged lists as Arrow, and image files as a sequence of bytes."""
    if isinstance(value, LazyFrames | pa.Array):
        return value
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "OS":
        value = value.tolist()
    if isinstance(value, list | tuple) and all(isinstance(v, bytes) for v in value) and any(map(image_format, value)):
        return list(value)
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.array(value, dtype=object)
    if array.dtype.kind in "Mm":  # Dates and durations, as nanoseconds.
        return array.astype(f"{array.dtype.kind}8[ns]").astype(np.int64)
    if array.dtype.kind in "biuf":  # Arrow has no long double.
        return array.astype(np.float64 if array.itemsize > 8 else array.dtype.newbyteorder("="), copy=False)
    items = [_plain(item) for item in np.atleast_1d(array).tolist()]
    try:
        return pa.array(items)
    except (pa.ArrowException, OverflowError, UnicodeError):
        return pa.array([ascii(item) for item in items])


def _plain(item: Any) -> Any:
    if isinstance(item, list):
        return _plain(item[0]) if len(item) == 1 and isinstance(item[0], str | bytes) else list(map(_plain, item))
    return item.decode(errors="replace") if isinstance(item, bytes) else plain_json(item)


def _length(column: Column) -> int:
    return 0 if isinstance(column, np.ndarray) and not (column.ndim and column.size) else len(column)


def _is_camera(name: str, column: Column) -> bool:
    if isinstance(column, np.ndarray):
        return is_pictures(name, column.shape, column.dtype)
    return not isinstance(column, pa.Array)


def _count_rows(columns: Mapping[str, Column]) -> int:
    """The length of the main action, else of the main state, else the commonest."""
    lengths = {name: _length(column) for name, column in columns.items() if _length(column)}
    for role in (Role.ACTION, Role.STATE):
        if names := [name for name in lengths if guess_role(name) is role and isinstance(columns[name], np.ndarray)]:
            return lengths[min(names, key=lambda name: (lengths[name] == 1, precedence(name)))]
    counts = Counter(lengths.values())
    return max(counts, key=lambda length: (length > 1, counts[length], length), default=0)


def _stream(name: str, column: Column, times_ns: NDArray[np.int64], clock: Clock, convention: Convention) -> Stream:
    if isinstance(column, np.ndarray) and is_pictures(name, column.shape, column.dtype):
        levels = ColourLevels.of(name, column)
        column = LazyFrames(
            [picture_file(row, levels) for row in column].__getitem__, range(len(column)), levels.findings
        )
    if isinstance(column, pa.Array):
        dtype = "string" if pa.types.is_string(column.type) else "other"
        return Records(StreamSpec(name, Role.LABEL, dtype, (1,)), times_ns, clock, column)
    if not isinstance(column, np.ndarray):
        shape = picture_shape(column) or (0, 0, 3)
        return Camera(StreamSpec(name, camera_role(name, shape), "image", shape), times_ns, clock, column)
    values = column[:, None] if column.ndim == 1 else column
    role = Role.LABEL if is_times(column, name) else guess_role(name)
    if role in (Role.STATE, Role.ACTION) and values.ndim == 3 and values.shape[1] == 1:
        values = values[:, 0]  # A batch of one environment.
    spec = StreamSpec(name, role, values.dtype.name, values.shape[1:], convention=convention)
    return Signal(spec, times_ns, clock, values)


def _find_task(streams: dict[str, Stream], default: str) -> str:
    """Also names the stream of instructions `task`, if there is one."""
    texts = {
        name: stream
        for name, stream in streams.items()
        if isinstance(stream, Records) and stream.spec.dtype == "string" and TASK_WORDS.intersection(words(name))
    }
    # DROID has three instructions, of which the first may be blank.
    name = min(texts, key=lambda n: (not texts[n].values[0].as_py(), n != TASK_STREAM, natural_key(n)), default=None)
    if TASK_STREAM in streams and name != TASK_STREAM:
        other = streams.pop(TASK_STREAM)
        streams["source_task"] = replace(other, spec=replace(other.spec, name="source_task"))
    if name is None:
        return default
    streams[TASK_STREAM] = replace(texts[name], spec=TASK_SPEC, values=texts[name].values.fill_null(""))
    return str(texts[name].values[0].as_py() or "")
