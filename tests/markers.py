"""A dataset with a marker in each private place, and a search of every byte of a copy for them."""

import base64
import json
import re
from dataclasses import replace

import av
import pyarrow.parquet as pq
from mcap.reader import make_reader
from support import data_files, edit_json, edit_table, video_files, with_column

from regrasp.sim.arm_dataset import FRONT, record, write_dataset

LEAK = re.compile(rb"(?i)zq(operator|boss|reviewer|annotator|author|approver|login|host|home|disk|video|image|sheet)")


def planted(home, as_images=False, note="Zqboss asked for it"):
    recordings = [
        replace(
            record(seed, seconds=1.5, size=(32, 32), cameras=["front"]),
            attributes={
                "operator": f"Zqoperator {'AB'[seed % 2]}",
                "Supervisor": "Zqboss",
                "review": {"reviewed_by": "Zqreviewer", "grade": "good grasp"},
                "raw_path": "/zqdisk/day 1/raw",
                "note": f"{note}; see {home}/notes.txt",
            },
        )
        for seed in range(4)
    ]
    folder = write_dataset(home / "cups", recordings, version="v2.1", as_images=as_images)

    def with_people(table):
        table = with_column(table, "annotator", ["Zqannotator"] * len(table))
        if not as_images:
            return table
        return with_column(table, FRONT, [{**cell, "path": "/home/zqimage/0.png"} for cell in table[FRONT].to_pylist()])

    def with_author(info):
        info |= {"author": "Zqauthor", "recorded_on": {"hostname": "zqhost2"}, "tools": [{"owner": "Zqauthor"}]}
        info["features"]["action"]["calibration_file"] = "/home/zqlogin2/arm.json"

    for path in data_files(folder):
        edit_table(path, with_people)
    for path in video_files(folder):
        tag_video(path)
    edit_json(folder / "meta/info.json", with_author)
    (folder / "meta/shifts.jsonl").write_text('{"episode_index": 0, "operator": "Zqoperator A"}\n')
    (folder / "README.md").write_text(
        f"---\nlicense: mit\n---\nCredit: Example Lab\n\nOperator: Zqoperator A\n{home}\n"
    )
    return folder


def tag_video(path):
    untagged = path.rename(path.with_suffix(".old"))
    with av.open(str(untagged)) as source, av.open(str(path), "w") as tagged:
        stream = tagged.add_stream_from_template(source.streams.video[0])
        tagged.metadata["artist"] = stream.metadata["handler_name"] = "Zqvideo"
        for packet in (packet for packet in source.demux(video=0) if packet.size):
            packet.stream = stream
            tagged.mux(packet)
    untagged.unlink()
    assert b"Zqvideo" in path.read_bytes()


def contents(path):
    """A file's bytes, and what they hold once they are decompressed."""
    yield path.read_bytes()
    if path.suffix == ".parquet":
        table = pq.read_table(path)
        yield repr((table.to_pydict(), table.schema.metadata)).encode()
    elif path.suffix == ".mcap":
        with path.open("rb") as stream:
            reader = make_reader(stream)
            yield from (message.data for *_, message in reader.iter_messages())
            for metadata in reader.iter_metadata():
                streams = json.loads(metadata.metadata["episode"])["streams"]
                yield from (base64.b64decode(entry.get("arrow") or "") for entry in streams)
    elif path.suffix == ".rrd":
        import rerun

        yield from (
            repr(chunk.to_record_batch().to_pydict()).encode() for chunk in rerun.chunk.RrdReader(path).stream()
        )


def as_folder(files, folder):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def assert_private(folder, *public):
    found = {str(p.relative_to(folder)): b"\n".join(contents(p)) for p in folder.rglob("*") if p.is_file()}
    assert {name: leak[0] for name, content in found.items() if (leak := LEAK.search(name.encode() + content))} == {}
    assert not [name for name, content in found.items() if str(folder.parent).encode() in content]
    for text in public:
        assert any(text.encode() in content for content in found.values()), text
