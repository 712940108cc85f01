"""A release, read with the store as it was when the release was made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from regrasp._version import __version__
from regrasp.catalog.carried import SPANS, VERDICT
from regrasp.catalog.copies import find_twins
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.licenses import NOT_STATED
from regrasp.catalog.origins import Clearance, Origins
from regrasp.catalog.repairs import Repairs
from regrasp.engine.pool import Pool
from regrasp.exports.credit import credit_section
from regrasp.exports.plan import Plan
from regrasp.exports.record import source_info
from regrasp.exports.write import Copy
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.write_metadata import write_json
from regrasp.model.dataset import Dataset
from regrasp.model.errors import RegraspError
from regrasp.model.finding import Verdict
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress
from regrasp.model.wording import count_of, some_of, suggestion
from regrasp.recovery.learned import read_learned
from regrasp.recovery.treatment import Treatment
from regrasp.releases.description import describe_part
from regrasp.releases.pieces import Shaper
from regrasp.releases.recipe import recipe_of, refuse_if_rateless
from regrasp.releases.since import changes_since
from regrasp.releases.waivers import log_waiver, reason_for
from regrasp.reports.dataset_card import render_card
from regrasp.sources.entry import Entry
from regrasp.sources.source import Source
from regrasp.sources.store import originals_of
from regrasp.store.episodes import StoredEpisode, stored_datasets
from regrasp.store.errors import ArchivedError
from regrasp.store.lineage import short_name
from regrasp.store.records import read_record
from regrasp.store.store import Change, Snapshot, Store

RELEASE_FILE = "meta/release.json"
_TAGGED = ("regime", "outcome", "simulated", "attribution", "policy", "ended_by")


def parse_waivers(review: str | None, license: str | None) -> dict[str, str]:
    given = {"review": review, "license": license}
    return {what: reason_for(f"--waive-{what}", why) for what, why in given.items() if why is not None}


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


class Frozen:
    def __init__(self, store: Store, name: str) -> None:
        self._store, self._record = store, read_record(now := store.snapshot(), "release", name)
        self._snapshot = now.at(self._record.commit)
        self._everything, self._twins = EpisodeTable.read(self._snapshot), find_twins(self._snapshot)
        self.facts = self._everything.take(self._everything.mask_of(self._record.episodes))
        self._origins = Origins(self._snapshot, self._twins)
        self.clearance, self.recipe = self._clear(self.facts), recipe_of(self._record.details)
        self._since = changes_since(self._snapshot, self._record, self.facts, self.clearance)

    def wanted(self, part: str | None) -> list[str]:
        name, parts = self._record.name, self._record.parts
        if part is not None and part not in parts:
            raise RegraspError(f"release {name} has no part {part!r}. {suggestion(part, parts)}")
        for empty in (one for one in (TRAIN, *([part] if part else parts)) if not parts.get(one)):
            raise RegraspError(
                f"release {name}: every episode of its part {empty} has been purged. Make a new release."
            )
        return [part] if part else list(parts)

    def log_waivers(self, waivers: Mapping[str, str]) -> None:
        """`waivers` has the reason to go on despite each of `review` and `license`."""
        waived = {"review": len(self._since.withdrawn), "license": len(self._since.license_refusals)}

        def prepare(change: Change) -> None:
            for what in (what for what in waivers if waived[what]):
                log_waiver(change, self._record.name, what, waivers[what], waived[what])

        if any(waived[what] for what in waivers):
            self._store.commit("export", prepare)

    def notes(self) -> list[str]:
        return [*self.clearance.notes(), *self._since.notes]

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

    def source(self, parts: set[str], partial: bool, shaper: Shaper) -> ReleaseSource:
        """All that can be read of the release. Unless `partial`, nothing of `parts` may be archived."""
        part_of = {episode: part for part, ids in self._record.parts.items() for episode in ids}
        columns = {key: self.facts.values(key) for key in (*_TAGGED, "source", "source_path", "dataset")}
        datasets, entries, archived = [], list[Entry](), dict[str, str]()
        for dataset in stored_datasets(self._snapshot, part_of):
            refs = cast(list[StoredEpisode], dataset.episodes)
            archived |= {
                ref.id: f"archived at {ref.archive}" for ref in refs if ref.archive and part_of[ref.id] in parts
            }
            own = [
                replace(whole, piece=piece)
                for whole in (self._entry(dataset, ref, part_of[ref.id], columns) for ref in refs if not ref.archive)
                for piece in shaper.pieces(
                    str(whole.id),
                    whole.repairs,
                    is_training=whole.part == TRAIN,
                    is_rate_assumed=dataset.rate_is_assumed,
                )
            ]
            datasets.append(replace(dataset, episodes=[entry.ref for entry in own]))
            entries += own
        left = parts & {entry.part for entry in entries}
        if archived and (not partial or left != parts):
            places = some_of(sorted(set(archived.values())))
            raise ArchivedError(
                f"release {self._record.name} has {count_of(len(archived), 'episode')} {places}"
                f": {some_of(archived, 20)}. Bring them back with `regrasp archive --restore`"
                + (", or go on without them with --partial." if left == parts else ".")
            )
        for part in parts - left:
            raise RegraspError(f"release {self._record.name}: its clips and weights leave nothing of the part {part}.")
        refuse_if_rateless(datasets, self.recipe)
        name, missing = self._record.name, dict.fromkeys(self._record.purged, "purged") | archived
        return ReleaseSource(
            f"release {name}", datasets, entries, missing, self._snapshot, store=self._store, release=name
        )

    def describe(
        self, folder: Path, part: str, copy: Copy, plan: Plan, is_rate_given: bool, missing: Mapping[str, str]
    ) -> None:
        ids, written = [str(entry.id) for entry in copy.entries], copy.written
        facts = self.facts.take(self.facts.mask_of(ids))
        if is_rate_given:
            lengths = facts.numbers("duration_s") * facts.numbers("rate_hz") / plan.datasets[0].rate_hz
            facts = EpisodeTable(facts.table.drop_columns("duration_s").append_column("duration_s", [lengths]))
        elsewhere = {one for name, own in self._record.parts.items() if name not in (TRAIN, part) for one in own}
        card = describe_part(
            self._snapshot, self._record, part, facts, self._everything, self._clear(facts), self._twins
        )
        card |= {"frames": sum(one.frames for one in written), "rate_hz": plan.pooling.rate_hz}
        card["missing"] = len(missing.keys() - elsewhere)
        is_lerobot = (folder / layout.INFO).exists()
        episodes = [
            {"episode_index": number, "id": episode, "frames": one.frames, "license": self._origins.license(episode)}
            | {"weight": 1.0, **self._record.recipes.get(episode, {}), **({"unread": one.unread} if one.unread else {})}
            for number, (episode, one) in enumerate(zip(ids, written, strict=True))
        ]
        sources = {one.dataset for one in written}
        infos = [source_info(dataset) for dataset in plan.datasets if dataset.name in sources]
        card = copy.redactor.document({**card, "source_info": infos, "episodes": episodes})
        (folder / RELEASE_FILE).parent.mkdir(exist_ok=True)
        write_json(folder / RELEASE_FILE, {"written_by": f"regrasp {__version__}", **card})
        text = render_card(card, is_lerobot) + credit_section(folder)
        (folder / layout.CARD).write_text(text, "utf-8", errors="replace", newline="\n")

    def _clear(self, facts: EpisodeTable) -> Clearance:
        return self._origins.clear(facts, self._record.details.get("use", "research"))

    def _entry(self, dataset: Dataset, ref: StoredEpisode, part: str, columns: Mapping[str, list[Any]]) -> Entry:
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
        outcome, regime = self._since.relabelled.get(ref.id, (row["outcome"], row["regime"]))
        return Entry(
            dataset.name,
            ref,
            ref.id,
            verdict=Verdict.PASS,
            repairs=Repairs.from_json(recipe.get("repairs", {})),
            outcome=outcome,
            regime=regime,
            labels={**tags, VERDICT: None, SPANS: None},
            part=part,
            weight=tags["weight"],
            license_refusal=self._since.license_refusals.get(ref.id),
            is_withdrawn=ref.id in self._since.withdrawn,
        )
