"""Lance tables are laid out here as `lerobot-lance-convert` does it. `make test-interop` runs the real one."""

import json
import shutil

import lancedb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import all_rows, snapshot

import regrasp
from regrasp.files.s3 import S3Address
from regrasp.workflows.rebuild import rebuild_episodes


@pytest.fixture
def lance(shared, tmp_path):
    folder = tmp_path / "lance"
    shutil.copytree(shared / "meta", folder / "meta")
    info = json.loads((folder / "meta/info.json").read_text())
    (folder / "meta/info.json").write_text(json.dumps({**info, "storage_format": "lance"}))
    frames, tables = pq.read_table(shared / "data/chunk-000/file-000.parquet"), lancedb.connect(folder)
    tables.create_table("frames", frames.rename_columns([name.replace(".", "_") for name in frames.schema.names]))
    [video] = shared.glob("videos/**/*.mp4")
    row = {"video_key": video.parts[-3], "chunk_index": 0, "file_index": 0, "file_size": video.stat().st_size}
    schema = pa.schema([*pa.Table.from_pylist([row]).schema, lancedb.blob("video_bytes")])
    tables.create_table("videos", schema=schema).add([{**row, "video_bytes": video.read_bytes()}])
    return folder


def verdicts(source):
    found = regrasp.check(source, workers=1).to_json()
    return found["findings"], found["episodes"]


def test_a_lance_dataset_is_checked_and_copied_like_its_original(lance, shared, tmp_path):
    before = snapshot(lance)
    copied = regrasp.convert(lance, tmp_path / "copy", to="lerobot-v3", workers=1)

    assert verdicts(lance) == verdicts(shared)
    assert all_rows(tmp_path / "copy").equals(all_rows(shared))
    assert "storage_format" not in json.loads((tmp_path / "copy/meta/info.json").read_text())
    assert not [note for note in copied.notes if ".lance" in note]
    assert snapshot(lance) == before


def test_a_store_keeps_it_whole_without_the_lance_tables(lance, shared):
    result = regrasp.ingest(lance, workers=1)
    shutil.rmtree(lance)

    assert not result.not_kept and not regrasp.verify_store(full=True).damage
    assert rebuild_episodes(workers=1).unchanged == 4
    assert regrasp.ingest(shared, workers=1).known == result.added and len(result.added) == 4


def test_its_files_cannot_be_linked(lance):
    result = regrasp.ingest(lance, link=True, workers=1)

    assert not result.added and all("Leave out --link" in skipped.reason for skipped in result.skipped)


def test_it_is_read_through_links_as_in_the_hubs_cache_and_in_place_on_s3(lance, shared, moto, prefix, tmp_path):
    for path, content in snapshot(lance).items():
        (S3Address.parse(prefix) / path.as_posix()).put(content, overwrite=False)
        (tmp_path / "links" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "links" / path).symlink_to(lance / path)

    assert verdicts(prefix) == verdicts(tmp_path / "links") == verdicts(shared)


def test_a_damaged_table_is_named(lance):
    shutil.rmtree(lance / "frames.lance/data")

    with pytest.raises(regrasp.RegraspError, match=r"frames\.lance: is not readable as Lance .* download it again"):
        regrasp.check(lance, workers=1)
