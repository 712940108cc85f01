"""`regrasp export`: derive a release's training data, one dataset for each part."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from regrasp._version import __version__
from regrasp.curate.description import describe_part
from regrasp.curate.facts import Facts
from regrasp.curate.licenses import DISCLAIMER, NOT_STATED, Ruling, read_terms, rule
from regrasp.curate.recovery.learned import read_learned
from regrasp.curate.recovery.treatment import Treatment
from regrasp.curate.repairs import Repairs
from regrasp.curate.sources import Clearance, Origins
from regrasp.curate.splits import TRAIN
from regrasp.curate.twins import find_twins
from regrasp.engine.pool import Pool
from regrasp.files.destination import Destination
from regrasp.files.locations import open_destination
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.card import train_command
from regrasp.formats.lerobot.write_metadata import write_json
from regrasp.model.dataset import Dataset
from regrasp.model.errors import DestinationError, RegraspError
from regrasp.model.progress import Progress, no_progress
from regrasp.model.wording import count_of, some_of, suggestion
from regrasp.reports.dataset_card import render_card
from regrasp.store import log
from regrasp.store.episodes import StoredEpisode, stored_datasets
from regrasp.store.errors import ArchivedError
from regrasp.store.lineage import Lineage, short_name
from regrasp.store.records import Record, read_record
from regrasp.store.store import Snapshot, Store
from regrasp.workflows.copying.episode_files import TITLES
from regrasp.workflows.copying.job import Written
from regrasp.workflows.recovery.exporting import Shaper
from regrasp.workflows.releases.release import log_waiver, reason_for
from regrasp.workflows.releases.writing import PartWriter, ReleasedEpisode, recipe_of, version_tag
from regrasp.workflows.store.common import StorePath

RELEASE_FILE = "meta/release.json"
_TAGGED = ("regime", "outcome", "simulated", "attribution", "policy", "ended_by")


@dataclass(frozen=True)
class ExportResult:
    """Attributes:
    parts: For each part, its `destination`, its `episodes` as IDs in the order written, and its `frames`.
    missing: The reason for each episode of the release that is not in the export.
    """

    release: str
    parts: Mapping[str, Mapping[str, Any]]
    missing: Mapping[str, str]
    notes: Sequence[str]
    train_command: str | None

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))


def export(
    release: str,
    destination: str | os.PathLike[str],
    *,
    to: str,
    part: str | None = None,
    preset: str | None = None,
    weights_as: str | None = None,
    advantages: str | None = None,
    tag_dropout: float | None = None,
    sarm_progress: bool = False,
    partial: bool = False,
    waive_license: str | None = None,
    overwrite: bool = False,
    public: bool = False,
    store: StorePath = None,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> ExportResult:
    """Write each part to `destination/PART`, or the only one to `destination`. All are verified before any appears.

    Args:
        part: Write only this one. Its statistics are still the training part's.
        preset: Write the columns of `dagger`, `hil-serl`, `evo-rl` or `rw-rl`, or the statistics of `openpi`.
        weights_as: How to express the release's frame weights: `column`, `cuts` or `tags`.
        advantages: Write those of `regrasp advantage` as Evo-RL's `columns`, or as `tags` in the task strings.
        tag_dropout: The share of frames whose task has no tag; by default 0.3.
        sarm_progress: Write the progress of `regrasp reward label` for LeRobot's reward-weighted training.
        partial: Go on without the episodes that are archived or cannot be read.
        waive_license: A reason, which is logged, to go on though terms have expired or changed since the release.
    """
    opened, tag = Store.open(store), version_tag(to)
    record = read_record(opened.snapshot(), "release", release)
    frozen = _Frozen(opened.snapshot(record.commit), record)
    is_lerobot = tag not in TITLES
    places = _places(os.fspath(destination), frozen.wanted(part), overwrite, public)
    needed = {*places, *[TRAIN] * is_lerobot}  # It gives the others their statistics.
    for place in places.values():
        place.refuse_if_unsafe([opened.location, *filter(None, frozen.facts.tally("source_path"))])
    waived = frozen.check_licenses(waive_license)
    treatment = Treatment.from_json(record.details.get("recovery", {}))
    then, is_evo_rl = opened.snapshot(record.commit), preset == "evo-rl"
    learned = read_learned(then, frozen.facts.ids, advantages, tag_dropout, progress=sarm_progress, is_evo_rl=is_evo_rl)
    shaper = Shaper(then, frozen.facts, treatment, to, preset, weights_as, learned)
    datasets, missing = frozen.datasets(needed, partial, shaper)
    written: dict[str, list[Written]] = {}
    with Pool(workers) as pool, ExitStack() as stack:
        writer = PartWriter(f"release {release}", datasets, to, recipe_of(record.details), pool, progress)
        _note_unwritable(writer, datasets, needed, missing, partial)
        if len(places) > 1 and "://" not in os.fspath(destination) and not Path(destination).expanduser().exists():
            stack.callback(_remove_if_empty, Path(destination).expanduser())
        folders = {name: stack.enter_context(place.staged(tag)) for name, place in places.items()}
        if needed != folders.keys():
            folders[TRAIN] = Path(stack.enter_context(tempfile.TemporaryDirectory()), TRAIN)
            folders[TRAIN].mkdir()
        stack.callback(pool.close)  # No worker may hold a file in a folder when it is moved or deleted.
        for name, folder in folders.items():
            written[name] = writer.write(name, folder)
            _note_unwritable(writer, datasets, needed, missing, partial)
        ids = {(d.name, ref.source_index): cast(ReleasedEpisode, ref).id for d in datasets for ref in d.episodes}
        members = {name: [ids[one.dataset, one.source_index] for one in written[name]] for name in places}
        for name in places:
            if name != TRAIN and is_lerobot:
                _copy_statistics(folders[TRAIN], folders[name])
            shaper.add_files(folders[name])
            frozen.describe(folders[name], name, members[name], written[name], writer, missing)
        shaped = list(shaper.notes(next(iter(folders.values()))))
        if waived:
            opened.commit("export", lambda change: log_waiver(change, release, "license", str(waive_license), waived))
    return ExportResult(
        release=release,
        parts={
            name: {
                "destination": place.location,
                "episodes": members[name],
                "frames": sum(one.frames for one in written[name]),
            }
            for name, place in places.items()
        },
        missing=missing,
        notes=[*writer.notes([one for name in places for one in written[name]]), *frozen.notes(), *shaped],
        train_command=train_command(places[TRAIN].location)
        if TRAIN in places and is_lerobot and preset != "openpi"
        else None,
    )


class _Frozen:
    """A release, with the store as it was when the release was made."""

    def __init__(self, snapshot: Snapshot, record: Record) -> None:
        self._snapshot, self._record = snapshot, record
        self._everything, self._twins = Facts.read(snapshot), find_twins(snapshot)
        self.facts = self._everything.take(self._everything.mask_of(record.episodes))
        self._origins = Origins(snapshot, self._twins)
        self.clearance = self._clear(self.facts)

    def wanted(self, part: str | None) -> list[str]:
        name, parts = self._record.name, self._record.parts
        if part is not None and part not in parts:
            raise RegraspError(f"release {name} has no part {part!r}. {suggestion(part, parts)}")
        for empty in (one for one in (TRAIN, *([part] if part else parts)) if not parts.get(one)):
            raise RegraspError(
                f"release {name}: every episode of its part {empty} has been purged. Make a new release."
            )
        return [part] if part else list(parts)

    def check_licenses(self, waiver: str | None) -> int:
        """How many episodes `waiver` covers. The release's own waiver covers only what was refused at the time."""
        details, now = self._record.details, self.clearance
        then = {text: Ruling() for text in now.rulings}
        if now.refused and "license" in details.get("waivers", ()):
            terms, made = read_terms(self._snapshot), log.read_entry(self._snapshot.backend, self._record.commit)[0]
            then = {text: rule(text, now.use, terms, made.time.date()) for text in now.rulings}
        fresh = [
            episode
            for text, ids in now.episodes.items()
            if set(now.rulings[text].refusals) - set(then[text].refusals)
            for episode in ids
        ]
        if fresh and waiver is None:
            why = self._clear(self.facts.take(self.facts.mask_of(fresh))).refusal()
            raise RegraspError(
                f"release {self._record.name} may no longer be exported for {details.get('use', 'research')} use: "
                f"{why}. Make a new release with --skip-unlicensed, or log --waive-license REASON. {DISCLAIMER}"
            )
        return len(fresh) if waiver is not None and reason_for("--waive-license", waiver) else 0

    def notes(self) -> list[str]:
        """The release pins its licences, but what has come to light since is worth knowing."""
        notes, head, use = self.clearance.notes(), self._snapshot.head, self.clearance.use
        if head.commit > self._snapshot.commit:
            facts = Facts.read(head)
            ids = map(Lineage(head).current, set(self.facts.ids) - set(self.clearance.refused))
            if why := Origins(head, find_twins(head)).clear(facts.take(facts.mask_of(ids)), use).refusal():
                notes.append(f"Warning: by what the store has learnt since the release, {why}.")
        return notes

    def datasets(self, parts: set[str], partial: bool, shaper: Shaper) -> tuple[list[Dataset], dict[str, str]]:
        """All that can be read of the release, and why each episode of `parts` that cannot is missing."""
        part_of = {episode: part for part, ids in self._record.parts.items() for episode in ids}
        columns = {key: self.facts.values(key) for key in (*_TAGGED, "source", "source_path", "dataset")}
        datasets, archived = [], dict[str, str]()
        for dataset in stored_datasets(self._snapshot, part_of):
            refs = cast(list[StoredEpisode], dataset.episodes)
            archived |= {
                ref.id: f"archived at {ref.archive}" for ref in refs if ref.archive and part_of[ref.id] in parts
            }
            episodes = [
                replace(whole, piece=piece, is_rate_assumed=dataset.rate_is_assumed)
                for whole in (self._released(ref, part_of[ref.id], columns) for ref in refs if not ref.archive)
                for piece in shaper.pieces(
                    whole.id, whole.repairs, is_training=whole.part == TRAIN, is_rate_assumed=dataset.rate_is_assumed
                )
            ]
            datasets.append(replace(dataset, episodes=episodes))
        left = parts & {cast(ReleasedEpisode, ref).part for dataset in datasets for ref in dataset.episodes}
        if archived and (not partial or left != parts):
            places = some_of(sorted(set(archived.values())))
            raise ArchivedError(
                f"release {self._record.name} has {count_of(len(archived), 'episode')} {places}"
                f": {some_of(archived, 20)}. Bring them back with `regrasp archive --restore`"
                + (", or go on without them with --partial." if left == parts else ".")
            )
        for part in parts - left:
            raise RegraspError(f"release {self._record.name}: its clips and weights leave nothing of the part {part}.")
        return datasets, dict.fromkeys(self._record.purged, "purged") | archived

    def describe(
        self,
        folder: Path,
        part: str,
        ids: list[str],
        written: Sequence[Written],
        writer: PartWriter,
        missing: Mapping[str, str],
    ) -> None:
        facts = self.facts.take(self.facts.mask_of(ids))
        if writer.given_rate_hz:
            lengths = facts.numbers("duration_s") * facts.numbers("rate_hz") / writer.given_rate_hz
            facts = Facts(facts.table.drop_columns("duration_s").append_column("duration_s", [lengths]))
        elsewhere = {one for name, own in self._record.parts.items() if name not in (TRAIN, part) for one in own}
        card = describe_part(
            self._snapshot, self._record, part, facts, self._everything, self._clear(facts), self._twins
        )
        card |= {"frames": sum(one.frames for one in written), "rate_hz": writer.rate_hz}
        card["missing"] = len(missing.keys() - elsewhere)
        is_lerobot = (folder / layout.INFO).exists()
        episodes = [
            {"episode_index": number, "id": episode, "frames": one.frames, "license": self._origins.license(episode)}
            | {"weight": 1.0, **self._record.recipes.get(episode, {})}
            for number, (episode, one) in enumerate(zip(ids, written, strict=True))
        ]
        (folder / RELEASE_FILE).parent.mkdir(exist_ok=True)
        write_json(folder / RELEASE_FILE, {"written_by": f"regrasp {__version__}", **card, "episodes": episodes})
        (folder / layout.CARD).write_text(render_card(card, is_lerobot), "utf-8", errors="replace", newline="\n")

    def _clear(self, facts: Facts) -> Clearance:
        return self._origins.clear(facts, self._record.details.get("use", "research"))

    def _released(self, ref: StoredEpisode, part: str, columns: Mapping[str, list[Any]]) -> ReleasedEpisode:
        row = {key: values[self.facts.row_of[ref.id]] for key, values in columns.items()}
        recipe = self._record.recipes.get(ref.id, {})
        tags = {
            "regrasp_id": ref.id,
            "source": short_name(row["source"], row["dataset"])
            if row["source"] == row["source_path"]
            else row["source"],
            "license": self._origins.license(ref.id) or NOT_STATED,
            "weight": recipe.get("weight", 1.0),
            **{key: row[key] for key in _TAGGED if row[key] is not None},
        }
        return ReleasedEpisode(ref, part, tags, Repairs.from_json(recipe.get("repairs", {})))


def _places(destination: str, parts: Sequence[str], overwrite: bool, public: bool) -> dict[str, Destination]:
    """A repository on the Hub is one dataset, so there each part's name is added to the repository's."""
    if len(parts) == 1:
        return {parts[0]: open_destination(destination, overwrite=overwrite, public=public)}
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
    return {part: open_destination(place, overwrite=overwrite, public=public) for part, place in locations.items()}


def _note_unwritable(
    writer: PartWriter, datasets: Sequence[Dataset], parts: set[str], missing: dict[str, str], partial: bool
) -> None:
    reasons = {(left.dataset, left.source_index): left.reason for left in writer.left_out}
    failed = {
        cast(ReleasedEpisode, ref).id: reasons[dataset.name, ref.source_index]
        for dataset in (datasets if reasons else ())
        for ref in dataset.episodes
        if (dataset.name, ref.source_index) in reasons and cast(ReleasedEpisode, ref).part in parts
    }
    if failed and not partial:
        raise RegraspError(
            f"{count_of(len(failed), 'episode')} of the release cannot be written ({some_of(failed, 10)}), so nothing "
            f"was: {next(iter(failed.values())).rstrip('.')}. See `regrasp verify`, or go on with --partial."
        )
    missing |= failed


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
