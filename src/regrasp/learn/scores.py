"""What a reward model makes of a video."""

from dataclasses import dataclass

from regrasp.learn.calibration import verdict
from regrasp.learn.encoders import Array


@dataclass(frozen=True, eq=False)
class Scores:
    """A value for each frame that was looked at.

    Attributes:
        stages: `(frames, stages)`, the share of each that is done.
        is_familiar: The scene is like one that training saw.
        is_judged: A detector knows the task and the scene. Without one, no outcome is decided.
        attention, doubt: For the last frame, `(cameras, patches)` from 0 to 1: what progress was read from, and what
            speaks against success.
    """

    progress: Array
    progress_sd: Array
    success: Array
    fit: Array
    stages: Array
    is_familiar: bool
    is_judged: bool = False
    attention: Array | None = None
    doubt: Array | None = None

    @property
    def verdicts(self) -> list[bool | None]:
        """`None` where the detector abstains."""
        return [verdict(chance) if self.is_judged else None for chance in self.success.tolist()]

    @property
    def succeeded(self) -> bool | None:
        return self.verdicts[-1]
