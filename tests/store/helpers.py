"""What the store's tests share."""

import errno
import hashlib
import io
import threading
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from store.servers import BUCKET

from regrasp.engine.caches import clear_caches
from regrasp.files.locations import open_folder
from regrasp.formats import registry
from regrasp.model.stream import Camera, Records
from regrasp.sim.arm_dataset import STATE
from regrasp.store.backends.opening import open_backend
from regrasp.store.records import write_record
from regrasp.store.store import Store
from regrasp.video.identity import camera_digest
from regrasp.workflows.ask import list_episodes, query
from regrasp.workflows.ingest import ingest


class Died(BaseException):
    """Stands in for the end of the process."""


class Faulty:
    """A backend whose write number `at` goes wrong.

    `full`: it fails, and so do later ones. `lost`: it happens, but its reply is lost. `dead`: nothing more happens.
    """

    def __init__(self, location, at=None, fault="dead"):
        self._inner, self._at, self._fault = open_backend(str(location)), at, fault
        self._lock = threading.Lock()
        self.writes = []
        self.reads = []
        self.before = lambda action, key: None

    def __getattr__(self, name):
        return getattr(self._inner, name)

    @property
    def has_failed(self):
        return self._at is not None and len(self.writes) > self._at

    def get(self, key):
        self.reads.append(key)
        return self._inner.get(key)

    def create(self, key, content):
        return self._write("create", key, content)

    def put(self, key, content):
        return self._write("put", key, content)

    def delete(self, key):
        return self._write("delete", key)

    def _write(self, action, key, *content):
        self.before(action, key)
        with self._lock:
            self.writes.append(key)
            if self.has_failed and self._fault != "lost":
                raise Died if self._fault == "dead" else OSError(errno.ENOSPC, "No space left on device")
            result = getattr(self._inner, action)(key, *content)
            if self._at == len(self.writes) - 1:
                raise TimeoutError(errno.ETIMEDOUT, "Connection timed out")
            return result


def once_before(backend, action, area, meanwhile):
    """Run `meanwhile` just before the backend's first such write."""
    pending = [meanwhile]
    backend.before = lambda done, key: done == action and key.startswith(area) and pending and pending.pop()()
    return backend


def source_episodes(folder):
    [dataset] = registry.open_datasets(open_folder(str(folder)))
    return [ref.load() for ref in dataset.episodes]


def assert_same_streams(stored, original):
    assert list(stored.streams) == list(original.streams)
    for name, expected in original.streams.items():
        stream = stored.streams[name]
        assert (stream.spec, stream.clock) == (expected.spec, expected.clock)
        np.testing.assert_array_equal(stream.times_ns, expected.times_ns)
        if isinstance(expected, Camera):
            assert camera_digest(stream) == camera_digest(expected)
        elif isinstance(expected, Records):
            assert stream.values.equals(expected.values)
        else:
            np.testing.assert_array_equal(stream.values, expected.values, strict=True)


def contents(store=None):
    """Everything that a user can ask about."""
    labels = query("SELECT episode, set_name, key, value FROM annotations ORDER BY ALL", store=store).to_pylist()
    return [{**row, "ingested_in": None} for row in list_episodes(store=store)], labels


def column(name, where=None, **options):
    return [row[name] for row in list_episodes(where, **options)]


def files_in(folder, pattern="*"):
    return sorted(path for path in folder.rglob(pattern) if path.is_file())


def digests(folder):
    return {path.relative_to(folder): hashlib.sha256(path.read_bytes()).hexdigest() for path in files_in(folder)}


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)
    clear_caches()


def files_holding(folder, needle):
    """Searches bytes, and the decoded values of Parquet files, whose compression would hide them."""
    found = []
    for path in files_in(folder):
        content = path.read_bytes()
        if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
            content += repr(pq.ParquetFile(io.BytesIO(content)).read().to_pylist()).encode()
        if needle in content:
            found.append(path.relative_to(folder).as_posix())
    return found


def add_record(kind, name, parts=None, store=None, **options):
    Store.open(store).commit(kind, lambda change: write_record(change, kind, name, parts, **options))


def upload(server, folder, url):
    client, start = server.client(), url.removeprefix(f"s3://{BUCKET}/")
    for path in files_in(folder):
        client.put_object(Bucket=BUCKET, Key=f"{start}/{path.relative_to(folder).as_posix()}", Body=path.read_bytes())
    return url


def use_reader(monkeypatch, edit):
    """Have every episode pass through `edit`, as if the reader had been changed."""
    from regrasp.formats.lerobot.episode import LeRobotEpisode

    load = LeRobotEpisode.load
    monkeypatch.setattr(LeRobotEpisode, "load", lambda ref: edit(load(ref)))


def doubled_state(episode):
    state = episode.streams[STATE]
    return replace(episode, streams={**episode.streams, STATE: replace(state, values=state.values * 2)})


def stored_rows(store):
    """What a store has committed, without the names that depend on when an object was written."""
    snapshot = Store.open(store).snapshot()
    columns = {"episodes": ["id"], "arrivals": ["episode"], "blobs": ["sha256"], "documents": ["key", "version"]}
    columns |= {"annotations": ["episode", "whole"], "tombstones": ["episode"], "condemned": ["archive"]}
    return {
        table: set(map(repr, snapshot.table(table, names).drop_columns("position").to_pylist()))
        for table, names in columns.items()
    }


def litter(source, store, area="log/"):
    """Ingest, but die before the first write to `area`. Returns the files that this leaves behind."""

    def die():
        raise Died

    before = set(files_in(store))
    with pytest.raises(Died):
        ingest(source, store=once_before(Faulty(store), "create" if area == "log/" else "put", area, die))
    return set(files_in(store)) - before
