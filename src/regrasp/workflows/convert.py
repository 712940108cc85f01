"""`regrasp convert`: write a verified copy of a source's chosen episodes."""

import os
from collections.abc import Iterable, Mapping
from functools import partial

from regrasp.align.recipe import Recipe
from regrasp.catalog.lookup import StorePath
from regrasp.catalog.purposes import parse_purpose
from regrasp.catalog.repairs import parse_repairs
from regrasp.catalog.selection import EpisodeNames, parse_verdicts
from regrasp.engine.pool import Pool
from regrasp.exports.plan import Output, Selection, plan_export
from regrasp.exports.publish import guarded_destination, refuse_if_too_large, staged_copy
from regrasp.exports.record import recipe_notes, unread_notes, write_provenance
from regrasp.exports.result import ConvertResult
from regrasp.exports.tasks import parse_task_edits, task_notes
from regrasp.exports.training import training_advice
from regrasp.exports.writers.registry import writer_for
from regrasp.formats.lerobot.target import FileLimits
from regrasp.gate.limits import Limits, with_budget
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Severity, Verdict
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress, no_progress
from regrasp.sources.opening import open_source
from regrasp.sources.reading import Reading, Rigs

ALL_PARTS = "all"


def convert(
    source: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    destination: str | os.PathLike[str],
    *,
    to: str,
    keep: str | Iterable[str] | None = None,
    drop: EpisodeNames = (),
    include: EpisodeNames = (),
    where: str | None = None,
    purpose: str | None = None,
    part: str | None = None,
    split: str | None = None,
    trim: bool = False,
    repair: str | Iterable[str] = (),
    rig: Rigs = None,
    cut: str | os.PathLike[str] | None = None,
    source_fps: float | None = None,
    fps: float | None = None,
    features: str | Iterable[str] | None = None,
    drop_features: str | Iterable[str] | None = None,
    task: str | Mapping[str, str] | Iterable[str] | None = None,
    codec: str | None = None,
    crf: int | None = None,
    actions: str | None = None,
    rotation: str | None = None,
    gripper: str | None = None,
    units: str | None = None,
    frame: str | None = None,
    size: str | tuple[int, int] | None = None,
    rename: Mapping[str, str] | Iterable[str] | None = None,
    pad: bool = False,
    max_gap: float | None = None,
    file_per_episode: bool = False,
    max_file_mb: float | None = None,
    overwrite: bool = False,
    public: bool = False,
    limits: Limits | str | os.PathLike[str] | None = None,
    false_alarms: float | None = None,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> ConvertResult:
    """Write `source` to `destination`, which appears only once it has been read back and found equal.

    Args:
        source: One source, or several to pool.
        to: `lerobot-v3`, `lerobot-v2.1`, `mcap` or `rrd`.
        keep: The verdicts to keep, such as `"pass"` or `"pass,review"`. A person's verdict and trim come first. It
            leaves out what is held out and, unless it lists `reject`, known failures and play. Without it the copy
            has every episode and row, with its labels and parts.
        drop, include: Episode numbers or ranges, such as `"3,7-9"`, which overrule `keep`.
        where: An SQL condition that episodes must meet, on the columns that `regrasp ls --json` gives.
        purpose: `imitation`, `rl`, `dynamics` or `hindsight`, which says whether failures and play stay.
        part: Write only this part, or `all`. With `keep` it is `train`.
        split: The store's split to go by, if it has several; `none` holds nothing out.
        trim: Cut idle time and a stale first frame from the ends.
        repair: Which faults to mend: `lag`, `spikes`, `trim` or `all`. A repair that rests on a guess needs its
            episodes, as in `"colour=3,orientation=7-9"`. `keep` then goes by the verdict of the repaired episode.
        rig, cut, source_fps: How to read the source, as for `check`.
        fps: The rate of the copy, if not the source's.
        features: Patterns for the streams to keep, by their names in the copy.
        drop_features: Patterns for the streams to leave out. A camera's short name will do, such as `"wrist"`.
        task: A new task sentence: `"TEXT"` for all episodes, `"3,7-9=TEXT"` for those, or `"OLD=NEW"`.
        codec: `h264`, `hevc` or `av1`, for colour cameras. By default each video keeps its own.
        crf: Encode colour video again at this quality, from 1, the best, to 51.
        actions, rotation, gripper, units, frame: The conventions to convert to.
        size: The cameras' width and height, such as `"320x240"`.
        rename: New names for streams, by their old ones.
        pad: Pool unlike robots, with zeros and masks.
        max_gap: The longest gap in a state or a camera to bridge, in seconds.
        file_per_episode: Give each episode files of its own in v3.0, as v2.1 always does.
        max_file_mb: The size at which v3.0 starts a new file; by default 100 for tables and 200 for video.
        overwrite: Replace a dataset that is already at `destination`.
        public: Let a new Hub repository be public.
        store: Where a folder's episodes were reviewed, if not in the usual store or with `regrasp review FOLDER`.

    Raises:
        RegraspError: If nothing was written, saying why.
    """
    sources = [os.fspath(one) for one in ([source] if isinstance(source, str | os.PathLike) else source)]
    writer, verdicts, reading = writer_for(to), parse_verdicts(keep), Reading.parse(rig, cut, source_fps)
    is_to_imitate = verdicts is not None and Verdict.REJECT not in verdicts
    selection = Selection(
        keep=verdicts,
        purpose=parse_purpose(purpose) if purpose else "imitation" if is_to_imitate else None,
        part=None if part == ALL_PARTS else part or (TRAIN if verdicts else None),
        drop=drop,
        include=include,
        repairs=parse_repairs(repair, trim=trim),
        limits=with_budget(limits, false_alarms),
    )
    conventions = {"actions": actions, "rotation": rotation, "gripper": gripper, "units": units, "frame": frame}
    streams = {"features": features, "drop_features": drop_features, "rename": rename}
    recipe = Recipe.parse(fps=fps, size=size, codec=codec, crf=crf, pad=pad, max_gap=max_gap, **streams | conventions)
    tasks = parse_task_edits(task)
    if max_file_mb is not None and not max_file_mb > 0:
        raise RegraspError(f"--max-file-mb is {max_file_mb:g}; it must be more than 0.")
    if max_file_mb and (writer.lerobot_version != "v3.0" or file_per_episode):
        raise RegraspError("--max-file-mb does nothing where each episode has files of its own. Leave it out.")
    if selection.limits is not None and verdicts is None and not selection.repairs:
        option = "--false-alarms" if limits is None else "--limits"
        raise RegraspError(f"{option} does nothing unless the episodes are checked. Add --keep pass, or leave it out.")
    sizes = (max_file_mb, max_file_mb) if max_file_mb else (FileLimits.data_mb, FileLimits.video_mb)
    files = FileLimits(*sizes, episodes=1 if file_per_episode else None)
    place = guarded_destination(os.fspath(destination), overwrite, public)
    place.refuse_if_unsafe([os.path.expanduser(one) for one in sources])  # noqa: PTH111 (Path would spoil a URL)

    def find_in_folders(condition: str) -> set[tuple[str, str, int]]:
        from regrasp.workflows.linking import episodes_where  # A plain copy does not load the code that ingests.

        own = None if store is None else os.fspath(store)
        return episodes_where(condition, sources, own, workers, progress, rig=rig, cut=cut, source_fps=source_fps)

    opened = open_source(sources, reading, where=where, find_in_folders=find_in_folders, split=split, store=store)
    place.refuse_if_unsafe(opened.originals())
    with Pool(workers, is_small_job=opened.is_small) as pool:
        output = Output(writer, recipe, files, tasks=tasks, guard=partial(refuse_if_too_large, place))
        plan = plan_export(opened, selection, output, pool, progress)
        with staged_copy(plan, place, pool, progress) as copy:
            command, advice = training_advice(place.location, copy.jobs, plan.target) if plan.target else (None, [])
            left_out = [*plan.left_out, *(one.left_out for one in copy.unwritable)]
            edits = [*(task_notes(one.tasks for one in copy.written) if tasks else ()), *recipe_notes(recipe)]
            if reviewed := opened.reviewed_in():
                edits.insert(0, f"The decisions, labels and splits in the store {reviewed.location} apply.")
            result = ConvertResult(
                destination=place.location,
                format=writer.title,
                rate_hz=plan.pooling.rate_hz,
                written=copy.written,
                left_out=sorted(left_out, key=lambda left: (left.dataset, left.source_index)),
                notes=[*edits, *unread_notes(opened.datasets), *plan.notes(copy.written), *copy.notes, *advice],
                train_command=command,
                is_source_damaged=any(f.severity is Severity.ERROR for d in opened.datasets for f in d.findings),
                check=plan.checked,
            )
            options = {
                "to": to,
                "keep": verdicts and sorted(verdicts),
                "where": where,
                "fps": fps,
                "purpose": selection.purpose,
                "part": selection.part,
                "split": split,
                "repair": sorted(selection.repairs),
                **recipe.to_json(),
            }
            write_provenance(copy.folder, plan.datasets, result, options, copy.redactor)
    return result
