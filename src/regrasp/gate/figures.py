"""What the gate reports whether or not it is a fault, in the form that `--json` gives."""

from typing import Literal, TypedDict


class LagFigure(TypedDict):
    """With its 95% interval, and the correlation once the lag is taken out."""

    lag_ms: float
    low_ms: float
    high_ms: float
    agreement: float


class CameraGap(LagFigure):
    camera: str
    behind: str


class Figures(TypedDict, total=False):
    """Of an episode or a dataset. Mappings are by camera, and a plug-in may add other keys.

    `rig_lag_ms` has the cameras that are late throughout the episode's dataset.
    """

    idle_start_s: float
    idle_end_s: float
    action_lag: LagFigure
    camera_lag: dict[str, LagFigure]
    between_cameras: list[CameraGap]
    rig_lag_ms: dict[str, float]
    mounts: dict[str, Literal["fixed", "riding"]]
