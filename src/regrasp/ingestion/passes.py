"""Going through an ingest's episodes, and committing them in batches so that an interruption loses little."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from regrasp.engine.pool import Failure, Pool
from regrasp.ingestion.batch import Batch
from regrasp.ingestion.incoming import Incoming
from regrasp.ingestion.items import IngestSettings, Item
from regrasp.ingestion.result import IngestResult, Skipped
from regrasp.ingestion.withheld import Withheld
from regrasp.model.dataset import EpisodeRef
from regrasp.model.progress import Progress
from regrasp.model.stream import Camera
from regrasp.store.arrivals import (
    Arrival,
    Tombstone,
    read_arrivals,
    read_tombstones,
)
from regrasp.store.deriving import Identified, identify, identify_episode, identify_for_keeping
from regrasp.store.health import mend_tables, read_suspects
from regrasp.store.keeping import FileKeeper
from regrasp.store.lineage import Lineage, episode_rows
from regrasp.store.store import Change, Store

BATCH_EPISODES = 1000
BATCH_BYTES = 64 << 20
BATCH_RAW_BYTES = 512 << 20  # Small, since the first batch is read and the last is copied with nothing beside.
BATCH_S = 60


class Intake:
    """One pass over the sources. After being overtaken, a new pass finds what this one committed."""

    def __init__(
        self,
        store: Store,
        settings: IngestSettings,
        pool: Pool,
        scratch: Path,
        result: IngestResult,
        progress: Progress,
    ) -> None:
        self._store, self._settings, self._pool, self._result, self._progress = store, settings, pool, result, progress
        self._start = store.snapshot()
        self._suspects = read_suspects(store.backend)
        result.healed_files += len(mend_tables(self._start, self._suspects))
        self._keeper = FileKeeper(self._start, pool, scratch, rescan=settings.rescan)
        self._withheld = Withheld(scratch)
        self._tombstones: dict[str | None, list[Tombstone]] = {}
        for row in read_tombstones(self._start):
            self._tombstones.setdefault(row.recording, []).append(row)
        self._origins = {origin for rows in self._tombstones.values() for row in rows for origin in row.origins}
        self._source = ""
        self._arrivals: dict[str, dict[int, list[Arrival]]] = {}
        self._unfinished_packs: set[str] = set()

    def run(self, datasets: Sequence[Incoming], also: Callable[[Change], None]) -> None:
        """`also` adds the schema and the objects, which go in with the first episodes."""
        total, done = sum(len(incoming.dataset.episodes) for incoming in datasets), 0
        self._progress("Ingesting", done, total)
        items: list[Item] = []
        size, raw, since = 0, dict[object, int](), time.monotonic()
        for item in (item for incoming in datasets for item in self._read(incoming)):
            done += 1
            if done < total:
                self._progress("Ingesting", done, total)
            if item is not None:
                items.append(item)
                size += _size_of(item.found) if item.found else 0
                raw |= {file: file.size for file in (*item.ref.files(), *item.found.made)} if item.found else {}
            is_full = len(items) >= BATCH_EPISODES or size > BATCH_BYTES or sum(raw.values()) > BATCH_RAW_BYTES
            if items and (is_full or time.monotonic() - since > BATCH_S) and not self._unfinished_packs:
                self._commit(items, also)
                items, size, raw, since = [], 0, {}, time.monotonic()
        self._commit(items, also)
        self._progress("Ingesting", total, total)

    def close(self) -> None:
        self._keeper.close()

    def _commit(self, items: list[Item], also: Callable[[Change], None]) -> None:
        keeper, result = self._keeper, self._result
        keeper.snapshot = self._store.snapshot()
        keeper.snapshot.refuse_if_purged_since(self._start)
        stored, healed = keeper.bytes_stored, len(keeper.healed)
        batch = Batch(items, keeper, self._withheld, self._settings)
        if entry := self._store.commit("ingest", partial(batch.prepare, also=also)):
            result.commits.append(entry.number)
        result.bytes_stored += keeper.bytes_stored - stored
        result.healed_files += len(keeper.healed) - healed
        for item in items:
            result.note(item)
            for file in item.made:
                Path(file.location).unlink(missing_ok=True)

    def _read(self, incoming: Incoming) -> Iterator[Item | None]:
        """One result for each episode; `None` for those that are skipped."""
        start, refs = self._start, incoming.dataset.episodes
        if not refs:
            self._result.skipped.append(Skipped(incoming.title, incoming.dataset.findings[0].message))
        earlier, lineage = self._earlier_arrivals(incoming), Lineage(start)
        unchanged: dict[int, Arrival] = {}
        for ref in refs if not self._settings.rescan else ():
            signature = incoming.signature(ref) if earlier[ref.source_index] else None
            if same := [row for row in earlier[ref.source_index] if row.signature == signature]:
                unchanged[ref.source_index] = same[-1]
        purged = self._find_purged(incoming, [ref for ref in refs if ref.source_index not in unchanged])
        ids = {number: lineage.current(row.episode) for number, row in unchanged.items()}
        stored = episode_rows(start, set(ids.values()), ["pack"])
        packs = {number: start.state.resolve(stored[episode]["pack"]) for number, episode in ids.items()}
        unsound = self._keeper.unsound_objects(set(packs.values()))
        to_heal = Counter(pack for pack in packs.values() if pack in unsound)
        # The files that a purge made are healed by making them again, which takes the episode itself.
        trusted = set() if purged and self._suspects else {n for n, pack in packs.items() if pack not in unsound}
        reading = self._pool.spread(
            partial(identify_for_keeping, folder=self._withheld.folder),
            (r for r in refs if r.source_index not in trusted and r.source_index not in purged),
            self._withheld.folder,
        )
        outcomes = _ReadAhead(reading)
        self._keeper.meanwhile = outcomes.read_one
        for ref in refs:
            number, label = ref.source_index, f"{incoming.title}:{ref.source_index}"
            if number in purged:
                self._result.blocked.append(label)
                yield None
                continue
            found = None if number in trusted else outcomes.take()
            if (
                pack := packs.get(number, "")
            ) in to_heal:  # Its episodes share a batch, so that one pack can replace it.
                to_heal[pack] -= 1
                (self._unfinished_packs.add if to_heal[pack] else self._unfinished_packs.discard)(pack)
            if isinstance(found, Failure):
                self._result.skipped.append(Skipped(label, found.message))
                yield None
            else:
                episode, made = (found.id, found.made) if found else (ids[number], ())
                yield Item(incoming, ref, episode, earlier[number], unchanged.get(number), found, made)

    def _earlier_arrivals(self, incoming: Incoming) -> dict[int, list[Arrival]]:
        if incoming.source != self._source:
            self._source, self._arrivals = incoming.source, defaultdict(lambda: defaultdict(list))
            for row in read_arrivals(self._start, source=[incoming.source]):
                self._arrivals[row.name][row.source_index].append(row)
        name, earlier = incoming.dataset.name, self._arrivals[incoming.dataset.name]
        for ref in incoming.dataset.episodes if len(self._arrivals) > 1 else ():
            if not earlier[ref.source_index]:  # Before it had peers, its folder was a dataset of its own.
                path = PurePosixPath(next(filter(None, map(incoming.path_of, ref.files())), ""))
                places = (self._arrivals.get(f"{name}/{place}".lstrip("/"), {}) for place in (path, *path.parents))
                earlier[ref.source_index] = next((next(iter(own.values())) for own in places if len(own) == 1), [])
        return earlier

    def _find_purged(self, incoming: Incoming, refs: list[EpisodeRef]) -> set[int]:
        """A pass of its own, because the last episode may share a file with the first."""
        if not self._tombstones:
            return set()
        # Untouched files give an episode away even if today's reader makes something else of them.
        purged = {ref.source_index for ref in refs if f"{incoming.signature(ref)}:{ref.source_index}" in self._origins}
        others = [ref for ref in refs if ref.source_index not in purged]
        # Hashing pictures is the cost, so it is spent only where the signals leave a doubt.
        signals = zip(others, self._pool.spread(_recording_of, others), strict=True)
        doubtful = [ref for ref, found in signals if not isinstance(found, Failure) and found in self._tombstones]
        for ref, found in zip(doubtful, self._pool.spread(identify, doubtful), strict=True):
            if not isinstance(found, Failure):
                rows = self._tombstones.get(found.recording, ())
                if any(row.episode == found.id or found.is_same_recording(row.recording, row.cameras) for row in rows):
                    purged.add(ref.source_index)
        self._withheld.add(incoming.dataset, purged)
        return purged


class _ReadAhead:
    """Keeps the workers reading while a batch's files are copied, which mostly waits for the disk."""

    def __init__(self, outcomes: Iterator[Identified | Failure]) -> None:
        self._outcomes, self._size = outcomes, 0
        self._ready: deque[tuple[Identified | Failure, int]] = deque()

    def read_one(self) -> bool:
        has_room = len(self._ready) < BATCH_EPISODES and self._size < BATCH_BYTES
        if not has_room or (found := next(self._outcomes, None)) is None:
            return False
        size = 0 if isinstance(found, Failure) else _size_of(found) + sum(file.size for file in found.made)
        self._ready.append((found, size))
        self._size += size
        return True

    def take(self) -> Identified | Failure:
        if not self._ready:
            return next(self._outcomes)
        found, size = self._ready.popleft()
        self._size -= size
        return found


def _recording_of(ref: EpisodeRef) -> str | None:
    episode = ref.load()
    episode = episode.as_recorded or episode
    signals = {name: stream for name, stream in episode.streams.items() if not isinstance(stream, Camera)}
    return identify_episode(replace(episode, streams=signals)).recording


def _size_of(found: Identified) -> int:
    size = 0
    for stream in found.episode.streams.values():
        size += stream.times_ns.nbytes
        if isinstance(stream, Camera):
            size += sum(map(len, stream.frames)) if isinstance(stream.frames, list) else 0
        else:
            size += stream.values.nbytes
    return size
