"""From a run or a release back to its episodes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, final

from regrasp.catalog.copies import find_twins
from regrasp.catalog.episode_table import EpisodeTable
from regrasp.catalog.origins import Origins
from regrasp.catalog.runs import RunSummary, summary_of
from regrasp.catalog.trials import ancestry, release_of, trained_on, trainings_of
from regrasp.model.parts import TRAIN
from regrasp.model.wording import count_of, some_of
from regrasp.store.details import WaiverJson
from regrasp.store.lineage import Lineage, short_name
from regrasp.store.records import Record, read_record
from regrasp.store.store import Snapshot


class TracedRelease(TypedDict):
    """`episodes` counts those of each part, and `left_out` those left out for each reason."""

    name: str
    commit: int
    episodes: dict[str, int]
    purged: list[str]
    annotations: dict[str, int]
    purpose: str | None
    use: str | None
    split: str | None
    recipe: object
    approved_by: str | None
    waivers: dict[str, WaiverJson] | None
    left_out: dict[str, int] | None


class TracedEpisode(TypedDict):
    """`episode_index` is its number in the dataset that a checkpoint read, and `source_index` that in its source."""

    id: str
    episode_index: int | None
    source: str | None
    source_index: int | None
    operator: str | None
    scene: str | None
    license: str | None


@dataclass(frozen=True)
class CheckpointData:
    """What a checkpoint itself says it was trained on. `start` is the model that it went on from."""

    location: str
    release: str | None
    episodes: Sequence[TracedEpisode]
    start: str | None


@final
class ProvenanceReport(TypedDict):
    """`episodes` are those trained on. With no store there is no `licensing`.

    Attributes:
        dataset: Where they were read, if a checkpoint said so itself.
        held_out: By `PART of KIND NAME`, those of them that a split or a release holds out.
        contradictions: Where a recorded run disagrees with the checkpoint.
        unverified: The runs whose release rests on the word of whoever recorded them.
    """

    checkpoint: str | None
    runs: list[RunSummary]
    releases: list[TracedRelease]
    episodes: list[TracedEpisode]
    licensing: dict[str, Any] | None
    dataset: str | None
    held_out: dict[str, list[str]]
    contradictions: list[str]
    unverified: list[str]
    notes: list[str]


def provenance_of(
    snapshot: Snapshot,
    runs: dict[str, Record],
    subjects: list[Record],
    names: list[str],
    use: str | None,
    data: CheckpointData | None = None,
) -> ProvenanceReport:
    """`data` is the word of the subjects' checkpoint, which outranks what was recorded of its own training."""
    line = {one.name for run in subjects for one in ancestry(run, runs)}
    line |= {run.name for run in runs.values() if release_of(run) in names}
    names = names or list(dict.fromkeys(name for run in subjects for name in trained_on(run, runs)))
    recorded, contradictions = names, []
    if data:
        for run in subjects[:1]:
            why = contradiction(snapshot, data, read_record(snapshot, "release", release_of(run)))
            contradictions += [f"Run {run.name} is recorded wrongly: {why}."] if why else []
        earlier = [one for run in subjects[:1] for one in ancestry(run, runs)[:-1]]
        recorded = [name for run in earlier for name in trained_on(run, runs)]
        exported = [data.release] if f"release/{data.release}" in snapshot.state.versions else []
        names = list(dict.fromkeys([*names, *filter(None, exported)]))
    releases, lineage = [read_record(snapshot, "release", name) for name in names], Lineage(snapshot)
    episodes = list(data.episodes if data else ())
    listed = {episode["id"] for episode in episodes}
    more = dict.fromkeys(one for own in releases if own.name in recorded for one in own.parts.get(TRAIN, ()))
    blank: Any = dict.fromkeys(TracedEpisode.__annotations__)
    episodes += [blank | {"id": episode} for episode in more if episode not in listed]
    table, origins = EpisodeTable.read(snapshot), Origins(snapshot, find_twins(snapshot))
    table = table.take(table.mask_of(lineage.current(episode["id"]) for episode in episodes))
    unknown = {episode["id"] for episode in episodes if lineage.current(episode["id"]) not in table.row_of}
    notes = [f"The store does not hold {count_of(len(unknown), 'episode')}, whose licences are not judged."]
    use = use or min((own.details.get("use", "research") for own in releases), default="research")  # Commercial first.
    confirmed = {run.name for run in subjects[:1] if data}
    confirmed |= {run.name for run in runs.values() if run.details.get("is_verified")}
    trainings = dict.fromkeys(one.name for run in subjects for one in trainings_of(run, runs))
    return {
        "checkpoint": subjects[0].details.get("checkpoint") if subjects else None,
        "runs": [summary_of(run) for run in runs.values() if run.name in line],
        "releases": [
            {
                "name": release.name,
                "commit": release.commit,
                "episodes": {part: len(members) for part, members in release.parts.items()},
                "purged": list(release.purged),
                "annotations": dict(release.annotations),
                "purpose": release.details.get("purpose"),
                "use": release.details.get("use"),
                "split": release.details.get("split"),
                "recipe": release.details.get("recipe"),
                "approved_by": release.details.get("approved_by"),
                "waivers": release.details.get("waivers"),
                "left_out": release.details.get("left_out"),
            }
            for release in releases
        ],
        "episodes": _as_known(episodes, table, lineage, origins),
        "licensing": origins.clear(table, use).to_json(),
        "dataset": data.location if data else None,
        "held_out": _held_out(snapshot, lineage, listed),
        "contradictions": contradictions,
        "unverified": [name for name in trainings if name not in confirmed],
        "notes": [*notes * bool(unknown), *_start_notes(data)],
    }


def provenance_without_store(data: CheckpointData) -> ProvenanceReport:
    return {
        "checkpoint": None,
        "runs": [],
        "releases": [],
        "episodes": list(data.episodes),
        "licensing": None,
        "dataset": data.location,
        "held_out": {},
        "contradictions": [],
        "unverified": [],
        "notes": _start_notes(data),
    }


def contradiction(snapshot: Snapshot, data: CheckpointData, release: Record) -> str | None:
    """Why a checkpoint was not trained on that release. It may have skipped some of the training part."""
    lineage = Lineage(snapshot)
    part_of = {lineage.current(one): part for part, ids in release.parts.items() for one in ids}
    ids = {episode["id"] for episode in data.episodes}.difference(release.purged)
    parts = Counter(part_of.get(lineage.current(episode)) for episode in ids)
    strays = [
        f"{count_of(count, 'episode')} {f'of its part {part}' if part else 'that it does not have'}"
        for part, count in parts.items()
        if part != TRAIN
    ]
    if not strays and data.release in (None, release.name):
        return None
    read = f"{data.location}, which is release {data.release}" if data.release else data.location
    return f"the checkpoint was trained on {read}, and not on release {release.name}" + (
        f": it has seen {some_of(strays)}" if strays else ""
    )


def _start_notes(data: CheckpointData | None) -> list[str]:
    return [f"It went on from {data.start}, which has training data of its own."] if data and data.start else []


def _as_known(
    episodes: Sequence[TracedEpisode], table: EpisodeTable, lineage: Lineage, origins: Origins
) -> list[TracedEpisode]:
    """With what the store knows of each today."""
    columns = [table.values(key) for key in ("source", "dataset", "source_index", "operator", "scene")]
    rows = dict(zip(table.ids, zip(*columns, strict=True), strict=True))

    def updated(episode: TracedEpisode) -> TracedEpisode:
        source, name, number, operator, scene = rows[lineage.current(episode["id"])]
        return {
            **episode,
            "source": short_name(source, name),
            "source_index": number,
            "operator": operator,
            "scene": scene,
            "license": origins.license(episode["id"]),
        }

    return [updated(episode) if lineage.current(episode["id"]) in rows else episode for episode in episodes]


def _held_out(snapshot: Snapshot, lineage: Lineage, ids: set[str]) -> dict[str, list[str]]:
    held = defaultdict(list)
    for row in snapshot.rows("citations", episode=lineage.family(ids)) if ids else ():
        kind, _, name = row["key"].partition("/")
        is_current = kind in ("split", "release") and row["version"] == snapshot.state.versions[row["key"]]
        if is_current and row["part"] != TRAIN:
            held[f"{row['part']} of {kind} {name}"].append(row["episode"])
    return dict(held)
