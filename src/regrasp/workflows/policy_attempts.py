"""`regrasp policy record` and `eval`: attempts on a robot, kept for training or counted."""

import shutil
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from regrasp.capture.plugs import find, theirs
from regrasp.capture.recorder import Recorder
from regrasp.capture.robot import Acting, Attempt, Robot, attempt, described, supervisor_for
from regrasp.capture.supervision import Supervisor
from regrasp.catalog.lookup import FilePath, StorePath, snapshot_of
from regrasp.catalog.trials import success_of
from regrasp.learn.policies.policy import Policy
from regrasp.learn.policies.training import seeded
from regrasp.learn.workplace import (
    Journal,
    local_folder,
    occupied,
    refuse_if_other,
    refuse_outside,
    write_document,
)
from regrasp.model.errors import DestinationError, RegraspError
from regrasp.model.progress import Progress, no_progress
from regrasp.releases.runs import MAX_TRIALS
from regrasp.store.records import read_record, refuse_if_taken
from regrasp.store.store import refuse_bad_name
from regrasp.video.encode import encode_video
from regrasp.workflows.policy_train import MOST_SEED
from regrasp.workflows.runs import record_run

Loader = str | Callable[[Path], Acting]
"""Makes a policy from its checkpoint's path; or the import path of something that does."""

_REQUEST_FILE, _UNDER_WAY, _CUT_OFF = ".request.json", ".recording", ".cut-off"
_FILM_FPS, _MOST_VIDEOS, _PLAY_SPLIT_S = 20, 100, 10


def record_attempts(
    folder: FilePath,
    robot: Robot,
    *,
    policy: FilePath | Acting | None = None,
    supervisor: Supervisor | str | None = None,
    episodes: int = 10,
    play: bool = False,
    load: Loader | None = None,
    name: str | None = None,
    context: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Record until `folder` has `episodes` attempts. The same call resumes, and a larger number adds to them.

    Args:
        policy: A policy's folder, a checkpoint for `load`, or a policy. With none, the supervisor demonstrates.
        play: What is recorded has no task and no outcome.
        name: The policy's run; by default its own `name`, else its folder's.
    """
    refuse_outside("--episodes", episodes, 1, MAX_TRIALS)
    refuse_outside("--seed", seed, 0, MOST_SEED)
    if policy is None and supervisor is None:
        raise RegraspError("nobody would drive the robot. Give --policy, --supervisor to demonstrate, or both.")
    place, watcher = local_folder(folder), supervisor_for(robot, supervisor)
    acting = None if policy is None else open_policy(policy, load, device)
    name = None if policy is None else name or _name_of(policy, acting)
    known = {"supervisor": getattr(watcher, "__name__", type(watcher).__name__)} if watcher else {}
    known |= dict(context or {})
    request = {"robot": described(robot), "policy": name, "play": play, "seed": seed, "context": known}
    with occupied(place, _REQUEST_FILE, _UNDER_WAY, _CUT_OFF):
        refuse_if_other(place / _REQUEST_FILE, request)
        for number in range(episodes):
            if not file_of(place, number).exists():
                layout = layout_seed(seed, "play" if play else "rollout" if name else "demonstration", number)
                with seeded(layout):
                    record_one(place, number, robot, layout, acting, watcher, name, known, request, is_play=play)
            progress("Recording", number + 1, episodes)
    return {"destination": str(place), "episodes": episodes, "policy": name}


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
    if request is not None and not (folder / _REQUEST_FILE).exists():
        write_document(folder / _REQUEST_FILE, request)
    for part, path in reversed(list(enumerate(recorder.files))):  # The first says that all are there.
        path.replace(file_of(folder, number, part))
    under_way.rmdir()
    return found


def file_of(folder: Path, number: int, part: int = 0) -> Path:
    return folder / f"attempt_{number:06}_{part}.mcap"


def layout_seed(seed: int, purpose: str, number: int) -> int:
    """Those of evaluations are odd and all others even, so no policy is judged on a layout that it has seen."""
    return 2 * (zlib.crc32(f"{seed} {purpose} {number}".encode()) % 2**30) + (purpose == "evaluation")


def evaluate_policy(
    policy: FilePath | Acting,
    robot: Robot,
    *,
    episodes: int = 50,
    load: Loader | None = None,
    videos: FilePath | None = None,
    filmed: int = 4,
    journal: FilePath | None = None,
    run: str | None = None,
    start: str | None = None,
    seed: int = 0,
    device: str | None = None,
    store: StorePath = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Let a policy try alone. The same seed gives every policy the same layouts, none of which is ever recorded.

    Args:
        videos: A folder for videos of the first `filmed` attempts.
        journal: A file that keeps each trial as it ends, so that the same call resumes.
        run: Record the trials in the store under this name.
        start: The run that made the policy; by default the policy's own `name`, else its folder's.
    """
    refuse_outside("--episodes", episodes, 1, MAX_TRIALS)
    refuse_outside("--filmed", filmed, 0, _MOST_VIDEOS)
    refuse_outside("--seed", seed, 0, MOST_SEED)
    acting = open_policy(policy, load, device)
    start, every = start or _name_of(policy, acting), max(round(robot.fps / _FILM_FPS), 1)
    if run is not None:
        refuse_bad_name(run)
        refuse_if_taken(snapshot_of(store), "run", run)
        read_record(snapshot_of(store), "run", start)
    films = [local_folder(videos) / f"{number}.mp4" for number in range(min(filmed, episodes))] if videos else []
    kept = Journal(journal, {"policy": start, "robot": described(robot), "seed": seed})
    for number in range(len(kept.entries), episodes):
        with seeded(layout := layout_seed(seed, "evaluation", number)):
            found = attempt(robot, layout, acting, film_every=every * (number < len(films)))
        refuse_if_unjudged(robot, found)
        if found.film:
            _write_film(films[number], found, robot.fps / every)
        kept.add({"seed": layout, "success": bool(found.success) and not found.takeovers, "steps": found.steps})
        progress("Evaluating", number + 1, episodes)
    trials, paths = kept.entries[:episodes], [str(path) for path in films if path.exists()]
    if run is not None:
        record_run(run, start=start, trials=trials, simulator=None if robot.real else robot.name, store=store)
    return {"policy": start, "run": run, "success": success_of(trials), "trials": trials, "videos": paths}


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
        with theirs("--load"):
            found = loader(path)
    if not all(callable(getattr(found, method, None)) for method in ("reset", "act")):
        raise RegraspError(f"a {type(found).__name__} is no policy. Give it reset(instruction) and act(observation).")
    acting: Acting = found
    return acting


def _name_of(policy: Any, acting: Acting | None) -> str:
    return getattr(acting, "name", None) or (type(policy).__name__ if policy is acting else Path(policy).name)


def _write_film(path: Path, found: Attempt, rate_hz: float) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        height, width = (side // 2 * 2 for side in found.film[0].shape[:2])  # Browsers play only even sizes.
        encode_video(path, (frame[:height, :width] for frame in found.film), rate_hz, options={"g": "40"})
    except OSError as error:
        raise DestinationError(f"{path}: cannot be written: {error.strerror}. Choose another folder.") from error
