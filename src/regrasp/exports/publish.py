"""Writing a plan's copies so that all appear together, once all are verified, or none does."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from regrasp.engine.pool import Pool
from regrasp.exports.job import Job
from regrasp.exports.plan import Plan, refuse_if_incomplete
from regrasp.exports.resuming import work_folder
from regrasp.exports.write import Copy, write_copy, write_statistics
from regrasp.files.destination import Destination
from regrasp.files.links import stores_near
from regrasp.files.locations import open_destination
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.target import Target
from regrasp.formats.lerobot.write_metadata import write_json
from regrasp.model.errors import DestinationError, RegraspError
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress
from regrasp.store.store import Store


@contextmanager
def staged_copy(plan: Plan, place: Destination, pool: Pool, progress: Progress) -> Iterator[Copy]:
    """All of the plan as one dataset. It is published when the block ends, with whatever the block added."""
    # No worker may hold a file when the folder is moved.
    with work_folder(place.location) as work, place.staged(plan.writer.tag) as folder, closing(pool):
        yield write_copy(plan, plan.jobs, folder, place.location, work, pool, progress)


@contextmanager
def staged_parts(
    plan: Plan, places: Mapping[str, Destination], pool: Pool, progress: Progress
) -> Iterator[dict[str, Copy]]:
    """A dataset for each part in `places`. In LeRobot `train` gives the others their statistics."""
    with ExitStack() as stack:
        first = next(iter(places.values())).location
        if len(places) > 1 and "://" not in first and not Path(first).parent.exists():
            stack.callback(_remove_if_empty, Path(first).parent)
        works = {name: stack.enter_context(work_folder(place.location)) for name, place in places.items()}
        folders = {name: stack.enter_context(place.staged(plan.writer.tag)) for name, place in places.items()}
        if plan.target and TRAIN not in places:
            works[TRAIN] = stack.enter_context(work_folder(f"{first}-{TRAIN}"))
            folders[TRAIN] = works[TRAIN].scratch
        stack.callback(pool.close)  # No worker may hold a file in a folder when it is moved or deleted.
        copies = {}
        for name, folder in folders.items():
            jobs, work = plan.part(name), works[name]
            if name in places:
                copies[name] = write_copy(plan, jobs, folder, places[name].location, work, pool, progress)
            else:
                copies[name] = write_statistics(plan, jobs, folder, work, pool, progress)
            refuse_if_incomplete(copies[name].unwritable, plan.selection)
        for name in folders.keys() - {TRAIN} if plan.target else ():
            _copy_statistics(folders[TRAIN], folders[name])
        yield copies


def guarded_destination(location: str, overwrite: bool, public: bool) -> Destination:
    """A store protects what it links to once this user has opened it, so those nearby are opened first."""
    for store in stores_near(location) if overwrite else ():
        with suppress(RegraspError):
            Store.open(store)
    return open_destination(location, overwrite=overwrite, public=public)


def part_destinations(destination: str, parts: Sequence[str], overwrite: bool, public: bool) -> dict[str, Destination]:
    """A repository on the Hub is one dataset, so there each part's name is added to the repository's."""
    if len(parts) == 1:
        return {parts[0]: guarded_destination(destination, overwrite, public)}
    folder = Path(destination).expanduser()
    if "://" not in destination and folder.exists():
        held = [path.name for path in folder.iterdir() if not path.name.startswith(".")] if folder.is_dir() else [""]
        if set(held) - set(parts):
            raise DestinationError(
                f"{destination}: already exists and holds more than {' and '.join(parts)}, so even --overwrite leaves "
                "it alone. Choose another destination."
            )
    joint = "-" if destination.startswith("hf://") else "/"
    locations = {part: f"{destination.rstrip('/')}{joint}{part}" for part in parts}
    return {part: guarded_destination(place, overwrite, public) for part, place in locations.items()}


def refuse_if_too_large(
    places: Destination | Mapping[str, Destination], target: Target | None, jobs: Sequence[Job]
) -> None:
    """A `Guard` for one destination, or for one of each part. It counts the fewest files that the jobs can make."""
    for part, place in places.items() if isinstance(places, Mapping) else [(None, places)]:
        if not place.location.startswith("hf://"):
            continue
        from regrasp.files.hub import refuse_many_files

        frames = [job.frames for job in jobs if part in (None, job.entry.part)]
        if target is None:
            refuse_many_files(place.location, len(frames), len(frames))
        else:
            counts = target.fewest_files(frames)
            refuse_many_files(place.location, sum(counts), min(max(counts), target.limits.chunk_size))


def _copy_statistics(train: Path, other: Path) -> None:
    """A policy must be tested with the normalisation that it was trained with."""
    stats = json.loads((train / layout.STATS).read_bytes())
    stats = {name: entry for name, entry in stats.items() if name not in layout.BOOKKEEPING}
    write_json(other / layout.STATS, json.loads((other / layout.STATS).read_bytes()) | stats)
    if (path := other / layout.EPISODE_STATS_V2).exists():  # v2.1's loader pools these, and ignores stats.json.
        lines = [json.loads(line) for line in path.read_bytes().splitlines()]
        for name, entry in ((name, entry) for line in lines for name, entry in line["stats"].items()):
            entry |= {key: stats[name][key] for key in entry if name in stats and key != "count"}
        path.write_text("".join(json.dumps(line) + "\n" for line in lines), "utf-8", newline="\n")


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
