"""Long work is resumed only by the request that began it. A request is a record, and is kept as JSON."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from regrasp.catalog.lookup import FilePath
from regrasp.exports.privacy import Redactor
from regrasp.files.single import write_file
from regrasp.learn.workplace import local_folder
from regrasp.model.errors import DestinationError, RegraspError
from regrasp.model.finding import plain_json
from regrasp.model.wording import some_of
from regrasp.store.details import Trial


class SeededTrial(Trial):
    """`seed` is that of its layout."""

    seed: int
    steps: int


class TrialJournal:
    """Trials that are kept as they end, in JSON Lines after the request. With no file they are only counted."""

    def __init__(self, location: FilePath | None, request: object) -> None:
        self._path, self._request = None if location is None else local_folder(location), plain_json(request)
        self.trials: list[SeededTrial] = []
        if self._path and self._path.exists():
            whole = (content := self._path.read_bytes()).rpartition(b"\n")[0]  # A kill may have cut the last line.
            try:
                begun, *trials = map(json.loads, whole.splitlines())
                refuse_differences(self._path, begun["request"], request)
                self.trials = [SeededTrial(seed=x["seed"], success=x["success"], steps=x["steps"]) for x in trials]
            except (ValueError, TypeError, KeyError) as error:
                raise DestinationError(f"{self._path}: is no journal of Regrasp's. Name a new file.") from error
            if len(content) > len(whole) + 1:
                write_file(self._path, whole + b"\n", overwrite=True)

    def add(self, trial: SeededTrial) -> None:
        self.trials.append(trial)
        if self._path:
            if not self._path.exists():
                write_file(self._path, json.dumps({"request": self._request}).encode() + b"\n")
            with self._path.open("ab") as stream:
                stream.write(json.dumps(trial).encode() + b"\n")


def refuse_if_other(path: Path, request: object, redactor: Redactor | None = None) -> None:
    """`path` has the request that began the work, if any did. `redactor` is the one that `request` has been through."""
    if path.exists():
        begun = read_document(path)
        refuse_differences(path.parent, redactor.document(begun) if redactor else begun, request)


def refuse_differences(folder: Path, begun: object, request: object) -> None:
    was, now = dict(_leaves(plain_json(begun))), dict(_leaves(plain_json(request)))
    if others := [f"{key} was {was.get(key)!r}" for key in {**was, **now} if was.get(key) != now.get(key)]:
        raise DestinationError(
            f"{folder}: was begun with other settings ({some_of(others)}). Give those to go on, or name a new one."
        )


def read_document(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise RegraspError(f"{path}: is damaged ({error}). Restore it, or name a new folder.") from error


def write_document(path: Path, record: object) -> None:
    write_file(path, (json.dumps(plain_json(record), indent=1) + "\n").encode(), overwrite=True)


def _leaves(value: object, *path: str) -> Iterator[tuple[str, object]]:
    """Each value in nested JSON, under a name such as `robot.fps`."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _leaves(inner, *path, key)
    else:
        yield ".".join(path), value
