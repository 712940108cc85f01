"""What a purge does to the files that its episodes share with others. Working that out changes nothing in the store.

Shared files:
    A Parquet table, HDF5 file, RLDS shard, or Zarr chunk or zip: It is written again without the episodes' data. An
        empty group, an empty record or blank rows keep the other episodes' numbers.
    A video: It is deleted, once each other episode has a file of its own. Packets are copied, and an episode that began
        between key frames is encoded anew.
    Any other raw file, such as a bag that was cut into episodes: The purge stops before it changes anything, unless
        `--drop-shared` is given.
    A side file with `episode_index`: Parquet, JSON, JSON Lines and delimited text are written again without those rows.
        A file or JSON key with a name such as `episode_000012` goes too.
    Any other side file: It stays and is named, as do rows that do not say whose they are, and HDF5 arrays outside the
        episodes' groups. `--drop-shared` deletes such a file.

A tombstone also keeps the episode out of the shared files of new episodes. A new one in a file that cannot be written
again is skipped, unless it is linked. The same signals with other video are blocked too, unless such a copy was left in
the store.
"""

from collections import defaultdict
from collections.abc import Iterable, Set
from contextlib import suppress
from pathlib import Path

from regrasp.formats.redaction import Redaction, holds_more
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.store.arrivals import (
    Arrival,
    read_arrivals,
    read_descriptions,
)
from regrasp.store.blobs import find_blobs
from regrasp.store.lineage import episode_rows, short_name
from regrasp.store.packs import read_manifest
from regrasp.store.purging import FileVersion, PurgeReach, Rewrites, checked_file, file_version
from regrasp.store.store import Snapshot


def rewrite_files(snapshot: Snapshot, ids: Set[str], reach: PurgeReach, folder: Path, *, drop_shared: bool) -> Rewrites:
    """The copies are made in `folder`. With `drop_shared`, metadata that cannot be cleared of the episodes goes."""
    rewrites, origins = Rewrites(), _origins(snapshot, ids | reach.neighbours)
    datasets = read_descriptions(snapshot, source={arrival.source for arrival in reach.arrivals})
    blobs = find_blobs(snapshot, {file.sha256 for row in datasets for file in row.files})
    metadata: dict[str, dict[str, File]] = {
        row.id: {str(f.path): blobs[f.sha256].file(snapshot.backend) for f in row.files if f.sha256 in blobs}
        for row in datasets
    }

    def numbers(arrivals: Iterable[Arrival]) -> set[int]:
        return {origins.get(row.episode, row.source_index) for row in arrivals}

    holders: dict[FileVersion, list[Arrival]] = defaultdict(list)
    for arrival in (*reach.arrivals, *read_arrivals(snapshot, episode=reach.neighbours)):
        for file in arrival.files:
            if file.sha256 in reach.shared and file.sha256 not in reach.videos:
                holders[file_version(arrival, file)].append(arrival)
    for place, arrivals in holders.items():
        purged, others = ([row for row in arrivals if (row.episode in ids) == goes] for goes in (True, False))
        going, staying = numbers(purged), numbers(others)
        is_cut = bool(going & staying) and any(row.episode in origins for row in arrivals)
        if not others or not (going - staying or is_cut):
            continue  # Bytes that are equal by chance, or that an episode which stays has of its own.
        redaction = Redaction(going - staying, metadata.get(purged[-1].dataset, {}), folder)
        shared = checked_file(snapshot.backend, reach.blobs[place.sha256])
        rewrites.raw[place] = copy = None if is_cut else redaction.of_recordings(shared, place.path, staying)
        title = _title(place.source, place.name, place.path)
        if copy is None:
            rewrites.inseparable[title] |= {row.episode for row in others}
        elif holds_more(copy, place.path):
            rewrites.unread.add(title)

    for dataset in datasets:
        purged = [a for a in reach.arrivals if (a.source, a.name) == (dataset.source, dataset.name)]
        members = read_arrivals(snapshot, dataset=[dataset.id]) if purged else []
        derived = snapshot.rows("episodes", ["id"], dataset=[dataset.id]) if purged else []
        others = [member for member in members if member.episode not in ids]
        if purged and not others and all(episode["id"] in ids for episode in derived):
            rewrites.metadata[dataset.id] = None
        elif purged:
            is_cut = any(arrival.episode in origins for arrival in purged)
            staying = numbers(other for other in others if not is_cut or other.episode in origins)
            redaction, files = Redaction(numbers(purged) - staying, metadata[dataset.id], folder), {}
            for file in (file for file in dataset.files if file.sha256 in blobs):
                whole = checked_file(snapshot.backend, blobs[file.sha256])
                left, is_clean = redaction.of_metadata(whole, str(file.path))
                if not is_clean:
                    named = rewrites.dropped if drop_shared else rewrites.unread
                    named.add(_title(dataset.source, dataset.name, str(file.path)))
                    left = None if drop_shared else left
                if left is not whole:
                    files[str(file.path)] = left
            rewrites.metadata[dataset.id] = files
    return rewrites


def _origins(snapshot: Snapshot, ids: Set[str]) -> dict[str, int]:
    """For episodes that were cut from a longer recording, that recording's number, by which files know them."""
    origins = {}
    for episode, row in episode_rows(snapshot, ids, ["pack"]).items():
        with suppress(DamagedFileError):  # A damaged episode can be purged too.
            if cut := read_manifest(snapshot.backend, snapshot.state.resolve(row["pack"]), episode).get("cut"):
                origins[episode] = cut["episode"]
    return origins


def _title(source: str, name: str, path: str) -> str:
    dataset = short_name(source, name)
    return dataset if f"/{dataset}".endswith(f"/{path}") else f"{dataset}/{path}"
