"""`regrasp demo`: draw a small dataset with known faults, and take it through the main job."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from regrasp.catalog.reviewing_stores import forget_lost_reviews
from regrasp.exports.result import ConvertResult
from regrasp.files.destination import LocalDestination
from regrasp.model.errors import DestinationError
from regrasp.model.progress import Progress, no_progress
from regrasp.reports.check_report import write_report
from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, FRONT, WRIST, ArmRecording, record, write_dataset
from regrasp.workflows.convert import convert

EPISODES = 18
_SIZE = (256, 192)
_MARKER = ".regrasp-demo"
_PARTS = ("recordings", "clean")


@dataclass(frozen=True)
class PlantedFault:
    episode: int
    check: str
    description: str
    plant: Callable[[ArmRecording], ArmRecording]


PLANTED = (
    PlantedFault(2, "spike", "an encoder glitch", lambda r: faults.spike(r, 2.0, 1.2)),
    PlantedFault(5, "frozen_video", "a frozen wrist camera", lambda r: faults.freeze_camera(r, WRIST, 2.2, 2.0)),
    PlantedFault(7, "long_pause", "an operator who looked away", lambda r: faults.pause(r, 2.6, 4.0)),
    PlantedFault(9, "non_finite", "a NaN in an action", lambda r: faults.spike(r, 3.0, math.nan, stream=ACTION)),
    PlantedFault(12, "camera_moved", "a bumped camera", lambda r: faults.move_camera(r, FRONT, 0.06, 0.03)),
    PlantedFault(15, "camera_lag", "a camera that is 200 ms late", lambda r: faults.delay_camera(r, WRIST, 0.2)),
)


@dataclass(frozen=True, eq=False)
class DemoResult:
    recordings: Path
    report: Path
    converted: ConvertResult


def demo(
    folder: str | os.PathLike[str] = "regrasp-demo", *, workers: int | None = None, progress: Progress = no_progress
) -> DemoResult:
    """Fill `folder` with `recordings/`, `report.html` and `clean/`. An untouched earlier demo is replaced."""
    folder = Path(folder).expanduser()
    _claim(folder)
    recordings, clean = (folder / part for part in _PARTS)
    with LocalDestination(recordings, overwrite=True).staged("") as staging:
        write_dataset(staging, _recordings(progress), version="v2.1")
    forget_lost_reviews(str(recordings))  # They were of an earlier demo.
    converted = convert(
        recordings, clean, to="lerobot-v3", keep="pass", overwrite=True, workers=workers, progress=progress
    )
    assert converted.check is not None
    write_report(converted.check, folder / "report.html", progress=progress)
    return DemoResult(recordings, folder / "report.html", converted)


def _claim(folder: Path) -> None:
    if folder.exists() and not (folder / _MARKER).exists() and (folder.is_file() or any(folder.iterdir())):
        raise DestinationError(f"{folder}: already holds something else. Name an empty or new folder.")
    for part in _PARTS:
        LocalDestination(folder / part, overwrite=True).refuse_if_unsafe(())
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()


def _recordings(progress: Progress) -> Iterator[ArmRecording]:
    planted = {fault.episode: fault.plant for fault in PLANTED}
    for number in range(EPISODES):
        progress("Drawing", number, EPISODES)
        recording = record(number, seconds=6, size=_SIZE)
        yield planted[number](recording) if number in planted else recording
    progress("Drawing", EPISODES, EPISODES)
