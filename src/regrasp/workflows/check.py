"""`regrasp check`: gate a source's episodes."""

import os
from dataclasses import replace

from regrasp.engine.pool import Pool
from regrasp.gate.limits import Limits, as_limits, with_budget
from regrasp.gate.result import CheckResult
from regrasp.gate.run import run_gate
from regrasp.model.progress import Progress, no_progress
from regrasp.sources.opening import open_source
from regrasp.sources.reading import Reading, Rigs
from regrasp.sources.source import Source


def check(
    source: str | os.PathLike[str] | None = None,
    *,
    against: str | os.PathLike[str] | None = None,
    limits: Limits | str | os.PathLike[str] | None = None,
    false_alarms: float | None = None,
    rig: Rigs = None,
    cut: str | os.PathLike[str] | None = None,
    source_fps: float | None = None,
    video: bool = True,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> CheckResult:
    """Give each episode of `source` a verdict, with evidence. Recordings are only read.

    If people have reviewed the episodes, their verdicts replace the gate's.

    Args:
        source: A dataset, a folder of datasets or a store: a path, `s3://BUCKET/PREFIX` or
            `hf://datasets/OWNER/NAME`. By default, the store. A store saves the verdicts.
        against: Another source, such as the training data of the policy whose rollouts these are. What differs
            from it is added to the findings about the dataset.
        limits: The limits, or the path of a TOML file with some. A store keeps them for every later check.
        false_alarms: The share of sound episodes that comparisons with peers may flag. It replaces that one limit,
            which is 0.02 by default.
        rig: A rig file or a rig's name; for a folder of datasets, also several as `SOURCE=RIG`.
        cut: How to cut long recordings into episodes: `marker:TOPIC`, `gap:SECONDS` or a sheet's path.
        source_fps: The rate of sources that record none.
        video: Whether to decode the videos. Without it, the checks on pictures are listed as not checked.
        workers: How many processes to use; with 1, all work is done in this one.

    Raises:
        RegraspError: If the source or the limits cannot be read. A broken episode is a verdict, not an error.
    """
    given = with_budget(limits, false_alarms)
    as_limits(given)  # A bad file is refused before any download.
    reading = Reading.parse(rig, cut, source_fps)
    opened = open_source(None if source is None else [os.fspath(source)], reading, recordings_only=True)
    if opened.store:  # Not even a rate: the verdicts that a store saves go by its own clock.
        reading.refuse_for_store(source)
    training = None if against is None else _open_training_set(os.fspath(against), reading)
    with Pool(workers) as pool:
        result = run_gate(opened, given, pool, progress, video=video, against=training)
    if result.is_store or (reviewed := opened.reviewed_in()) is None:
        return result
    from regrasp.gate.store_check import with_reviews

    return with_reviews(result, reviewed)


def _open_training_set(location: str, reading: Reading) -> Source:
    """A store or a LeRobot dataset is already mapped and cut. Any other is read like the checked source."""
    opened = open_source([location], Reading(), recordings_only=True)
    if opened.store or all(dataset.format.startswith("LeRobot") for dataset in opened.datasets):
        return opened
    return replace(opened, datasets=reading.apply(opened.datasets))
