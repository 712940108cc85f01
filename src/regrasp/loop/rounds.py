"""`regrasp loop next`: from a policy's new recordings to the next policy's data."""

from collections.abc import Sequence
from typing import Any

from regrasp.catalog.lookup import FilePath, StorePath
from regrasp.gate.limits import Limits, as_limits
from regrasp.loop import trainers
from regrasp.loop.ledger import opened
from regrasp.loop.outcomes import Ask
from regrasp.loop.standing import standing
from regrasp.loop.steps import RoundSteps
from regrasp.loop.trainers import Trainer
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress, no_progress
from regrasp.releases.waivers import reason_for
from regrasp.reports.loop_state import LoopState
from regrasp.store.context import plain_value

_TOO_LATE = "This round had its release already, so new options hold from the next."


def next_round(
    folder: FilePath,
    *rollouts: FilePath,
    demonstrations: Sequence[FilePath] = (),
    policy: str | None = None,
    checkpoint: FilePath | None = None,
    train: Trainer | None = None,
    ask: Ask | None = None,
    waive_review: str | None = None,
    limits: Limits | FilePath | None = None,
    seed: int = 0,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> LoopState:
    """Begin a round with these recordings, or go on with one that is unfinished. Returns what `loop show` does.

    Args:
        folder: The loop's. Its name is that of the releases and runs: `NAME-1`, `NAME-2` and so on.
        policy: What made the rollouts that do not say; by default the round before's run.
        checkpoint: What the round before's export was trained to, if that is not in its `policy` folder.
        train: A command or a function that trains on the export. Without one, the round has a command to run.
        ask: From an episode's row to its outcome. Without it, the round waits for a sheet to be filled in.
        waive_review: A reason to keep the episodes that await review.
        options: `learn_from`, `outcomes`, `where`, `split`, `to`, `export_preset`, `fps`, `features`, `rename`,
            `pad`, `use`, `n_step`, `positive_share`, `lead_up_s` and `video`. The loop remembers them.
    """
    trainers.refuse_unusable(train)
    waiver = None if waive_review is None else reason_for("--waive-review", waive_review)
    as_limits(limits)  # A bad file is refused before any work.
    with opened(folder, store) as ledger:
        has_changed = ledger.change(options)
        if ledger.request is not None:
            raise RegraspError(f"{ledger.folder}: is an automatic loop. Go on with `regrasp loop run`.")
        steps = RoundSteps(ledger, seed, workers, progress, train)
        is_awaited = steps.awaits(checkpoint)
        if rollouts or demonstrations:
            steps.take_in(rollouts, demonstrations, plain_value("--policy", policy))
        elif not ledger.rounds:
            raise RegraspError("a loop begins with recordings. Name a policy's rollouts, --demos, or both.")
        steps.cite(checkpoint if is_awaited else None)
        current = ledger.rounds[-1]
        if has_changed and current.get("release"):
            current["notes"] = list(dict.fromkeys([*current["notes"], _TOO_LATE]))
        if train is not None and not current.get("run"):
            current["status"] = "unfinished"
        if ledger.unfinished and steps.release(current, ask, waiver, limits):
            steps.export(current, waiver)
            if train is not None:
                steps.train_outside(current, train, waiver)
            current["status"] = "finished"
        ledger.save()
        return standing(ledger)
