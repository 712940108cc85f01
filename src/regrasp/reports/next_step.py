"""The one command that `check` and `review` each end with, in the terminal and on the page."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

from regrasp.model.wording import shell_command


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


def convert_step(source: str, options: Sequence[str], notes: Sequence[str] = ()) -> NextStep:
    arguments = ["convert", source, unused_path(_outside(source, "clean")), "--to", "lerobot-v3", "--keep", "pass"]
    return NextStep("write a clean copy to train on", [*arguments, *options], notes)


def release_step(store: str, options: Sequence[str]) -> NextStep:
    from regrasp.catalog.lookup import snapshot_of

    taken = snapshot_of(store).names("release")
    name = next(name for number in count(1) if (name := f"v{number}") not in taken)
    return NextStep("freeze the episodes that passed as a release", ["release", "create", name, *options])


def _outside(source: str, path: str) -> str:
    """Nothing is written into a source, which may be the working folder."""
    folder, place = Path(source).resolve(), Path(path).resolve()
    return str(folder.parent / place.name) if "://" not in path and place.is_relative_to(folder) else path


def unused_path(path: str) -> str:
    return next(one for one in chain([path], (f"{path}-{number}" for number in count(2))) if not Path(one).exists())
