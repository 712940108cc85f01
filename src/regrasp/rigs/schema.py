"""The rig file."""

import datetime as dt
from importlib.resources import files
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from regrasp.align.recipe import MAX_RATE_HZ, MIN_RATE_HZ
from regrasp.files.text import parse_toml
from regrasp.model.convention import Mode, RotationForm, Space
from regrasp.model.errors import RigError
from regrasp.model.stream import PictureEdit
from regrasp.model.wording import suggestion

MAX_RIG_BYTES = 1 << 20
CONTROLLERS: dict[str, tuple[Space, Mode]] = {
    "joint_position": ("joint", "absolute"),
    "joint_delta": ("joint", "delta"),
    "joint_velocity": ("joint", "velocity"),
    "ee_pose": ("end_effector", "absolute"),
    "ee_delta": ("end_effector", "delta"),
    "ee_velocity": ("end_effector", "velocity"),
}

Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


def _as_moment(value: object) -> object:
    if isinstance(value, dt.date) and not isinstance(value, dt.datetime):
        return dt.datetime.combine(value, dt.time())
    return value


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class ChannelEntry(_Table):
    """A joint, or any other number of a stream. One with `closed` and `open` is a gripper.

    Attributes:
        resolution, update_hz: One count of its encoder, and the rate of new readings. The gate learns them otherwise.
        command: The name of the action's channel that drives it. The gate learns that too.
    """

    name: str = Field(min_length=1)
    aliases: Names = []
    unit: str | None = None
    min: float | None = None
    max: float | None = None
    closed: float | None = None
    open: float | None = None
    resolution: float | None = Field(default=None, gt=0)
    update_hz: float | None = Field(default=None, gt=0)
    command: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.min is None) != (self.max is None) or (self.min is not None and self.min >= (self.max or 0)):
            raise ValueError(f"{self.name} needs both min and max, with min the lower")
        if (self.closed is None) != (self.open is None) or (self.open is not None and self.closed == self.open):
            raise ValueError(f"{self.name} needs both closed and open, and they must differ")
        return self


class _SourceEntry(_Table):
    source: Names = Field(default=[], alias="from")
    clock: Literal["header", "log"] | None = None
    latency_ms: float = Field(default=0, ge=-60_000, le=60_000)


class StreamEntry(_SourceEntry):
    """A table under `[streams]`. Streams that the rig does not name stay as they are.

    Attributes:
        from: A topic, array or column, or several to join. By default it is the stream of that name, or the likeliest
            for the state and the action. Joined streams with clocks of their own stay apart, as `action:0` and
            `action:1`, until they are resampled.
        clock: Which of a bag's two times to take, as it was recorded.
        latency_ms: How long after the event it is stamped. Its times move back by this.
        channels: Like `joints`, for a stream that holds something else.
        unit: For all its channels. `m`, `cm`, `mm`, `rad` and `deg` can be converted, also per second.
        space, mode: `joint` or `end_effector`; and `absolute`, `delta` or `velocity`.
        rotation: Its form, as for `--rotation`. It follows x, y and z, unless `position_at` and `rotation_at` list
            other first channels.
        frame: Its coordinate frame.
    """

    role: Literal["state", "action", "label", "other"] | None = None
    channels: list[ChannelEntry] | None = None
    unit: str | None = None
    space: Space | None = None
    mode: Mode | None = None
    rotation: RotationForm | None = None
    position_at: list[int] | None = None
    rotation_at: list[int] | None = None
    frame: str | None = None


class CameraEntry(_SourceEntry):
    """A table under `[cameras]`, with `from`, `clock` and `latency_ms` as for a stream.

    Attributes:
        fix: Any of `swap_red_blue`, `flip_vertical` and `flip_horizontal`.
        mount: The name of the frame that it is fixed to. `fixed` and `wrist` also tell the gate whether it rides.
    """

    fix: list[PictureEdit] = []
    mount: str | None = None

    @field_validator("fix")
    @classmethod
    def _keeps_the_shape(cls, edits: list[PictureEdit]) -> list[PictureEdit]:
        if PictureEdit.TRANSPOSE in edits:
            raise ValueError("a rig can flip pictures and swap red and blue, but not transpose them")
        return edits


class FrameEntry(_Table):
    """A table under `[frames]`: its pose in the frame that all your rigs share."""

    position: tuple[float, float, float] = (0, 0, 0)
    quaternion: tuple[float, float, float, float] = (0, 0, 0, 1)


class CalibrationEntry(_Table):
    """It holds from `date`, or from `first_episode` in recordings that have no dates."""

    id: str = Field(min_length=1)
    date: Annotated[dt.datetime, BeforeValidator(_as_moment)]
    first_episode: int | None = None
    note: str = ""
    values: dict[str, Any] = {}

    @property
    def since_s(self) -> float:
        return self.date.replace(tzinfo=self.date.tzinfo or dt.UTC).timestamp()


class Rig(_Table):
    """The top of the file. Only `name` is required.

    Attributes:
        robot: The model, which episodes get as their `embodiment`.
        task, rate_hz: For recordings that have no instruction, or no times.
        layout: Where the episodes lie in a file of arrays that is ambiguous.
        joints: They apply to `observation.state`, and to `action` if the controller moves joints. They are matched by
            name or alias, and recorded channels that are left over go to `NAME.other`. Channels with other names or
            none are matched by position if there are as many, with a finding. Limits apply to positions only.
    """

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$")
    robot: str | None = None
    embodiment: Literal["single_arm", "dual_arm", "mobile", "humanoid"] | None = None
    controller: (
        Literal["joint_position", "joint_delta", "joint_velocity", "ee_pose", "ee_delta", "ee_velocity"] | None
    ) = None
    teleoperation: str | None = None
    firmware: str | None = None
    task: str | None = None
    rate_hz: float | None = Field(None, ge=MIN_RATE_HZ, le=MAX_RATE_HZ)
    layout: str | None = Field(None, min_length=1)
    joints: list[ChannelEntry] = []
    streams: dict[str, StreamEntry] = {}
    cameras: dict[str, CameraEntry] = {}
    frames: dict[str, FrameEntry] = {}
    calibrations: list[CalibrationEntry] = []

    @model_validator(mode="after")
    def _has_no_repeats(self) -> Self:
        lists = [
            [name for joint in self.joints for name in (joint.name, *joint.aliases)],
            [c.id for c in self.calibrations],
        ]
        for names in (*lists, *([channel.name for channel in entry.channels or ()] for entry in self.streams.values())):
            if repeated := next((name for name in names if names.count(name) > 1), None):
                raise ValueError(f"{repeated} is listed twice")
        if any(len(camera.source) > 1 for camera in self.cameras.values()):
            raise ValueError("a camera comes from one stream")
        return self

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


def parse_rig(text: str, location: str) -> Rig:
    remedy = "`regrasp rig show so101` prints a valid rig."
    try:
        return Rig.model_validate(parse_toml(text))
    except ValidationError as error:
        raise RigError(f"{location}: {_problem(error)} {remedy}") from error
    except ValueError as error:
        raise RigError(f"{location}: is {error}. {remedy}") from error


def starter_texts() -> dict[str, str]:
    found = sorted(files("regrasp.rigs").joinpath("starters").iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".toml"): file.read_text(encoding="utf-8") for file in found}


def _problem(error: ValidationError) -> str:
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    place = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        tables: dict[object, type[_Table]] = {
            "joints": ChannelEntry,
            "streams": StreamEntry,
            "cameras": CameraEntry,
            "frames": FrameEntry,
            "calibrations": CalibrationEntry,
        }
        table = (
            Rig
            if len(problem["loc"]) == 1
            else ChannelEntry
            if "channels" in problem["loc"][2:-1]
            else tables[problem["loc"][0]]
        )
        valid = [field.alias or name for name, field in table.model_fields.items()]
        return f"{place} is not known. {suggestion(str(problem['loc'][-1]), valid)}"
    if problem["type"] == "string_pattern_mismatch":
        return f"{place} must be 1 to 100 characters from A-Z, a-z, 0-9 and _.-, and start with a letter or a digit."
    if problem["type"] == "missing":
        return f"{place} is missing."
    return f"{place}: {problem['msg'].removeprefix('Value error, ')}.".removeprefix(": ")
