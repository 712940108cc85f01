"""`regrasp loop run`: the rounds of `loop next`, on a robot that needs nobody to reset it or to take over.

It does up to 100 rounds. The reference policy is trained from nothing in each, by `recap` or `bc`, and its trials alone
are kept as the run `NAME-N-alone`. It resumes at the attempt or trial where it stopped, or near the training step. On
one machine, a seed gives the same recordings and weights, killed or not.

If an episode is rejected, or its licence lapses, between a round's release and its training, the same command makes the
release again as `NAME-N-remade-1`, and trains afresh. The old export and any half-trained policy move to
`round-N/superseded`.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from regrasp.capture.robot import Robot, described, refuse_if_blind, supervisor_for
from regrasp.capture.supervision import Supervisor
from regrasp.catalog.lookup import FilePath, StorePath, snapshot_of
from regrasp.gate.limits import Limits, as_limits
from regrasp.learn.encoders import choose_device
from regrasp.learn.options import check_ranges, refuse_outside
from regrasp.learn.policies.registry import settings_for
from regrasp.learn.policies.rollouts import Loader, layout_seed, loader_for
from regrasp.learn.policies.settings import Setting
from regrasp.learn.resuming import refuse_differences
from regrasp.loop import trainers
from regrasp.loop.ledger import LoopOptions, LoopRequest, opened
from regrasp.loop.standing import standing
from regrasp.loop.steps import RoundSteps
from regrasp.loop.trainers import Trainer
from regrasp.model.errors import RegraspError
from regrasp.model.options import refuse_with, refuse_without
from regrasp.model.progress import Progress, no_progress
from regrasp.releases.runs import MAX_TRIALS
from regrasp.reports.loop_state import LoopState, Round
from regrasp.workflows.policy_attempts import evaluate_policy, record_attempts
from regrasp.workflows.policy_train import train_policy
from regrasp.workflows.runs import record_run

_MOST_ROUNDS = 100
_WAIVER = "nobody reviews the episodes of an automatic loop"


def run_loop(
    folder: FilePath,
    robot: Robot,
    *,
    supervisor: Supervisor | str | None = None,
    demonstrations: int | Sequence[FilePath] = 5,
    rounds: int = 3,
    episodes: int = 30,
    trials: int = 50,
    videos: bool = False,
    preset: str = "cpu",
    settings: Mapping[str, Setting] | None = None,
    inputs: Sequence[str] = (),
    train: Trainer | None = None,
    load: Loader | None = None,
    limits: Limits | FilePath | None = None,
    seed: int = 0,
    device: str | None = None,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> LoopState:
    """Clone the demonstrations, then repeat: roll out, gate, label, release, train, and evaluate alone.

    The same call resumes, and more `rounds` go on from the last. Returns what `loop show` does.

    Args:
        demonstrations: How many the supervisor gives, or sources that have them.
        episodes, trials: A round's supervised attempts, and the attempts alone that judge its policy.
        videos: Film the first few trials of each round, for the page.
        preset, settings, inputs: For the reference policy, as `train_policy` takes them.
        train, load: An outside trainer instead, and what makes a policy of its checkpoint.
        options: As for `next_round`.
    """
    is_count = isinstance(demonstrations, int)
    count = demonstrations if isinstance(demonstrations, int) else len(demonstrations)
    for option, value in (("--episodes", episodes), ("--trials", trials), ("--demonstrations", count)):
        refuse_outside(option, value, 1, MAX_TRIALS)
    refuse_outside("--rounds", rounds, 0, _MOST_ROUNDS)
    check_ranges(seed=seed)
    if (train is None) != (load is None):
        raise RegraspError("--train and --load go together: one writes a checkpoint, and the other makes it a policy.")
    if train is None:
        to, export_preset = options.get("to"), options.get("export_preset")
        refuse_without("--train", {"--to": to not in (None, LoopOptions.to), "--export-preset": export_preset})
    else:
        refuse_with("--train", {"--preset": preset != "cpu", "--set": settings, "--input": inputs})
    if is_count and supervisor is None:
        raise RegraspError("nobody would demonstrate. Give --supervisor, or recordings with --demos.")
    trainers.refuse_unusable(train)
    settings_for("recap", preset, settings)
    choose_device(device)
    supervisor, load = supervisor_for(robot, supervisor), loader_for(load)
    as_limits(limits)  # A bad file is refused before any work.
    request = LoopRequest(
        robot=described(robot),
        episodes=episodes,
        trials=trials,
        seed=seed,
        preset=preset,
        settings=dict(settings or {}),
        inputs=inputs,
        has_outside_trainer=train is not None,
        demonstrations=count if is_count else None,
    )
    if videos:  # So that a renderer that is missing is known before the work.
        refuse_if_blind(robot)
    with opened(folder, store) as ledger:
        ledger.change({**options, "fps": robot.fps, "outcomes": False})
        if ledger.rounds and ledger.request is None:
            raise RegraspError(f"{ledger.folder}: is a loop on recordings. Go on with `regrasp loop next`.")
        if ledger.request and any(one["status"] == "finished" for one in ledger.rounds):  # Until then, mistakes show.
            refuse_differences(ledger.folder, ledger.request, request)
        ledger.request = request
        ledger.save()

        for number in range(len(ledger.rounds) - bool(ledger.unfinished), rounds + 1):
            steps = RoundSteps(ledger, seed, workers, partial(_in_round, progress, number), train)
            robot_steps = _RobotSteps(steps, number, robot, load, device)
            current = (
                robot_steps.roll_out(supervisor, episodes)
                if number
                else robot_steps.demonstrate(supervisor, demonstrations)
            )
            steps.release(current, None, _WAIVER, limits)
            if train is None:
                robot_steps.train(current, request)
            else:
                steps.export(current)
                steps.train_outside(current, train)
            robot_steps.evaluate(current, trials, videos)
            ledger.save()
            standing(ledger)
        return standing(ledger)


def _in_round(progress: Progress, number: int, stage: str, done: int, total: int) -> None:
    progress(f"Round {number}: {stage.lower()}", done, total)


class _RobotSteps:
    """The steps of a round that need the robot."""

    def __init__(self, steps: RoundSteps, number: int, robot: Robot, load: Loader | None, device: str | None) -> None:
        self._steps, self._number, self._robot, self._load = steps, number, robot, load
        self._ledger, self._name = steps.ledger, steps.ledger.title(number)
        self._recordings, self._policy = (steps.ledger.place(number, part) for part in ("recordings", "policy"))
        self._device = device

    def demonstrate(self, supervisor: Supervisor | None, demonstrations: int | Sequence[FilePath]) -> Round:
        if (begun := self._ledger.unfinished) and begun.get("release"):
            return begun
        if not isinstance(demonstrations, int):
            return self._steps.take_in([], demonstrations, None)
        self._record(supervisor=supervisor, episodes=demonstrations)
        return self._steps.take_in([], [self._recordings], None)

    def roll_out(self, supervisor: Supervisor | None, episodes: int) -> Round:
        policy, name = self._ledger.place(self._number - 1, "policy"), self._ledger.title(self._number - 1)
        self._record(
            supervisor=supervisor, episodes=episodes, policy=policy, name=name, load=self._load, device=self._device
        )
        return self._steps.take_in([self._recordings], [], None)

    def train(self, current: Round, request: LoopRequest) -> None:
        card = train_policy(
            self._policy,
            release=current["release"],
            method="recap" if current["learned_from"] == "advantages" else "bc",
            split=self._ledger.options.split,
            clone_all=current["learned_from"] == "everything",
            preset=request["preset"],
            settings=request["settings"],
            inputs=request["inputs"],
            name=self._name,
            seed=self._steps.seed,
            device=self._device,
            **self._steps.common,
        )
        current |= {"run": self._name, "checkpoint": str(self._policy), "curve": card["curve"]}

    def evaluate(self, current: Round, trials: int, has_videos: bool) -> None:
        robot, store, run = self._robot, self._ledger.store, f"{self._name}-alone"
        videos = self._ledger.place(self._number, "videos") if has_videos else None
        journal = self._ledger.place(self._number, "trials.jsonl")
        found = evaluate_policy(
            self._policy,
            robot,
            episodes=trials,
            load=self._load,
            videos=videos,
            journal=journal,
            seed=self._steps.seed,
            device=self._device,
            progress=self._steps.progress,
        )
        if run not in snapshot_of(store).names("run"):
            simulator = None if robot.real else robot.name
            record_run(run, start=self._name, trials=found["trials"], simulator=simulator, store=store)
        current |= {"status": "finished", "alone": found["success"]}
        current["filmed_successes"] = [trial["success"] for trial in found["trials"][: len(found["videos"])]]

    def _record(self, **options: Any) -> None:
        seed, progress = layout_seed(self._steps.seed, "round", self._number), self._steps.progress
        context = {} if self._robot.real else {"scene": self._robot.name}
        record_attempts(self._recordings, self._robot, context=context, seed=seed, progress=progress, **options)
