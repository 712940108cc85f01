"""A release, read with the store as it was when the release was made."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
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
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.write_metadata import write_json
from regrasp.model.dataset import Dataset
from regrasp.model.errors import RegraspError
from regrasp.model.wording import count_of, some_of, suggestion
from regrasp.reports.dataset_card import render_card
from regrasp.store import log
from regrasp.store.episodes import StoredEpisode, stored_datasets
from regrasp.store.errors import ArchivedError
from regrasp.store.lineage import Lineage, short_name
from regrasp.store.records import Record
from regrasp.store.store import Snapshot
from regrasp.workflows.copying.job import Written
from regrasp.workflows.recovery.exporting import Shaper
from regrasp.workflows.releases.release import reason_for
from regrasp.workflows.releases.writing import PartWriter, ReleasedEpisode

RELEASE_FILE = "meta/release.json"
_TAGGED = ("regime", "outcome", "simulated", "attribution", "policy", "ended_by")


class Frozen:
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

    def shaper(
        self,
        to: str,
        *,
        preset: str | None = None,
        weights_as: str | None = None,
        advantages: str | None = None,
        tag_dropout: float | None = None,
        sarm_progress: bool = False,
    ) -> Shaper:
        then, is_evo_rl = self._snapshot, preset == "evo-rl"
        treatment = Treatment.from_json(self._record.details.get("recovery", {}))
        learned = read_learned(
            then, self.facts.ids, advantages, tag_dropout, progress=sarm_progress, is_evo_rl=is_evo_rl
        )
        return Shaper(then, self.facts, treatment, to, preset, weights_as, learned)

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
