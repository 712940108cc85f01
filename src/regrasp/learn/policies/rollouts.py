"""Opening any policy, and recording its attempts in a folder that survives a kill.

An attempt that was cut off is kept in `.cut-off`. Observations become streams as in the recorder. Actions of any fixed
size become flat numbers, and a choice becomes one number for each option. For `gcbc` and `lmp`, the environment's
`reset` must put an observation of the finished task in `info["goal"]`. An error in your environment, supervisor or
policy is reported with its file and line, and is the `RegraspError`'s cause.
"""

import shutil
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from regrasp.capture.plugs import find, user_code
from regrasp.capture.recorder import Recorder
from regrasp.capture.robot import Acting, Attempt, Robot, attempt
from regrasp.capture.supervision import Supervisor
from regrasp.catalog.lookup import FilePath
from regrasp.learn.policies.policy import Policy
from regrasp.learn.resuming import write_document
from regrasp.learn.workplace import local_folder
from regrasp.model.errors import DestinationError, RegraspError
from regrasp.video.encode import encode_video

Loader = str | Callable[[Path], Acting]
"""Makes a policy from its checkpoint's path; or the import path of something that does."""

REQUEST_FILE, _UNDER_WAY, _CUT_OFF = ".request.json", ".recording", ".cut-off"
MARKERS = REQUEST_FILE, _UNDER_WAY, _CUT_OFF
"""A folder of attempts has one of these."""
_PLAY_SPLIT_S = 10


def record_one(
    folder: Path,
    number: int,
    robot: Robot,
    seed: int,
    policy: Acting | None,
    supervisor: Supervisor | None,
    name: str | None,
    context: Mapping[str, Any],
    request: Mapping[str, Any] | None = None,
    *,
    is_play: bool = False,
) -> Attempt:
    """Only a whole attempt gets its file. One that was cut off is kept where `ingest` does not look."""
    under_way = folder / _UNDER_WAY
    unlearned = file_of(folder, number)  # Made on hardware, and then forgotten by a kill; a simulator makes it again.
    for cut in [*under_way.glob("*.mcap"), *[unlearned] * (robot.real and unlearned.exists())]:
        (folder / _CUT_OFF).mkdir(exist_ok=True)
        cut.replace(folder / _CUT_OFF / f"{number:06}-{cut.stat().st_mtime_ns}.mcap")
    recorder = Recorder(
        under_way,
        task="" if is_play else robot.instruction,
        policy=name,
        regime="play" if is_play else None,
        embodiment=robot.name,
        context=context,
        sim_fps=None if robot.real else robot.fps,
        play_split_s=_PLAY_SPLIT_S,
    )
    try:
        with recorder:
            found = attempt(robot, seed, policy, supervisor, recorder)
    finally:
        if not recorder.files:
            shutil.rmtree(under_way, ignore_errors=True)
    if request is not None and not (folder / REQUEST_FILE).exists():
        write_document(folder / REQUEST_FILE, request)
    for part, path in reversed(list(enumerate(recorder.files))):  # The first says that all are there.
        path.replace(file_of(folder, number, part))
    under_way.rmdir()
    return found


def file_of(folder: Path, number: int, part: int = 0) -> Path:
    return folder / f"attempt_{number:06}_{part}.mcap"


def layout_seed(seed: int, purpose: str, number: int) -> int:
    """Those of evaluations are odd and all others even, so no policy is judged on a layout that it has seen."""
    return 2 * (zlib.crc32(f"{seed} {purpose} {number}".encode()) % 2**30) + (purpose == "evaluation")


def refuse_if_unjudged(robot: Robot, found: Attempt) -> None:
    if found.success is None:
        raise RegraspError(
            f'{robot.name}: does not say whether an attempt succeeded. Have it set info["success"], or give '
            "--success terminated if ending is succeeding."
        )


def loader_for(load: Loader | None) -> Callable[[Path], Acting] | None:
    return find("--load", load) if isinstance(load, str) else load


def open_policy(policy: FilePath | Acting, load: Loader | None, device: str | None) -> Acting:
    found: Any = policy
    if not hasattr(policy, "act"):
        if (loader := loader_for(load)) is None:
            return Policy(found, device=device)
        if not (path := local_folder(found)).exists():
            raise RegraspError(f"{path}: no such checkpoint. Check the path.")
        with user_code("--load"):
            found = loader(path)
    if not all(callable(getattr(found, method, None)) for method in ("reset", "act")):
        raise RegraspError(f"a {type(found).__name__} is no policy. Give it reset(instruction) and act(observation).")
    acting: Acting = found
    return acting


def name_of(policy: Any, acting: Acting | None) -> str:
    return getattr(acting, "name", None) or (type(policy).__name__ if policy is acting else Path(policy).name)


def write_film(path: Path, found: Attempt, rate_hz: float) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        height, width = (side // 2 * 2 for side in found.film[0].shape[:2])  # Browsers play only even sizes.
        encode_video(path, (frame[:height, :width] for frame in found.film), rate_hz, options={"g": "40"})
    except OSError as error:
        raise DestinationError(f"{path}: cannot be written: {error.strerror}. Choose another folder.") from error
