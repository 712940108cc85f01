"""The one command that `check` and `review` each end with, in the terminal and on the page."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING

from regrasp.model.errors import RegraspError
from regrasp.model.finding import Severity
from regrasp.model.wording import shell_command

if TYPE_CHECKING:
    from regrasp.model.dataset import Dataset


@dataclass(frozen=True)
class NextStep:
    """`purpose` follows "Next,", and `notes` go before that."""

    purpose: str
    arguments: Sequence[str]
    notes: Sequence[str] = ()

    @property
    def command(self) -> str:
        return shell_command(["regrasp", *self.arguments])


def review_step(source: str | None, options: Sequence[str]) -> NextStep:
    """`source` is `None` for a store, which `options` name unless it is the usual one."""
    from regrasp.files.links import usual_store

    if source is not None and (store := _outside(source, usual_store())) != usual_store():
        options = [*options, "--store", store]
    return NextStep("watch the doubtful episodes and decide on each", ["review", *filter(None, [source]), *options])


def convert_step(source: str, datasets: Sequence["Dataset"], options: Sequence[str], keep: str = "pass") -> NextStep:
    destination, notes = unused_path(_outside(source, "clean")), []
    datasets = [dataset for dataset in datasets if dataset.episodes]
    if datasets[1:] and not _can_be_one(datasets):
        notes.append("These datasets differ too much to become one, so convert each by itself.")
        source, datasets = datasets[0].location, datasets[:1]
    if any(dataset.rate_is_assumed for dataset in datasets):
        notes.append("The recordings do not say their rate, so replace RATE with their frames a second.")
        options = [*options, "--source-fps", "RATE"]
    if len(datasets) == 1 and _may_need_no_copy(datasets[0], options):
        command = shell_command(["regrasp", "train-command", source, *options])
        notes.append(f"You may need no copy to train: `{command}` tells you.")
    arguments = ["convert", source, destination, "--to", "lerobot-v3", "--keep", keep, *options]
    return NextStep("write a clean copy to train on", arguments, notes)


def purpose_words(*, is_all_play: bool) -> list[str]:
    """For a copy or a release of episodes of which none is to be imitated."""
    return ["--purpose", "dynamics" if is_all_play else "rl"]


def _may_need_no_copy(dataset: "Dataset", options: Sequence[str]) -> bool:
    is_sound = all(finding.severity is Severity.INFO for finding in dataset.findings)
    return dataset.format == "LeRobot v3.0" and not dataset.name and is_sound and {*options[::2]} <= {"--store"}


def _can_be_one(datasets: Sequence["Dataset"]) -> bool:
    from regrasp.align.pooling import plan_pooling
    from regrasp.align.recipe import Recipe

    try:
        plan_pooling([replace(dataset, rate_is_assumed=False) for dataset in datasets], Recipe())
    except RegraspError:
        return False
    return True


def release_step(store: str, options: Sequence[str]) -> NextStep:
    from regrasp.catalog.lookup import snapshot_of

    snapshot = snapshot_of(store)
    taken = snapshot.names("release")
    name = next(name for number in count(1) if (name := f"v{number}") not in taken)
    notes = [] if snapshot.names("split") else ["To hold out a test part, make a split first: `regrasp split --help`."]
    return NextStep("freeze the episodes that passed as a release", ["release", "create", name, *options], notes)


def _outside(source: str, path: str) -> str:
    """Nothing is written into a source, which may be the working folder."""
    folder, place = Path(source).resolve(), Path(path).resolve()
    return str(folder.parent / place.name) if "://" not in path and place.is_relative_to(folder) else path


def unused_path(path: str) -> str:
    return next(one for one in chain([path], (f"{path}-{number}" for number in count(2))) if not Path(one).exists())
