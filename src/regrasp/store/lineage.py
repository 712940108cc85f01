"""Which episode supersedes which, and finding episodes by the names that people give them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from regrasp.model.wording import some_of, suggestion
from regrasp.store.errors import StoreError
from regrasp.store.rows import EpisodeRow
from regrasp.store.store import Snapshot

_FULL_ID = re.compile(r"e\d+-[0-9a-f]{32}")
_ID_START = re.compile(r"e\d+-[0-9a-f]{4,}")
_NUMBER = re.compile(r"(?:(?P<dataset>.+):)?(?:episode[_ -]?)?(?P<index>\d{1,15})", re.IGNORECASE)


class Lineage:
    def __init__(self, snapshot: Snapshot) -> None:
        self._next: dict[str, str] = {}
        for row in snapshot.rows("successions"):
            self._next[row["old"]] = row["new"]
            self._next.pop(row["new"], None)  # A rebuild can bring an earlier ID back.
        self.superseded = {old: self.current(old) for old in self._next}
        self._earlier = defaultdict(list)
        for old, new in self.superseded.items():
            self._earlier[new].append(old)

    def current(self, episode_id: str) -> str:
        while episode_id in self._next:
            episode_id = self._next[episode_id]
        return episode_id

    def family(self, episode_ids: Iterable[str]) -> set[str]:
        """These episodes under every ID that they have had."""
        current = {self.current(episode_id) for episode_id in episode_ids}
        return current.union(*(self._earlier.get(episode_id, ()) for episode_id in current))


def episode_rows(
    snapshot: Snapshot, ids: Collection[str], columns: Iterable[str] | None = None
) -> dict[str, EpisodeRow]:
    """The newest derivation of each episode that the store holds."""
    names = None if columns is None else ["id", *columns]
    return {row["id"]: row for row in snapshot.table("episodes", names, id=ids).to_pylist()}


def parse_number(name: str) -> tuple[str | None, int] | None:
    """The dataset and number in `12`, `episode_000012` or `pick:12`."""
    match = None if _ID_START.fullmatch(name) else _NUMBER.fullmatch(name)
    return (match["dataset"], int(match["index"])) if match else None


def short_name(source: str, name: str) -> str:
    """What a dataset is called: the source's last folder, then its own path inside the source."""
    last = re.split(r"[/\\]", source)[-1]
    return f"{last}/{name}" if name else last


def tell_apart(sources: Iterable[str]) -> dict[str, str]:
    """For the sources whose paths end alike, as much of each path as tells it apart."""
    parts = {source: re.split(r"[/\\]", source) for source in sources}
    endings = {source: ["/".join(own[-n:]) for n in range(1, len(own) + 1)] for source, own in parts.items()}
    counts = Counter(ending for own in endings.values() for ending in own)
    return {
        source: next((ending for ending in own if counts[ending] == 1), source)
        for source, own in endings.items()
        if counts[own[0]] > 1
    }


def episode_title(source: str, name: str, number: int, namesakes: Mapping[str, str]) -> str:
    """Such as `monday:3`, which commands take too. `namesakes` is from `tell_apart`."""
    dataset = "/".join(filter(None, [namesakes[source], name])) if source in namesakes else short_name(source, name)
    return f"{dataset}:{number}"


def is_called(source: str, name: str, wanted: str) -> bool:
    """Whether `wanted` is the dataset's place or its source's, or the last folders of either."""
    spellings = {wanted} if "://" in wanted else {wanted, str(Path(wanted).expanduser().resolve())}
    endings = tuple("/" + spelling.replace("\\", "/").strip("/") for spelling in spellings)
    return any(("/" + place.replace("\\", "/")).endswith(endings) for place in (source, f"{source}/{name}"))


def source_numbers(snapshot: Snapshot, dataset: str | None) -> set[int]:
    """The numbers that episodes have in the sources that are called `dataset`, or in any."""
    rows = snapshot.unordered("arrivals", ["source", "name", "source_index"])
    groups = rows.group_by(["source", "name"], use_threads=False).aggregate([("source_index", "distinct")]).to_pylist()
    called = (row for row in groups if dataset is None or is_called(row["source"], row["name"], dataset))
    return {number for row in called for number in row["source_index_distinct"]}


def resolve_names(snapshot: Snapshot, names: Iterable[str]) -> dict[str, str]:
    """From IDs, their first characters, numbers or `dataset:number` to IDs. Each must mean exactly one episode."""
    wanted = list(dict.fromkeys(names))
    lineage = Lineage(snapshot)
    numbers = {name: number for name in wanted if (number := parse_number(name))}
    arrivals = defaultdict(list)
    indexes = [index for _, index in numbers.values()]
    for row in snapshot.rows("arrivals", ["episode", "source", "name", "source_index"], source_index=indexes):
        arrivals[row["source_index"]].append(row)
    known = set(episode_rows(snapshot, [name for name in wanted if _FULL_ID.fullmatch(name)], ()))
    starts = [name for name in wanted if _ID_START.fullmatch(name) and not _FULL_ID.fullmatch(name)]
    everything = snapshot.unordered("episodes", ["id"])["id"] if starts else None
    places = {(row["source"], row["name"]) for rows in arrivals.values() for row in rows}
    called = {
        dataset: {place for place in places if dataset is None or is_called(*place, dataset)}
        for dataset in {dataset for dataset, _ in numbers.values()}
    }
    resolved, unknown = {}, []
    for name in wanted:
        if name in numbers:
            dataset, index = numbers[name]
            rows = [row for row in arrivals[index] if (row["source"], row["name"]) in called[dataset]]
            found = {
                lineage.current(row["episode"]): f"{short_name(row['source'], row['name'])}:{index}" for row in rows
            }
        elif everything is not None and name in starts:
            import pyarrow.compute as pc

            found = {match: match for match in everything.filter(pc.starts_with(everything, name)).to_pylist()}
        else:
            found = {name: name} if name in known else {}
        if len(found) > 1:
            choices = found.values() if len(set(found.values())) == len(found) else found
            raise StoreError(f"{name}: could mean {len(found)} episodes. Write one of {some_of(choices)}.")
        if found:
            resolved[name] = next(iter(found))
        else:
            unknown.append(name)
    if unknown:
        purged = {row["episode"] for row in snapshot.head.rows("tombstones", ["episode"], episode=unknown)}
        if purged:
            raise StoreError(f"{some_of(sorted(purged))}: was purged. `regrasp log` says when and why.")
        hint = _dataset_hint(snapshot, numbers.get(unknown[0], (None, 0))[0])
        raise StoreError(f"{some_of(map(repr, unknown))}: matches no episode in {snapshot.location}. {hint}")
    return resolved


def _dataset_hint(snapshot: Snapshot, dataset: str | None) -> str:
    if dataset is None or source_numbers(snapshot, dataset):
        return "See `regrasp ls`."
    names = {short_name(row["source"], row["name"]) for row in snapshot.rows("datasets", ["source", "name"])}
    return f"No dataset is called {dataset}. {suggestion(dataset, sorted(names))}"
