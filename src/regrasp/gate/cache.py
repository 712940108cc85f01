"""The measurements that a store keeps, so that no episode is decoded twice."""

import time
from collections.abc import Callable

from regrasp.gate.limits import Limits
from regrasp.gate.measure.episode import Measured, measurement_key
from regrasp.gate.storage import MeasurementFile
from regrasp.model.dataset import Dataset, EpisodeRef
from regrasp.sources.stored import StoredEpisodes
from regrasp.store.context import UNIT_PREFIX
from regrasp.store.episodes import StoredEpisode
from regrasp.store.health import is_intact
from regrasp.store.lineage import episode_rows
from regrasp.store.objects import sha256_of
from regrasp.store.rows import MeasurementRow
from regrasp.store.store import Change, to_json

_MEASURED_FIELDS = ("task", "embodiment", "regime")
_SAVE_EVERY_S = 60
_SAVE_EVERY_BYTES = 32 << 20


class MeasurementCache:
    """A store's measurements, as bytes. It commits as it goes, so that an interrupted check resumes.

    Attributes:
        damaged: The IDs of episodes whose objects in the store are damaged.
        lacks_pictures: Some episode's cameras have been measured without being decoded.
    """

    def __init__(self, stored: StoredEpisodes, limits: Limits, video: bool) -> None:
        self._stored, snapshot, ids = stored, stored.snapshot, [ref.id for ref in stored.refs.values()]
        # A measurement with the pictures serves a check without them, and keeps what they showed.
        self._settings = [measurement_key(limits, video=decoded) for decoded in dict.fromkeys((True, video))]
        self._derived_in = {episode: row["commit"] for episode, row in episode_rows(snapshot, ids, ()).items()}
        wanted = {(ref.id, self._key(ref, settings)) for ref in stored.refs.values() for settings in self._settings}
        self._saved, self._positions = MeasurementFile(), dict[tuple[str, str], int]()
        for part in snapshot.in_parts("measurements", ["episode", "key", "measurement"]):
            for row, pair in enumerate(zip(part["episode"].to_pylist(), part["key"].to_pylist(), strict=True)):
                if pair in wanted:
                    position = self._positions.setdefault(pair, len(self._positions))
                    self._saved.add(position, part["measurement"][row].as_py())
        self._unsaved: list[MeasurementRow] = []
        self._unsaved_bytes, self._since = 0, time.monotonic()
        self.damaged: set[str] = set()
        self.lacks_pictures = False

    def get(self, dataset: Dataset, episode: EpisodeRef) -> bytes | None:
        ref = self._stored.refs[dataset.name, episode.source_index]
        for settings in self._settings:
            if (position := self._positions.get((ref.id, self._key(ref, settings)))) is not None:
                self.lacks_pictures |= settings != self._settings[0]
                return self._saved.packed(position)
        return None

    def put(self, dataset: Dataset, episode: EpisodeRef, measured: Measured) -> None:
        ref = self._stored.refs[dataset.name, episode.source_index]
        objects = [blob.object for blob in ref.videos if blob.object]
        if measured.id != ref.id and not all(is_intact(ref.backend, key) for key in objects):
            self.damaged.add(ref.id)
            return
        settings = self._settings[-1 if measured.has_cameras else 0]
        self.lacks_pictures |= settings != self._settings[0]
        self._unsaved.append({"episode": ref.id, "key": self._key(ref, settings), "measurement": measured.content})
        self._unsaved_bytes += len(measured.content)
        if self._unsaved_bytes >= _SAVE_EVERY_BYTES or time.monotonic() - self._since > _SAVE_EVERY_S:
            self.save(lambda change: None)

    def save(self, also: Callable[[Change], object]) -> None:
        def prepare(change: Change) -> None:
            change.base.refuse_if_purged_since(self._stored.snapshot)
            change.rows["measurements"] += self._unsaved
            change.counts["measured"] = len(self._unsaved)
            also(change)

        self._stored.store.commit("check", prepare)
        self._unsaved, self._unsaved_bytes, self._since = [], 0, time.monotonic()

    def _key(self, ref: StoredEpisode, settings: str) -> str:
        measured = {k: v for k, v in ref.corrections.items() if k in _MEASURED_FIELDS or k.startswith(UNIT_PREFIX)}
        return sha256_of(to_json([settings, self._derived_in[ref.id], measured]).encode())[:16]
