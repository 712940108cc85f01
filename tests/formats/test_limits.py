"""Inputs that are extreme or mangled give the right result or a clear refusal."""

import io
import json
import random
from contextlib import suppress

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from recorders import ROS1, ROS2, robot_messages, state, tf_example, tf_record, write_bag, write_mcap

import regrasp
from regrasp.engine.caches import clear_caches
from regrasp.files.local import LocalFile
from regrasp.formats.bags.containers import Scan, read_message
from regrasp.formats.documents import MAX_NESTING, read_lines, read_object
from regrasp.formats.parquet_recovery import recover
from regrasp.formats.rlds.records import list_records, read_example
from regrasp.formats.sheets import reader as sheets
from regrasp.formats.thrift import encode_struct, read_struct


def mangled(content, count, keep=0):
    """Copies with bytes changed, lengths made extreme, or a piece cut out or repeated. The first `keep` bytes stay."""
    rng = random.Random(0)
    for _ in range(count):
        copy = bytearray(content)
        for _ in range(rng.randint(1, 3)):
            at, size = rng.randrange(keep, max(len(copy), keep + 1)), rng.choice([1, 1, 2, 4, 8, 12])
            piece = copy[at : at + size]
            copy[at : at + size] = rng.choice([rng.randbytes(size), b"\xff" * size, bytes(size), b"", piece * 2])
        yield bytes(copy)


def written(path, content):
    path.write_bytes(content)
    return LocalFile.at(path)


@pytest.mark.parametrize("depth", [MAX_NESTING + 1, 600, 100_000])
def test_json_that_is_nested_too_deeply_is_refused(depth, tmp_path):
    file = written(tmp_path / "deep.json", b'{"episode": 0, "x": ' + b"[" * depth + b"]" * depth + b"}")

    with pytest.raises(regrasp.RegraspError, match=r"deep\.json.*limit of 200 levels"):
        read_object(file)
    with pytest.raises(regrasp.RegraspError, match=r"deep\.json: line 1"):
        list(read_lines(file))
    with pytest.raises(regrasp.RegraspError, match="too deep"):
        sheets.read_sheet(file.location, ["episode"])


def test_wide_json_is_not_taken_for_deep(tmp_path):
    document = {"rows": [[n] for n in range(1000)], "text": "[" * 1000}

    assert read_object(written(tmp_path / "wide.json", json.dumps(document).encode())) == document


def test_formatting_far_to_the_right_is_not_read_and_a_value_there_is_refused(tmp_path, monkeypatch):
    book, read, value_of = openpyxl.Workbook(), [], sheets._xlsx_value
    book.active.append(["episode", "site"])
    book.active.append([0, "lab"])
    for row in range(1, 20):
        book.active.cell(row, 16384).number_format = "0.0"
    book.save(tmp_path / "formatted.xlsx")
    book.active.cell(2, 16384).value = 0
    book.save(tmp_path / "filled.xlsx")
    monkeypatch.setattr(sheets, "_xlsx_value", lambda cell: read.append(cell) or value_of(cell))

    assert sheets.read_sheet(tmp_path / "formatted.xlsx", ["episode"]).columns == {"episode": [0], "site": ["lab"]}
    assert len(read) == 4
    with pytest.raises(regrasp.RegraspError, match="500 columns"):
        sheets.read_sheet(tmp_path / "filled.xlsx", ["episode"])


def parquet():
    table, sink = pa.table({"a": range(40), "b": [n / 2 for n in range(40)]}), io.BytesIO()
    pq.write_table(table, sink, row_group_size=10, store_schema=False)
    content = sink.getvalue()
    footer_at = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    return table.schema, content[:footer_at], content[footer_at:-8]


def test_mangled_thrift_is_refused_or_survives_being_written_again():
    parsed = []
    for content in mangled(parquet()[2], 400):
        with suppress(ValueError):
            parsed.append(read_struct(io.BytesIO(content)))

    assert 0 < len(parsed) < 400
    assert all(read_struct(io.BytesIO(encode_struct(fields))) == fields for fields in parsed)


def test_mangled_parquet_pages_give_some_row_groups_or_none(tmp_path):
    schema, pages, _ = parquet()

    found = [recover(written(tmp_path / str(n), c), schema, [1, 1]) for n, c in enumerate(mangled(pages, 100, 4))]

    assert None in found and 0 < max(file.kept for file in found if file) <= len(pages) + 36


@pytest.mark.parametrize("container", ["mcap", "mcap NONE", "mcap ZSTD", "mcap LZ4", "ros1", "ros1 BZ2", "ros1 LZ4"])
def test_a_mangled_bag_is_refused_or_gives_messages_that_can_be_found_again(container, tmp_path):
    kind, _, compression = container.partition(" ")
    messages = robot_messages(0, ROS1 if kind == "ros1" else ROS2, camera=None, steps=6)
    if kind == "ros1":
        path = write_bag(tmp_path / "a", messages, is_ros1=True, compression=compression)
    else:
        path = write_mcap(tmp_path / "a", messages, compression, chunk_size=400)
    counts = set()

    for number, content in enumerate(mangled(path.read_bytes(), 100, keep=8)):
        scan = Scan(written(tmp_path / str(number), content))
        try:
            found = list(scan.messages())
        except regrasp.RegraspError as error:
            assert scan.file.location in str(error)
            continue
        assert all(read_message(scan.file, None, place) == message for *_, message, place in found)
        counts.add(len(found))

    clear_caches()
    assert min(counts) < 12 and 12 in counts


def test_a_mangled_tfrecord_file_never_gives_wrong_values_or_loses_a_record_in_silence(tmp_path):
    whole = b"".join(tf_record(tf_example({"action": state(episode, 4)})) for episode in range(3))

    for content in mangled(whole, 200):
        file, read = written(tmp_path / "shard", content), []
        for place in list_records(file):
            read.append(None)
            with suppress(regrasp.RegraspError):
                read[-1] = place and read_example(file, *place)["action"].tolist()

        assert all(values in (None, state(n, 4).ravel().tolist()) for n, values in enumerate(read))
        assert None in read or content == whole
