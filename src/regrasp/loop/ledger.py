"""A loop's folder: its options, what each round did, and where a round's files lie."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Final, TypedDict

from regrasp.align.recipe import Recipe
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.licenses import parse_use
from regrasp.catalog.lookup import FilePath, StorePath, select, snapshot_of
from regrasp.catalog.parts import find_held_out, holds_nothing_out
from regrasp.exports.trainers.registry import trainer_for
from regrasp.exports.writers.registry import writer_for
from regrasp.formats.lerobot.card import train_command
from regrasp.learn.options import check_ranges, refuse_unknown
from regrasp.learn.resuming import read_document, write_document
from regrasp.learn.workplace import local_folder, occupied
from regrasp.model.errors import RegraspError
from regrasp.model.finding import plain_json
from regrasp.model.wording import shell_command, suggestion
from regrasp.recovery.takeovers import LEAD_UP_S, checked_seconds
from regrasp.reports.loop_state import Round, SavedLoop
from regrasp.store.context import key_name
from regrasp.store.store import MARKER, backend_at, refuse_bad_name

FORMAT = 1
LEDGER_FILE, REPORT_FILE = "loop.json", "report.html"
WAYS = ("advantages", "corrections", "everything")
_LONGEST_NAME = 50
_PATHS: Final = ("sheet", "dataset", "checkpoint")


class RecipeKeywords(TypedDict):
    fps: float | None
    features: Sequence[str]
    rename: Sequence[str] | Mapping[str, str]
    pad: bool


class LoopRequest(TypedDict):
    """What an automatic loop was begun with. `demonstrations` is `None` if they were recorded elsewhere."""

    robot: Mapping[str, Any]
    episodes: int
    trials: int
    seed: int
    preset: str
    settings: dict[str, float | str | Sequence[int]]
    inputs: Sequence[str]
    has_outside_trainer: bool
    demonstrations: int | None


@dataclass(frozen=True)
class LoopOptions:
    """How rounds turn recordings into training data. Each holds until a round is given another."""

    learn_from: str = WAYS[0]
    outcomes: bool = True
    where: str | None = None
    split: str | None = None
    to: str = "lerobot-v3"
    export_preset: str | None = None
    fps: float | None = None
    features: Sequence[str] = ()
    rename: Sequence[str] | Mapping[str, str] = ()
    pad: bool = False
    n_step: int = 50
    positive_share: float = 0.3
    lead_up_s: float = LEAD_UP_S
    video: bool = True
    use: str = "research"

    @property
    def recipe(self) -> RecipeKeywords:
        return {"fps": self.fps, "features": self.features, "rename": self.rename, "pad": self.pad}

    def changed(self, given: Mapping[str, Any]) -> "LoopOptions":
        for name in (name for name in given if name not in vars(self)):
            raise RegraspError(f"{name}: a loop has no such option. {suggestion(name, vars(self))}")
        found = replace(self, **{name: value for name, value in given.items() if value is not None})
        refuse_unknown("--learn-from", found.learn_from, WAYS)
        trainer_for(found.export_preset, "--export-preset").refuse_unless_reads(found.to)
        if not writer_for(found.to).lerobot_version:
            raise RegraspError(f"--to {found.to}: trainers read LeRobot. Choose lerobot-v3 or lerobot-v2.1.")
        check_ranges(n_step=found.n_step, positive_share=found.positive_share)
        Recipe.parse(**found.recipe)
        checked_seconds("--lead-up", found.lead_up_s)
        return replace(found, use=parse_use(found.use))


@dataclass
class Ledger:
    """The contents of `loop.json`. Only an automatic loop has a `request`."""

    folder: Path
    name: str
    store: str
    options: LoopOptions = field(default_factory=LoopOptions)
    rounds: list[Round] = field(default_factory=list)
    request: LoopRequest | None = None

    @classmethod
    def read(cls, folder: Path, store: StorePath) -> "Ledger":
        if not (path := folder / LEDGER_FILE).is_file():
            raise RegraspError(f"{folder}: has no {LEDGER_FILE}. Begin a loop with `regrasp loop next` or `loop run`.")
        saved = read_document(path)
        try:
            if saved["format"] > FORMAT:
                raise RegraspError(f"{path}: is in a newer format. Upgrade Regrasp.")
            location = _moved(saved["store"], saved["folder"], folder) if store is None else backend_at(store).location
            refuse_bad_name(saved["name"])
            rounds = [_relocated(one, saved["folder"], folder) for one in saved["rounds"]]
            return cls(folder, saved["name"], location, LoopOptions(**saved["options"]), rounds, saved["request"])
        except (KeyError, TypeError, ValueError) as error:
            raise RegraspError(f"{path}: is damaged ({error!r}). Restore it, or name a new folder.") from error

    @property
    def key(self) -> str:
        """The column that has the round in which each episode joined."""
        return key_name(f"round_in_{self.name}")

    @property
    def where(self) -> str:
        own = f'"{self.key}" IS NOT NULL'
        return f"{own} OR ({self.options.where}\n)" if self.options.where else own

    @property
    def unfinished(self) -> Round | None:
        return next((one for one in self.rounds[-1:] if one["status"] != "finished"), None)

    def change(self, options: Mapping[str, Any]) -> bool:
        before, self.options = self.options, self.options.changed(options)
        if self.rounds:
            self.refuse_bad_where()
        self.refuse_bad_split()
        return bool(plain_json(asdict(before)) != plain_json(asdict(self.options)))

    def refuse_bad_where(self) -> None:
        """Check the condition, before it is saved in `loop.json`."""
        if self.options.where:
            select(snapshot_of(self.store), where=self.options.where)

    def refuse_bad_split(self) -> None:
        """Check the split, before any work is done and before it is saved in `loop.json`."""
        if backend_at(self.store).size(MARKER) is not None:
            find_held_out(snapshot_of(self.store), self.options.split)
        elif self.options.split is not None and not holds_nothing_out(self.options.split):
            raise RegraspError(f"--split {self.options.split}: {self.store} is no store yet, so it has no split.")

    def title(self, number: int) -> str:
        """The name of that round's release, and of the run and the policy that were trained on it."""
        return f"{self.name}-{number}"

    def place(self, number: int, part: str) -> Path:
        return self.folder / f"round-{number}" / part

    def to_json(self) -> SavedLoop:
        return {"name": self.name, "store": self.store, "options": asdict(self.options), "rounds": self.rounds}

    def save(self) -> None:
        own = {"format": FORMAT, "folder": str(self.folder), "request": self.request}
        write_document(self.folder / LEDGER_FILE, {**own, **self.to_json()})


def command_for(dataset: Path, like: str) -> str:
    """Only the policy, its inputs and the episodes are taken from `like`, since the folder may be anyone's."""
    policy, listed = re.search(r"--policy\.type=(\w+)", like), re.search(r"--dataset\.episodes=\[([0-9,]+)\]", like)
    episodes = [int(number) for number in listed[1].split(",")] if listed else None
    output = shell_command([f"--output_dir={dataset.with_name('policy')}"])
    inputs = [text.replace('""', '"') for text in re.findall(r"--policy\.input_features=\{.*\]\}\}", like)]
    return f"{train_command(str(dataset), policy[1] if policy else 'act', episodes=episodes, options=inputs)} {output}"


def _relocated(saved: Round, old: str, folder: Path) -> Round:
    """A saved round, with its paths in the folder as it lies now."""
    found = saved | {"round": int(saved["round"]), "status": str(saved["status"]), "skipped": dict(saved["skipped"])}
    for key in _PATHS:
        if path := saved.get(key):
            found[key] = _moved(str(path), old, folder)
    if command := saved.get("train_command"):
        found["train_command"] = command_for(Path(found["dataset"]), command)
    return found


def _moved(path: str, old: str, folder: Path) -> str:
    return str(folder / Path(path).relative_to(old)) if Path(path).is_relative_to(old) else path


@contextmanager
def opened(location: FilePath, store: StorePath) -> Iterator[Ledger]:
    """A new loop leaves nothing behind until its ledger is saved."""
    folder = local_folder(location)
    with occupied(folder, LEDGER_FILE):
        ledger = Ledger.read(folder, store) if (folder / LEDGER_FILE).exists() else _new(folder, store)
        if any(one.get("release") for one in ledger.rounds) and not _has_episodes_of(ledger):
            raise RegraspError(
                f"{ledger.store}: holds no episode of the loop {ledger.name}. Name its store with --store."
            )
        yield ledger


def _new(folder: Path, store: StorePath) -> Ledger:
    refuse_bad_name(folder.name)
    if len(folder.name) > _LONGEST_NAME:
        raise RegraspError(
            f"{folder}: names the loop, and is over {_LONGEST_NAME} characters long. Choose a shorter one."
        )
    ledger = Ledger(folder, folder.name, backend_at(store).location)
    if backend_at(store).size(MARKER) is not None:
        releases = snapshot_of(store).names("release")
        if _has_episodes_of(ledger) or any(name.rstrip("0123456789") == f"{ledger.name}-" for name in releases):
            raise RegraspError(
                f"{ledger.store}: already has a loop or releases called {ledger.name}. Give that loop's folder to go "
                "on with it, or name this one differently."
            )
    return ledger


def _has_episodes_of(ledger: Ledger) -> bool:
    return EpisodeTable.read(snapshot_of(ledger.store), "false").has(ledger.key)
