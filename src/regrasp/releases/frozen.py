"""A release, read with the store as it was when the release was made."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from regrasp.catalog.carried import SPANS, VERDICT, span_field
from regrasp.catalog.copies import find_twins
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.licenses import NOT_STATED
from regrasp.catalog.origins import Clearance, Origins
from regrasp.catalog.repairs import Repairs
from regrasp.engine.pool import Pool
from regrasp.model.dataset import Dataset
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Verdict
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress
from regrasp.model.wording import count_of, some_of, suggestion
from regrasp.recovery.treatment import Treatment
from regrasp.releases.description import describe_part
from regrasp.releases.recipe import recipe_of, refuse_if_rateless
from regrasp.releases.since import changes_since
from regrasp.releases.waivers import log_waivers
from regrasp.sources.entry import Entry
from regrasp.sources.source import Source
from regrasp.sources.store import labelled_spans, originals_of
from regrasp.store.annotations import Label
from regrasp.store.episodes import DatasetInStore, StoredEpisode, stored_datasets
from regrasp.store.errors import ArchivedError
from regrasp.store.lineage import short_name
from regrasp.store.records import read_record
from regrasp.store.store import Snapshot, Store

_TAGGED = ("regime", "outcome", "simulated", "attribution", "policy", "ended_by")


@dataclass(frozen=True, eq=False)
class ReleaseSource(Source):
    """`missing` says why each episode that is purged or archived is not among `frozen`."""

    frozen: Sequence[Entry]
    missing: Mapping[str, str]
    snapshot: Snapshot

    def entries(self, pool: Pool, progress: Progress) -> list[Entry]:
        return list(self.frozen)

    def originals(self) -> list[str]:
        return originals_of(self.snapshot.head)


class FrozenRelease:
    """`snapshot` is the store as it was at the release's commit, and `episodes` are the release's rows there."""

    def __init__(self, store: Store, name: str, split: str | None = None) -> None:
        self._store, self.record = store, read_record(now := store.snapshot(), "release", name)
        self.snapshot, details = now.at(self.record.commit), self.record.details
        self.recipe, self.treatment = recipe_of(details), Treatment.from_json(details.get("recovery", {}))
        self._everything, self._twins = EpisodeTable.read(self.snapshot), find_twins(self.snapshot)
        self.episodes = self._everything.take(self._everything.mask_of(self.record.episodes))
        self._origins = Origins(self.snapshot, self._twins)
        self._clearance = self._clear(self.episodes)
        self.since = changes_since(self.snapshot, self.record, self.episodes, self._clearance, split)

    def parts(self, only: str | None = None) -> list[str]:
        """Raises `RegraspError` if one of them, or `train`, has no episodes."""
        name, parts = self.record.name, self.record.parts
        if only is not None and only not in parts:
            raise RegraspError(f"release {name} has no part {only!r}. {suggestion(only, parts)}")
        wanted = [only] if only else list(parts)
        for empty in (part for part in (TRAIN, *wanted) if not parts.get(part)):
            raise RegraspError(
                f"release {name}: every episode of its part {empty} has been purged. Make a new release."
            )
        return wanted

    def source(self, needed: Collection[str], *, is_partial: bool = False) -> ReleaseSource:
        """All that can be read of it. Unless `is_partial`, nothing of the `needed` parts may be archived."""
        name, part_of = self.record.name, {one: part for part, ids in self.record.parts.items() for one in ids}
        columns = {key: self.episodes.values(key) for key in (*_TAGGED, "source", "source_path", "dataset")}
        datasets, entries, archived = [], list[Entry](), dict[str, str]()
        for dataset in self._datasets:
            lacking = [ref for ref in dataset.episodes if ref.archive and part_of[ref.id] in needed]
            archived |= {ref.id: f"archived at {ref.archive}" for ref in lacking}
            refs = [ref for ref in dataset.episodes if not ref.archive]
            datasets.append(replace(dataset, episodes=refs))
            entries += [self._entry(dataset, ref, part_of[ref.id], columns) for ref in refs]
        can_go_on = {entry.part for entry in entries}.issuperset(needed)
        if archived and not (is_partial and can_go_on):
            raise ArchivedError(
                f"release {name} has {count_of(len(archived), 'episode')} {some_of(sorted(set(archived.values())))}"
                f": {some_of(archived, 20)}. Bring them back with `regrasp archive --restore`"
                + (", or go on without them with --partial." if can_go_on else ".")
            )
        refuse_if_rateless(datasets, self.recipe)
        missing = dict.fromkeys(self.record.purged, "purged") | archived
        return ReleaseSource(
            f"release {name}", datasets, entries, missing, self.snapshot, store=self._store, release=name
        )

    def describe(self, part: str, ids: Collection[str]) -> dict[str, Any]:
        """What a card says of these episodes of one part."""
        table = self.episodes.take(self.episodes.mask_of(ids))
        if self.recipe.fps and all(dataset.rate_is_assumed for dataset in self._datasets):
            lengths = table.numbers("duration_s") * table.numbers("rate_hz") / self.recipe.fps
            table = EpisodeTable(table.table.drop_columns("duration_s").append_column("duration_s", [lengths]))
        return describe_part(self.snapshot, self.record, part, table, self._everything, self._clear(table), self._twins)

    def license_of(self, episode: str) -> str | None:
        return self._origins.license(episode)

    def notes(self) -> list[str]:
        return [*self._clearance.notes(), *self.since.notes]

    def log_waivers(self, waivers: Mapping[str, str]) -> None:
        """`waivers` has the reason to go on despite each of `review` and `license`."""
        waived = {"review": len(self.since.withdrawn), "license": len(self.since.license_refusals)}
        log_waivers(self._store, "export", self.record.name, waivers, waived)

    @cached_property
    def _datasets(self) -> list[DatasetInStore]:
        return stored_datasets(self.snapshot, self.record.episodes)

    @cached_property
    def _spans(self) -> Mapping[str, list[Label]]:
        return labelled_spans(self.snapshot, self.record.episodes)

    def _clear(self, table: EpisodeTable) -> Clearance:
        return self._origins.clear(table, self.record.details.get("use", "research"))

    def _entry(self, dataset: Dataset, ref: StoredEpisode, part: str, columns: Mapping[str, list[Any]]) -> Entry:
        row = {key: values[self.episodes.row_of[ref.id]] for key, values in columns.items()}
        recipe = self.record.recipes.get(ref.id, {})
        tags = {
            "regrasp_id": ref.id,
            "source": short_name(row["source"], row["dataset"])
            if row["source"] == row["source_path"]
            else row["source"],
            "license": self.license_of(ref.id) or NOT_STATED,
            "weight": recipe.get("weight", 1.0),
            **{key: row[key] for key in _TAGGED if row[key] is not None},
        }
        outcome, regime = self.since.relabelled.get(ref.id, (row["outcome"], row["regime"]))
        return Entry(
            dataset.name,
            ref,
            ref.id,
            verdict=Verdict.PASS,
            repairs=Repairs.from_json(recipe.get("repairs", {})),
            outcome=outcome,
            regime=regime,
            license=ref.license,
            labels={**tags, VERDICT: None, SPANS: span_field(self._spans[ref.id])},
            part=part,
            weight=recipe.get("weight", 1.0),
            license_refusal=self.since.license_refusals.get(ref.id),
            is_withdrawn=ref.id in self.since.withdrawn,
            is_held_out_since=ref.id in self.since.held_out,
        )
