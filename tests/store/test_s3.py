import gc
import io
import os
from contextlib import suppress

import pytest
from markers import as_folder, assert_private, planted
from recorders import SOURCES
from store.helpers import column, files_in, source_episodes, upload
from store.servers import BUCKET

from regrasp.files.locations import open_destination, open_folder
from regrasp.files.s3 import S3Address, S3Error, S3File
from regrasp.model.errors import DestinationError, RegraspError
from regrasp.store.backends.s3 import S3Backend
from regrasp.store.errors import BrokenLinkError
from regrasp.store.store import Store
from regrasp.video.identity import episode_id
from regrasp.workflows.ask import load_episode, query
from regrasp.workflows.convert import convert
from regrasp.workflows.ingest import ingest
from regrasp.workflows.verify import verify_store


def test_a_source_is_ingested_with_credentials_that_cannot_write(s3, prefix, shared):
    source = upload(s3, shared, f"{prefix}/source")
    with pytest.raises(S3Error, match="access was denied"):
        S3Backend(S3Address.parse(source, "SOURCE")).put("probe", b"x")

    result = ingest(source, store=f"{prefix}/store")

    assert result.added == [episode_id(episode) for episode in source_episodes(shared)]
    assert ingest(source, store=f"{prefix}/store").commits == []


@pytest.mark.parametrize("name", ["robomimic", "zarr v2", "sqlite", "mcap h264"])
def test_other_formats_are_read_from_a_bucket_as_a_prefix_or_one_object(name, moto, prefix, tmp_path, request):
    # The server is a thread here. If it collected an h5py object, it would wait for the lock that its client holds.
    gc.disable()
    request.addfinalizer(gc.enable)
    (tmp_path / "source").mkdir()
    local = SOURCES[name](tmp_path / "source")
    source = upload(moto, local, f"{prefix}/source") + ("/demos.hdf5" if name == "robomimic" else "")

    result = convert(source, f"{prefix}/copy", to="mcap", source_fps=20, workers=1)

    assert [written.id for written in result.written] == [episode_id(episode) for episode in source_episodes(local)]
    assert len(convert(source, f"{prefix}/copy", to="mcap", source_fps=20, workers=1, overwrite=True).written) == 2


def test_linked_objects_stay_in_the_bucket_and_changes_are_noticed(s3, prefix, apart, store):
    ids = ingest(upload(s3, apart, prefix), link=True).added
    keys = [f"{prefix.rpartition('/')[2]}/{path.relative_to(apart).as_posix()}" for path in files_in(apart, "*.mp4")]
    s3.client().put_object(Bucket=BUCKET, Key=keys[0], Body=files_in(apart, "*.mp4")[0].read_bytes()[::-1])
    s3.client().delete_object(Bucket=BUCKET, Key=keys[1])

    assert files_in(store, "*.mp4") == [] and episode_id(load_episode(2)) == ids[2]
    assert verify_store().affected == sorted(ids[:2])
    with pytest.raises(BrokenLinkError, match="has changed"):
        load_episode(0)


def test_a_store_in_a_bucket_goes_through_every_command(s3, prefix, shared, run, monkeypatch):
    monkeypatch.setenv("REGRASP_STORE", f"{prefix}/store")
    for command in (
        ["ingest", shared],
        ["label", "add", "outcome=success", "-e", "1"],
        ["archive", "--to", f"{prefix}/cold", "--older-than", "0"],
        ["verify", "--full", "--archive"],
        ["archive", "--restore"],
        ["purge", "-e", "0", "--reason", "test", "--yes"],
        ["rebuild"],
        ["gc", "--grace", "0"],
        ["verify", "--full"],
    ):
        assert run(*command).status == 0, command

    assert column("outcome") == ["success", None, None] and episode_id(load_episode(1)) == column("id")[0]
    assert [name for name, _ in S3Address.parse(f"{prefix}/cold").listing() if "raw/" in name] == []


def test_opening_a_source_and_reading_a_part_does_not_fetch_it_whole(moto, prefix):
    content = os.urandom(8 << 20)
    moto.client().put_object(Bucket=BUCKET, Key=f"{prefix.rpartition('/')[2]}/large.mp4", Body=content)
    moto.requests.clear()

    with open_folder(prefix).files()["large.mp4"].open() as stream:
        stream.seek(-100, io.SEEK_END)
        assert stream.read(10) == content[-100:-90]

    assert [part for _, path, part in moto.requests if "large" in path] == [f"bytes={(8 << 20) - 100}-{(8 << 20) - 1}"]


def test_an_object_that_changes_while_it_is_read_is_an_error(s3, prefix):
    address = S3Address.parse(f"{prefix}/file")
    s3.client().put_object(Bucket=BUCKET, Key=address.path, Body=b"before")
    file = S3File.at(address)
    s3.client().put_object(Bucket=BUCKET, Key=address.path, Body=b"after!")

    with pytest.raises(S3Error, match="changed while"), file.open() as stream:
        stream.read()


def test_convert_writes_to_a_prefix_and_replaces_it_only_when_asked(s3, prefix, apart, shared):
    def ids_at(place):
        return [episode_id(episode) for episode in source_episodes(place)]

    convert(apart, prefix, to="lerobot-v2.1", workers=1)
    assert ids_at(prefix) == ids_at(apart)
    with pytest.raises(DestinationError, match="already exists"):
        convert(shared, prefix, to="lerobot-v3", workers=1)

    convert(shared, prefix, to="lerobot-v3", workers=1, overwrite=True)

    assert ids_at(prefix) == ids_at(shared)
    assert not [name for name, _ in S3Address.parse(prefix).listing() if "episode_0" in name or "partial" in name]
    with pytest.raises(DestinationError, match="is the source"):
        open_destination(f"{prefix}/inner").refuse_if_unsafe([prefix])


def test_a_prefix_with_anything_that_is_not_ours_is_left_alone(moto, prefix, apart, shared):
    def refusal(place):
        before = {name: entry["e_tag"] for name, entry in S3Address.parse(prefix).listing()}
        with pytest.raises(DestinationError) as raised:
            convert(shared, f"{prefix}/{place}", to="lerobot-v3", workers=1, overwrite=True)
        assert {name: entry["e_tag"] for name, entry in S3Address.parse(prefix).listing()} == before
        return str(raised.value)

    upload(moto, apart, f"{prefix}/theirs")
    for name in ("noted", "linked"):
        convert(apart, f"{prefix}/{name}", to="lerobot-v2.1", workers=1)
    for name in ("README.md", "checkpoint.pt"):
        S3Address.parse(f"{prefix}/noted/{name}").put(b"mine", overwrite=True)
    ingest(f"{prefix}/linked", store=f"{prefix}/store", link=True)

    assert "Regrasp did not write" in refusal("theirs")
    assert "README.md, checkpoint.pt" in refusal("noted")
    assert "links to the files" in refusal("linked")
    assert "inside the store" in refusal("store/raw/new")


@pytest.mark.parametrize("replaces", [False, True])
def test_a_failed_upload_publishes_nothing_and_keeps_what_was_there(moto, prefix, apart, shared, replaces):
    if replaces:
        convert(apart, prefix, to="lerobot-v2.1", workers=1)
    before = {name: entry["e_tag"] for name, entry in S3Address.parse(prefix).listing()}
    moto.refuse.append(".mp4")

    with pytest.raises(DestinationError, match="Nothing was published"):
        convert(shared, prefix, to="lerobot-v3", workers=1, overwrite=True)

    assert {name: entry["e_tag"] for name, entry in S3Address.parse(prefix).listing()} == before


def test_what_cannot_be_reached_is_explained(moto, prefix, monkeypatch):
    for location, cause in (
        ("s3://", "not an S3 address"),
        ("s3://absent/x", "no such bucket"),
        (prefix, "no objects"),
    ):
        with pytest.raises(RegraspError, match=cause):
            open_folder(location)
    for name in ("AWS_ACCESS_KEY_ID", "REGRASP_SOURCE_AWS_ACCESS_KEY_ID"):
        monkeypatch.delenv(name)
    moto.requests.clear()

    with pytest.raises(S3Error, match="no credentials are set"):
        open_folder(prefix)
    assert moto.requests == []


@pytest.mark.parametrize("name", ["episode_000003.mp4", "episode_000003.parquet"])
def test_a_failed_request_is_never_taken_for_a_damaged_recording(moto, prefix, apart, name):
    upload(moto, apart, prefix)
    moto.refuse_reads.append(name)

    with suppress(S3Error):
        assert "access was denied" in ingest(prefix).skipped[0].reason
    ingest(prefix)

    assert moto.refuse_reads == []
    assert query("SELECT episode FROM arrivals").num_rows == Store.open().snapshot().table("episodes").num_rows == 4


def test_sheets_are_read_from_and_written_to_a_bucket(s3, prefix, ids, run):
    sheet = f"{prefix}/list.csv"
    query = "SELECT source_index AS episode, 'dock ' || source_index AS site FROM episodes"
    assert run("sql", query, "--output", sheet).status == 0
    assert "already exists" in run("ls", "--output", sheet).err

    assert run("label", "import", sheet).status == 0

    assert column("site") == [f"dock {number}" for number in range(4)]
    assert "No such object" in run("label", "import", f"{prefix}/absent.csv").err
    assert "cannot be written" in run("ls", "--output", "hf://datasets/a/b/list.csv").err


def test_a_store_in_a_bucket_is_checked_and_converted_with_its_own_credentials(moto, prefix, apart, run, monkeypatch):
    ingest(apart, store=prefix)
    moto.requests.clear()
    assert list(open_folder(prefix).files()) == ["regrasp-store.json"] and len(moto.requests) == 1
    monkeypatch.delenv("REGRASP_SOURCE_AWS_SECRET_ACCESS_KEY")  # So that the sources' account fails.

    checked = run("check", "--store", prefix, "--workers", 1, "--json", "--report", f"{prefix}-report.html")
    converted = run("convert", prefix, f"{prefix}-copy", "--to", "lerobot-v3", "--workers", 1)

    assert len(checked.json["episodes"]) == 4 and "Wrote 4 episodes" in converted.out
    assert S3File.at(S3Address.parse(f"{prefix}-report.html")).open().read(15).lower() == b"<!doctype html>"


def test_a_copy_between_buckets_holds_no_name_and_not_the_sources_bucket(moto, prefix, tmp_path):
    upload(moto, planted(tmp_path / "zqhome"), f"{prefix}/zqdisk/cups")

    convert(f"{prefix}/zqdisk/cups", f"{prefix}/copy", to="lerobot-v3", workers=1)

    files = {name: file.open().read() for name, file in open_folder(f"{prefix}/copy").files().items()}
    assert_private(as_folder(files, tmp_path / "fetched"), "Credit: Example Lab")
