"""What every way out reads and decodes, and how often."""

from collections import Counter

import pytest
from support import packets, read_json, video_files

import regrasp
from regrasp.engine import spool
from regrasp.formats.lerobot import packing
from regrasp.formats.lerobot.episode import LeRobotEpisode
from regrasp.formats.lerobot.writer import DatasetWriter
from regrasp.store.episodes import StoredEpisode
from regrasp.video import identity

V3 = {"to": "lerobot-v3", "workers": 1}


@pytest.fixture
def loads(monkeypatch):
    """How often each episode was read, other than from a copy that is being verified."""
    counts = Counter()

    def counted(load):
        def run(ref):
            counts.update([ref.source_index] * all(".partial-" not in file.location for file in ref.files()))
            return load(ref)

        return run

    for kind in (LeRobotEpisode, StoredEpisode):
        monkeypatch.setattr(kind, "load", counted(kind.load))
    return counts


@pytest.fixture
def release(apart, run, tmp_path):
    regrasp.ingest(apart, link=True, workers=1)
    regrasp.check(workers=1)
    assert run("split", "create", "main", "--random", "--test", "0.25").status == 0
    assert run("release", "create", "v1", "--waive-review", "tiny", "--workers", 1).status == 0
    return "v1"


@pytest.fixture
def decoded(monkeypatch):
    """For each camera that is packed, whether all its frames are decoded."""
    found, pictures = [], packing.pictures
    monkeypatch.setattr(packing, "pictures", lambda camera, *some: found.append(not some) or pictures(camera, *some))
    return found


@pytest.mark.parametrize("to", ["lerobot-v3", "mcap"])
def test_a_folder_is_read_once(to, apart, loads, tmp_path):
    regrasp.convert(apart, tmp_path / "copy", to=to, workers=1)

    assert loads == dict.fromkeys(range(4), 1)


def test_a_release_is_read_once(release, loads, tmp_path):
    loads.clear()
    regrasp.export(release, tmp_path / "copy", **V3)

    assert loads == dict.fromkeys(range(4), 1)


def test_the_loader_reads_once_and_hashes_only_when_asked_for_ids(apart, loads, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(identity, "fingerprint", lambda _: pytest.fail("an episode was hashed"))
        frames = regrasp.load_dataset(apart, workers=1)

    assert loads == dict.fromkeys(range(4), 1)
    assert frames.meta.episodes["regrasp_id"] == [episode.id for episode in regrasp.check(apart, workers=1).episodes]


def test_on_a_full_disk_episodes_are_read_again(apart, loads, tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_MOST_BYTES", -(1 << 40))

    assert len(regrasp.convert(apart, tmp_path / "copy", **V3).written) == 4
    assert loads == dict.fromkeys(range(4), 4)


def test_a_held_out_part_gets_the_training_statistics_without_that_being_written(release, tmp_path, monkeypatch):
    regrasp.export(release, tmp_path / "both", **V3)
    added, add = [], DatasetWriter.add
    monkeypatch.setattr(DatasetWriter, "add", lambda *given, **more: added.append(given[2]) or add(*given, **more))

    regrasp.export(release, tmp_path / "alone", part="test", **V3)

    assert added == ["test"]
    assert read_json(tmp_path / "alone/meta/stats.json") == read_json(tmp_path / "both/test/meta/stats.json")


def test_video_that_the_gate_has_just_decoded_is_only_sampled(apart, decoded, tmp_path):
    regrasp.convert(apart, tmp_path / "plain", **V3)
    regrasp.convert(apart, tmp_path / "gated", keep="pass,review", **V3)

    assert decoded == [True] * 4 + [False] * 4
    assert read_json(tmp_path / "gated/meta/stats.json") == read_json(tmp_path / "plain/meta/stats.json")


def test_a_check_without_video_vouches_for_none(apart, decoded, store, tmp_path):
    regrasp.ingest(apart, workers=1)
    regrasp.check(video=False, workers=1)

    regrasp.convert(store, tmp_path / "copy", **V3)

    assert decoded == [True] * 4


def test_video_that_rotted_in_the_store_after_its_check_is_left_out(apart, decoded, store, tmp_path):
    regrasp.ingest(apart, workers=1)
    regrasp.check(workers=1)
    packet, content = packets(video := video_files(apart)[2])[1], video.read_bytes()
    [path] = (path for path in store.rglob("*") if path.is_file() and path.read_bytes() == content)
    path.chmod(0o644)
    path.write_bytes(path.read_bytes().replace(packet, packet[:5] + b"\xff" * (len(packet) - 5)))

    result = regrasp.convert(store, tmp_path / "copy", **V3)

    assert decoded == [False, False, True, False]
    assert [(left.source_index, left.cause) for left in result.left_out] == [(2, "unwritable")]
