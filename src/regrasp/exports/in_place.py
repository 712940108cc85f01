"""Training with no copy: on a release where it is stored, or on a LeRobot dataset without some of its episodes.

The items of a release are those of its export, language columns included. Pictures differ only where an export would
encode them again. Each training process reads every episode's signals once as it starts. LeRobot's streaming mode and
`lerobot-score` refuse a release, and its depth comes only in millimetres.

A dataset needs a copy for:
    Edits: A chosen episode has a person's trim, a corrected task, or a fault that a repair mends. LeRobot reads the
        rows as they are.
    Statistics: In `meta/stats.json`, a mean or a standard deviation of the state or action is off by over a quarter of
        the chosen episodes' standard deviation, or an extreme by over a quarter of their range. LeRobot normalises by
        the statistics of all episodes, whichever it skips.
    Held-out episodes: They are in those statistics.
    Its files: The metadata disagrees with the data, the timestamps are uneven, or it is not one v3.0 dataset in a
        folder or a Hub repository. LeRobot would fail, or read it wrongly.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np

from regrasp.align.naming import ACTION, STATE
from regrasp.engine.pool import Failure, Pool
from regrasp.exports.address import ReleaseAddress
from regrasp.exports.job import Job
from regrasp.exports.plan import Plan
from regrasp.exports.trainers.base import Trainer
from regrasp.exports.training import training_advice
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.releases import release_for
from regrasp.gate.repair_plans import useful_repairs
from regrasp.model.dataset import Dataset
from regrasp.model.finding import Severity
from regrasp.model.moments import Moments
from regrasp.model.parts import TRAIN
from regrasp.model.stream import Signal
from regrasp.model.wording import count_of, episodes_named, some_of

PLUGIN = "lerobot_strategy_regrasp"
_MOST_EXPLAINED = 20
MOST_SHIFT = 0.25
"""How far a statistic may be from that of the chosen episodes: as a share of their spread, or for an extreme, range."""


@dataclass(frozen=True)
class TrainCommand:
    """`command` is `None` if none is safe, and `notes` then say why."""

    command: str | None
    notes: Sequence[str]


def command_for_release(address: ReleaseAddress, plan: Plan, trainer: Trainer, notes: Sequence[str]) -> TrainCommand:
    assert plan.target
    if not trainer.is_lerobot_train or release_for(is_v3=True) < (0, 7):
        why = "that trainer" if not trainer.is_lerobot_train else "the installed lerobot is older than 0.7, and"
        return TrainCommand(None, [f"No training command is printed, as {why} needs a copy. Use `regrasp export`."])
    has_progress = address.options.sarm_progress
    command, advice = training_advice(str(address), plan.part(TRAIN), plan.target, has_progress=has_progress)
    if command and find_spec(PLUGIN) is None:
        advice.append(f"lerobot needs the plug-in: from Regrasp's source, run `pip install . plugins/{PLUGIN}`.")
    return TrainCommand(command, [*notes, *advice])


def command_for_dataset(plan: Plan, pool: Pool, convert: Callable[[Sequence[str]], str]) -> TrainCommand:
    """Only if LeRobot would learn from the dataset itself what it would from the plan's copy.

    `convert` gives the command that writes that copy, from its further options.
    """
    assert plan.target
    dataset, kept = plan.datasets[0], {job.entry.key for job in plan.jobs}
    useful = useful_repairs(plan.checked, kept) if plan.checked else []
    why = next(_obstacles(plan, useful), None) or next(_distortions(dataset, plan.jobs, pool), None)
    if why:
        repairs = ["--repair", ",".join(useful)] * bool(useful)
        return TrainCommand(None, [f"It needs a copy, as {why}. Write one with: {convert(repairs)}"])
    excluded = sorted(left.source_index for left in plan.left_out)
    command, notes = training_advice(plan.source.location, plan.jobs, plan.target, excluded=excluded)
    reasons = [f"It skips episode {left.label}: {left.reason}" for left in plan.left_out[:_MOST_EXPLAINED]]
    reasons += [f"It skips {len(excluded) - len(reasons):,} more, which `regrasp check` lists."] * (
        len(excluded) > len(reasons)
    )
    return TrainCommand(command, [*reasons, *notes])


def _obstacles(plan: Plan, useful: Sequence[str]) -> Iterator[str]:
    assert plan.target
    dataset, location = plan.datasets[0], plan.source.location
    if plan.source.store or len(plan.source.datasets) > 1 or dataset.name or dataset.format != "LeRobot v3.0":
        yield "it is not one dataset in LeRobot v3.0"
    if "://" in location and not (location.startswith("hf://datasets/") and location.rstrip("/").count("/") == 4):
        yield "LeRobot does not train from such an address"
    if "://" in location and "@" in location:
        yield "LeRobot would read another revision"
    for finding in dataset.findings:
        is_mended = finding.remedy == layout.CONVERT_REMEDY and finding.severity is not Severity.INFO
        if is_mended or finding.severity is Severity.ERROR or finding.check == "stray_files":
            yield finding.message.rstrip(".")
    for what, changed in (
        ("a person has trimmed", [job for job in plan.jobs if job.entry.repairs]),
        ("the task has been corrected in", [job for job in plan.jobs if "task" in job.entry.corrections]),
    ):
        if changed:
            yield f"{what} {episodes_named(job.entry.ref.source_index for job in changed)}"
    if useful:
        yield f"the chosen episodes would gain from a repair ({some_of(useful)})"
    if plan.target.adds_source_time or any(name != spec.name for name, spec in plan.target.specs.items()):
        yield "its times or the names of its columns are not as LeRobot needs them"
    if held := [left for left in plan.left_out if left.cause == "held_out"]:
        yield f"its statistics include {count_of(len(held), 'held-out episode')}"


def _distortions(dataset: Dataset, jobs: Sequence[Job], pool: Pool) -> Iterator[str]:
    """LeRobot normalises by the statistics of all episodes, whichever it skips."""
    pooled: dict[str, Moments] = {}
    for found in pool.map(_moments_of, jobs):
        if isinstance(found, Failure):
            yield found.message.rstrip(".")
            return
        pooled |= {name: own.merged(pooled.get(name)) for name, own in found.items()}
    for name, own in pooled.items():
        declared, width = (dataset.declared_stats or {}).get(name, {}), own.high - own.low
        figures = {
            "mean": (own.mean, own.std),
            "std": (own.std, own.std),
            "min": (own.low, width),
            "max": (own.high, width),
        }
        for key, (value, scale) in figures.items():
            stated = np.ravel(np.array(declared.get(key, ()), np.float64))
            if stated.shape != value.shape:
                yield f"{layout.STATS} lacks the {key} of {name}"
            elif not (is_near := np.abs(stated - value) <= MOST_SHIFT * scale + 1e-5 * (1 + np.abs(value))).all():
                n = int(np.argmin(is_near))
                yield (
                    f"its statistics would distort training: the {key} of {name}[{n}] is {stated[n]:.4g} in "
                    f"{layout.STATS}, and {value[n]:.4g} in the chosen episodes"
                )


def _moments_of(job: Job) -> dict[str, Moments]:
    streams = job.load().streams
    return {name: Moments.of(own.matrix) for name in (STATE, ACTION) if isinstance(own := streams.get(name), Signal)}
