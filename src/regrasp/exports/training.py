"""The command that trains on a copy. It never reads what is held out or rejected, and imitates no failure."""

from collections import Counter
from collections.abc import Sequence

from regrasp.align.naming import ACTION
from regrasp.catalog.purposes import PURPOSES, REASONS
from regrasp.exports.job import Job
from regrasp.formats.lerobot.card import train_command
from regrasp.formats.lerobot.target import Target
from regrasp.model.finding import Verdict
from regrasp.model.parts import TRAIN
from regrasp.model.stream import Role
from regrasp.model.wording import count_of
from regrasp.sources.entry import Entry

_MOST_LISTED = 1500  # Windows takes a command of 8,191 characters.
_REMEDY = "`regrasp convert` with --keep pass writes a copy to train on."


def is_trained_on(entry: Entry) -> bool:
    """Whether any trainer may read it, and so whether it counts in the statistics."""
    return entry.part == TRAIN and entry.verdict is not Verdict.REJECT


def training_advice(
    location: str, jobs: Sequence[Job], target: Target, *, needs_vla: bool = False
) -> tuple[str | None, list[str]]:
    """The command, or `None` if none is safe, and notes on what it skips. Episode `n` of the copy is `jobs[n]`."""
    reasons = [_why_skipped(job) for job in jobs]
    numbers = [number for number, reason in enumerate(reasons) if reason is None]
    kept = [jobs[number] for number in numbers]
    skipped = ", ".join(f"{count:,} {reason}" for reason, count in Counter(filter(None, reasons)).items())
    if not kept:
        return None, [f"No training command is printed, as no episode is one to imitate ({skipped})."]
    if all(spec.name != ACTION for spec in target.written_specs):
        actions = [spec.name for spec in target.written_specs if spec.role is Role.ACTION]
        remedy = f" Choose one with --rename {actions[0]}={ACTION}, or join several in a rig." if actions else ""
        return None, [f"No training command is printed, as LeRobot needs a column named {ACTION}.{remedy}"]
    if any(job.piece and job.piece.has_weightless_frames for job in kept):
        why = "LeRobot's trainer would imitate the frames of weight zero"
        return None, [f"No training command is printed, as {why}. Export with --weights-as cuts for it."]
    if trimmed := sum(job.entry.trim_s is not None for job in kept):
        why = f"the copy still has the rows that a person trimmed off {count_of(trimmed, 'episode')}"
        return None, [f"No training command is printed, as {why}. {_REMEDY}"]
    is_tagged = any(job.piece and job.piece.is_tagged for job in kept)
    policy = "smolvla" if needs_vla or is_tagged else "act"
    if not skipped:
        return train_command(location, policy), []
    # The last release that reads v2.1 fails on a subset that does not start at 0 and run without a gap.
    if len(numbers) > _MOST_LISTED or (not target.is_v3 and numbers[-1] >= len(numbers)):
        return None, [f"No training command is printed, as it could not skip these episodes: {skipped}. {_REMEDY}"]
    return train_command(location, policy, episodes=numbers), [f"The training command skips these episodes: {skipped}."]


def _why_skipped(job: Job) -> str | None:
    entry = job.entry
    if entry.part != TRAIN or entry.is_held_out_since:
        return "held out"
    if entry.verdict is Verdict.REJECT or entry.is_withdrawn:
        return "rejected"
    if job.piece and (job.piece.is_tagged or job.piece.is_correction):
        return None
    unfit = PURPOSES["imitation"].why_unfit(entry.outcome, entry.regime)
    return unfit and REASONS[unfit]
