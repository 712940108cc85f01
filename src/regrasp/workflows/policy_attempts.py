"""`regrasp policy record` and `eval`: attempts on a robot, kept for training or counted."""

from collections.abc import Mapping
from typing import Any, TypedDict

from regrasp.capture.robot import Acting, Robot, attempt, described, supervisor_for
from regrasp.capture.supervision import Supervisor
from regrasp.catalog.lookup import FilePath, StorePath, snapshot_of
from regrasp.catalog.trials import Success, success_of
from regrasp.learn.options import check_ranges, refuse_outside
from regrasp.learn.policies.rollouts import (
    MARKERS,
    REQUEST_FILE,
    Loader,
    file_of,
    layout_seed,
    name_of,
    open_policy,
    record_one,
    refuse_if_unjudged,
    write_film,
)
from regrasp.learn.policies.training import seeded
from regrasp.learn.resuming import SeededTrial, TrialJournal, refuse_if_other
from regrasp.learn.workplace import local_folder, occupied
from regrasp.model.errors import RegraspError
from regrasp.model.options import refuse_without
from regrasp.model.progress import Progress, no_progress
from regrasp.releases.runs import MAX_TRIALS
from regrasp.store.records import read_record, refuse_if_taken
from regrasp.store.store import refuse_bad_name
from regrasp.workflows.runs import record_run

_FILM_FPS, _MOST_VIDEOS = 20, 100


class RecordedAttempts(TypedDict):
    destination: str
    episodes: int
    policy: str | None


class PolicyEvaluation(TypedDict):
    """`policy` is the run that made it."""

    policy: str
    run: str | None
    success: Success
    trials: list[SeededTrial]
    videos: list[str]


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
) -> RecordedAttempts:
    """Record until `folder` has `episodes` attempts. The same call resumes, and a larger number adds to them.

    Args:
        policy: A policy's folder, a checkpoint for `load`, or a policy. With none, the supervisor demonstrates.
        play: What is recorded has no task and no outcome.
        name: The policy's run; by default its own `name`, else its folder's.
    """
    refuse_outside("--episodes", episodes, 1, MAX_TRIALS)
    check_ranges(seed=seed)
    if policy is None:
        refuse_without("--policy", {"--load": load, "--name": name, "--device": device})
    if policy is None and supervisor is None:
        raise RegraspError("nobody would drive the robot. Give --policy, --supervisor to demonstrate, or both.")
    place, supervisor = local_folder(folder), supervisor_for(robot, supervisor)
    acting = None if policy is None else open_policy(policy, load, device)
    name = None if policy is None else name or name_of(policy, acting)
    named = {"supervisor": getattr(supervisor, "__name__", type(supervisor).__name__)} if supervisor else {}
    context = {**named, **(context or {})}
    request = {"robot": described(robot), "policy": name, "play": play, "seed": seed, "context": context}
    with occupied(place, *MARKERS):
        refuse_if_other(place / REQUEST_FILE, request)
        for number in range(episodes):
            if not file_of(place, number).exists():
                layout = layout_seed(seed, "play" if play else "rollout" if name else "demonstration", number)
                with seeded(layout):
                    record_one(place, number, robot, layout, acting, supervisor, name, context, request, is_play=play)
            progress("Recording", number + 1, episodes)
    return {"destination": str(place), "episodes": episodes, "policy": name}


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
) -> PolicyEvaluation:
    """Let a policy try alone. The same seed gives every policy the same layouts, none of which is ever recorded.

    Args:
        videos: A folder for videos of the first `filmed` attempts.
        journal: A file that keeps each trial as it ends, so that the same call resumes.
        run: Record the trials in the store under this name.
        start: The run that made the policy; by default the policy's own `name`, else its folder's.
    """
    refuse_outside("--episodes", episodes, 1, MAX_TRIALS)
    refuse_outside("--filmed", filmed, 0, _MOST_VIDEOS)
    check_ranges(seed=seed)
    if run is None:
        refuse_without("--run", {"--from": start})
    acting = open_policy(policy, load, device)
    start, every = start or name_of(policy, acting), max(round(robot.fps / _FILM_FPS), 1)
    if run is not None:
        refuse_bad_name(run)
        refuse_if_taken(snapshot_of(store), "run", run)
        read_record(snapshot_of(store), "run", start)
    films = [local_folder(videos) / f"{number}.mp4" for number in range(min(filmed, episodes))] if videos else []
    log = TrialJournal(journal, {"policy": start, "robot": described(robot), "seed": seed})
    for number in range(len(log.trials), episodes):
        with seeded(layout := layout_seed(seed, "evaluation", number)):
            found = attempt(robot, layout, acting, film_every=every * (number < len(films)))
        refuse_if_unjudged(robot, found)
        if found.film:
            write_film(films[number], found, robot.fps / every)
        log.add({"seed": layout, "success": bool(found.success) and not found.takeovers, "steps": found.steps})
        progress("Evaluating", number + 1, episodes)
    trials, paths = log.trials[:episodes], [str(path) for path in films if path.exists()]
    if run is not None:
        record_run(run, start=start, trials=trials, simulator=None if robot.real else robot.name, store=store)
    return {"policy": start, "run": run, "success": success_of(trials), "trials": trials, "videos": paths}
