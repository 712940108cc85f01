"""The command that trains on a copy. It never reads what is held out or rejected, and imitates no failure.

It is for the lerobot that is installed beside Regrasp, or else for 0.7, or for 0.3.3 on a v2.1 copy. No policy takes
depth, so the command names its inputs without it, and a v2.1 copy with depth gets no command.

It trains:
    ACT: If there is a camera, or `observation.environment_state`. This needs `lerobot[training]`.
    SmolVLA: If there is a camera, and the tasks carry advantages or `--sarm-progress` was given. It starts from
        `lerobot/smolvla_base`, or on v2.1 from its vision-language model only, and needs `lerobot[training,smolvla]`.
    Multi-Task DiT: If there is no camera. This needs `lerobot[training,multi-task-dit]` 0.6 or later, and so v3.0.
"""

import json
from collections import Counter
from collections.abc import Sequence

from regrasp.align.naming import ACTION, STATE
from regrasp.catalog.purposes import PURPOSES, REASONS
from regrasp.exports.job import Job
from regrasp.formats.lerobot.card import local_mirror, train_command
from regrasp.formats.lerobot.releases import release_for
from regrasp.formats.lerobot.sarm import weighting_options
from regrasp.formats.lerobot.target import Target
from regrasp.model.finding import Verdict
from regrasp.model.parts import TRAIN
from regrasp.model.stream import Role, StreamSpec
from regrasp.model.wording import count_of, shell_command, some_of
from regrasp.sources.entry import Entry

_MOST_LISTED = 1500  # Windows takes a command of 8,191 characters.
_ENVIRONMENT = "observation.environment_state"
_REMEDY = "`regrasp convert` with --keep pass writes a copy to train on."


def is_trained_on(entry: Entry) -> bool:
    """Whether any trainer may read it, and so whether it counts in the statistics."""
    return entry.part == TRAIN and entry.verdict is not Verdict.REJECT


def training_advice(
    location: str,
    jobs: Sequence[Job],
    target: Target,
    *,
    has_progress: bool = False,
    excluded: Sequence[int] | None = None,
) -> tuple[str | None, list[str]]:
    """The command, or `None` if none is safe, and notes on what it skips. Episode `n` of the copy is `jobs[n]`.

    With `excluded`, `location` is the jobs' own source, which has those episodes too.
    """
    reasons = [_why_skipped(job) for job in jobs]
    numbers = [number for number, reason in enumerate(reasons) if reason is None]
    kept = [jobs[number] for number in numbers]
    counts = Counter(filter(None, reasons))
    skipped = ", ".join(
        count_of(n, "failure") if why == REASONS["failure"] else f"{n:,} {why}" for why, n in counts.items()
    )
    episodes, options = numbers if skipped else None, []
    if excluded is not None:
        excluded = sorted(
            [*excluded, *(job.entry.ref.source_index for job, why in zip(jobs, reasons, strict=True) if why)]
        )
        episodes = [job.entry.ref.source_index for job in kept] if excluded else None
        if 0 < len(excluded) <= _MOST_LISTED and release_for(is_v3=True) >= (0, 7):
            episodes, options = None, [f"--dataset.exclude_episodes=[{','.join(map(str, excluded))}]"]
    if not kept:
        return None, [f"No training command is printed, as no episode is one to imitate ({skipped})."]
    for needed, role in ((ACTION, Role.ACTION), (STATE, Role.STATE)):
        if all(spec.name != needed for spec in target.written_specs):
            own = [spec.name for spec in target.written_specs if spec.role is role and spec.name != _ENVIRONMENT]
            remedy = f" Choose one with --rename {own[0]}={needed}, or join several in a rig." if own else ""
            return None, [f"No training command is printed, as LeRobot needs a column named {needed}.{remedy}"]
    if any(job.has_weightless_frames and not _is_tagged(job) for job in kept):
        why = "LeRobot's trainer would imitate frames that are not to be learned from (weight zero)"
        return None, [f"No training command is printed, as {why}. Export with --weights-as cuts for it."]
    if trimmed := sum(job.entry.trim_s is not None for job in kept):
        why = f"the copy still has the rows that a person trimmed off {count_of(trimmed, 'episode')}"
        return None, [f"No training command is printed, as {why}. {_REMEDY}"]
    # The last release that reads v2.1 fails on a subset that does not start at 0 and run without a gap.
    if episodes and (len(episodes) > _MOST_LISTED or (not target.is_v3 and episodes[-1] >= len(episodes))):
        unwanted = skipped or f"{len(excluded or ()):,} left out"
        return None, [f"No training command is printed, as it could not skip these episodes: {unwanted}. {_REMEDY}"]
    depth = [spec.name for spec in target.written_specs if spec.is_camera and not _is_colour(spec)]
    if depth and not target.is_v3:
        why = "the lerobot that reads v2.1 would take depth for colour, and fail"
        return None, [f"No training command is printed, as {why}. Leave out {some_of(depth)}, or write v3.0."]
    if release_for(is_v3=target.is_v3) < (0, 6) and any(spec.dtype == "language" for spec in target.written_specs):
        why = "the installed lerobot cannot load language columns"
        return None, [
            f"No training command is printed, as {why}. Install 0.6 or later, or leave them out of --features."
        ]
    reads_task = any(map(_is_tagged, kept))
    policy = _policy_for(target, reads_task=reads_task, is_weighted=has_progress)
    if policy is None:
        why = "no policy of the lerobot that reads this copy can train on it without a camera"
        return None, [f"No training command is printed, as {why}. lerobot 0.6 and later can, on --to lerobot-v3."]
    notes = []
    if policy == "multi_task_dit":
        why = "ACT cannot read the advantage in a task" if reads_task else "ACT needs a colour camera"
        notes.append(f"The command trains Multi-Task DiT, as {why}. That needs lerobot[multi-task-dit].")
    if has_progress:
        options += (weighting := weighting_options(release_for(is_v3=target.is_v3)) if policy == "smolvla" else [])
        needs = "does not weight frames by their progress, which takes a camera, v3.0 and lerobot 0.6 or later"
        notes.append(f"The training command {'weights frames by their progress' if weighting else needs}.")
    if depth:
        options.append(_inputs_without_depth(target))
        notes.append(f"LeRobot's policies take only colour cameras, so the training command skips {some_of(depth)}.")
    if mirror := local_mirror(location):
        download = shell_command(["aws", "s3", "sync", "--delete", location, mirror])
        notes.append(f"LeRobot cannot read from S3, so download the copy before training: {download}")
    if skipped:
        notes.append(f"The training command skips these episodes: {skipped}.")
    return train_command(location, policy, episodes=episodes, is_v3=target.is_v3, options=options), notes


def _is_tagged(job: Job) -> bool:
    """Dropout may leave a release's episode with no tag."""
    return job.has_tags or bool(job.piece and job.piece.is_tagged)


def _is_colour(spec: StreamSpec) -> bool:
    return spec.is_camera and spec.shape[-1] != 1


def _inputs_without_depth(target: Target) -> str:
    inputs = {}
    for spec in target.written_specs:
        if _is_colour(spec):
            inputs[spec.name] = {"type": "VISUAL", "shape": [spec.shape[2], *spec.shape[:2]]}
        elif spec.name in (STATE, _ENVIRONMENT):
            inputs[spec.name] = {"type": "STATE" if spec.name == STATE else "ENV", "shape": list(spec.shape)}
    return f"--policy.input_features={json.dumps(inputs, separators=(',', ':'))}"


def _policy_for(target: Target, *, reads_task: bool, is_weighted: bool) -> str | None:
    """ACT needs a camera or the environment's state, and SmolVLA a camera."""
    if any(map(_is_colour, target.written_specs)):
        return "smolvla" if reads_task or is_weighted else "act"
    if not reads_task and any(spec.name == _ENVIRONMENT for spec in target.written_specs):
        return "act"
    return "multi_task_dit" if release_for(is_v3=target.is_v3) >= (0, 6) else None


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
