"""A store's raw files as the folders in which they arrived, and each stored episode among them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from regrasp.files.listed import ListedFolder
from regrasp.ingestion.result import Skipped
from regrasp.model.dataset import Dataset, EpisodeRef
from regrasp.model.errors import RegraspError
from regrasp.model.files import File
from regrasp.sources.reading import PreparedEpisode
from regrasp.store.arrivals import (
    Arrival,
    Description,
    read_arrivals,
)
from regrasp.store.blobs import RawFile, find_blobs
from regrasp.store.packs import read_manifest
from regrasp.store.store import Snapshot


def arrivals_at_hand(snapshot: Snapshot, ids: list[str]) -> tuple[list[Arrival], list[Skipped]]:
    """Each episode's newest arrival of which the store has every file at hand, and why the others have none."""
    arrivals = read_arrivals(snapshot, episode=ids)
    blobs = find_blobs(snapshot, {file.sha256 for row in arrivals for file in row.files})
    chosen, problems = {}, {}
    for row in arrivals:
        if any(file.path for file in row.files) and all(file.sha256 in blobs for file in row.files):
            try:
                for file in row.files:
                    RawFile(snapshot.backend, blobs[file.sha256]).reach()
                chosen[row.episode] = row
            except RegraspError as error:
                problems[row.episode] = str(error)
    lost = (episode for episode in ids if episode not in chosen)
    skipped = [Skipped(episode, problems.get(episode, "the store has no raw files of it.")) for episode in lost]
    return [chosen[episode] for episode in ids if episode in chosen], skipped


def raw_folder(snapshot: Snapshot, dataset: Description) -> ListedFolder:
    """The dataset as it arrived. Episodes that it had when it was last smaller are part of it too."""
    arrivals = [one for one in read_arrivals(snapshot, source=[dataset.source]) if one.name == dataset.name]
    own = [row for row in arrivals if row.dataset == dataset.id]
    numbers, last = {row.source_index for row in own}, own[-1].commit
    older = [r for r in arrivals if r.commit < last and r.source_index not in numbers]
    hashes = {
        file.path: file.sha256
        for files in (*(row.files for row in (*older, *own)), dataset.files)
        for file in files
        if file.path
    }
    blobs = find_blobs(snapshot, set(hashes.values()))
    files = {path: RawFile(snapshot.backend, blobs[sha256]) for path, sha256 in hashes.items() if sha256 in blobs}
    place = f"{dataset.source}/{dataset.name}".rstrip("/")
    return ListedFolder(place, {path: file for path, file in files.items() if _is_at_hand(file)})


def _is_at_hand(file: RawFile) -> bool:
    try:
        return bool(file.reach())
    except RegraspError:
        return False


def refs_of(
    snapshot: Snapshot,
    dataset: Dataset,
    arrivals: Sequence[Arrival],
    packs: Mapping[str, str],
    hashes: Mapping[File, str],
) -> dict[str, EpisodeRef]:
    """By its files where those tell it apart, since a recording's position depends on which others are at hand."""
    by_number, by_files = {ref.source_index: ref for ref in dataset.episodes}, defaultdict(list)
    for ref in dataset.episodes:
        by_files[frozenset(hashes.get(file) for file in ref.files())].append(ref)
    refs, at_hand = dict[str, EpisodeRef](), set().union(*by_files)
    for row in arrivals:
        origin = read_manifest(snapshot.backend, packs[row.episode], row.episode).get("cut")
        own, number = frozenset(file.sha256 for file in row.files if file.path), row.source_index
        same = by_files.get(own, [])
        ref_here = same[0] if len(same) == 1 else by_number.get(origin["episode"] if origin else number)
        # Once the parts of a bag are read as one, the numbers of the later parts belong to other recordings.
        if ref_here is not None and not (own <= at_hand and own.isdisjoint(map(hashes.get, ref_here.files()))):
            span = (origin["start_ns"], origin["end_ns"]) if origin else None
            is_plain = span is None and ref_here.source_index == number
            refs[row.episode] = (
                ref_here
                if is_plain
                else PreparedEpisode(ref_here, number, None, span, (origin and origin.get("facts")) or {})
            )
    return refs
