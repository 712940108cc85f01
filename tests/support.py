"""Ways to build, damage and inspect datasets. The inspection uses PyArrow and PyAV directly, not Regrasp."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from regrasp.files.locations import open_folder
from regrasp.formats.registry import open_datasets
from regrasp.sim.arm_dataset import FRONT

BITS = 16

ADDED_SINCE_FIRST_RELEASE = ("meta/.regrasp-files.json", "meta/trackio_off.json")


def run_cli(*arguments, cwd=None, env=None, encoding="utf-8"):
    done = subprocess.run(
        [sys.executable, "-m", "regrasp", *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "PYTHONIOENCODING": encoding, "COLUMNS": "80", "LINES": "24", **(env or {})},
        capture_output=True,
        encoding=encoding,
        timeout=300,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def open_one(folder):
    [dataset] = open_datasets(open_folder(str(folder)))
    return dataset


def real_sample(real_data, name):
    """Those under `github` state no licence, so they are there only where somebody has cloned them."""
    if not (real_data / name).exists():
        pytest.skip(f"no {name} in {real_data}")
    return real_data / name


def checks(holder):
    return [finding.check for finding in holder.findings]


def only(holder, check):
    [finding] = [finding for finding in holder.findings if finding.check == check]
    return finding


def flagged(result):
    return {e.source_index: (e.verdict.value, checks(e)) for e in result.episodes if e.verdict != "pass"}


def numbered(recording, first):
    """Give it one camera, in which each frame shows its own number, counted from `first`, as stripes."""
    numbers = first + np.arange(len(recording.times_s))
    stripes = (numbers[:, None] >> np.arange(BITS) & 1).astype(np.uint8) * 200 + 30
    pictures = np.broadcast_to(stripes.repeat(4, axis=1)[:, None, :, None], (len(numbers), 32, 4 * BITS, 3))
    signals = {**recording.signals, "shown": numbers}
    return replace(recording, signals=signals, cameras={FRONT: np.ascontiguousarray(pictures)})


def number_shown(picture):
    return int((picture[16, 2::4, 1] > 128) @ (1 << np.arange(BITS)))


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def edit_json(path, change):
    document = read_json(path)
    change(document)
    path.write_text(json.dumps(document), encoding="utf-8")


def edit_info(folder, **values):
    edit_json(folder / "meta/info.json", lambda info: info.update(values))


def edit_table(path, change):
    pq.write_table(change(pq.read_table(path)), path)


def with_column(table, name, values):
    values = values if isinstance(values, pa.Array) else pa.array(values)
    if name in table.schema.names:
        return table.set_column(table.schema.get_field_index(name), name, values)
    return table.append_column(name, values)


def data_files(folder):
    return sorted(folder.glob("data/*/*.parquet"))


def video_files(folder, camera=FRONT):
    return sorted(path for path in folder.rglob("*.mp4") if camera in path.parts)


def all_rows(folder):
    return pa.concat_tables(map(pq.read_table, data_files(folder)))


def column(table, name):
    return np.array(table[name].to_pylist())


def episode_rows(folder):
    return pa.concat_tables(map(pq.read_table, sorted(folder.glob("meta/episodes/*/*.parquet")))).to_pylist()


def decode(path):
    with av.open(str(path)) as container:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


def packets(path):
    with av.open(str(path)) as container:
        return [bytes(packet) for packet in container.demux(video=0) if packet.size]


def frames_as_lerobot_finds_them(folder, camera=FRONT):
    """A picture for each row: the frame within 0.0001 s of `from_timestamp + timestamp`."""
    info, table = read_json(folder / "meta/info.json"), all_rows(folder)
    listed = episode_rows(folder) if info["codebase_version"] == "v3.0" else None
    decoded, found = {}, []
    for episode, timestamp in zip(table["episode_index"].to_pylist(), table["timestamp"].to_pylist(), strict=True):
        row = listed[episode] if listed else {}
        path = info["video_path"].format(
            video_key=camera,
            episode_index=episode,
            episode_chunk=episode // info["chunks_size"],
            chunk_index=row.get(f"videos/{camera}/chunk_index"),
            file_index=row.get(f"videos/{camera}/file_index"),
        )
        if path not in decoded:
            times, pictures = zip(*decode(folder / path), strict=True)
            decoded[path] = np.array(times), pictures
        misses = np.abs(decoded[path][0] - row.get(f"videos/{camera}/from_timestamp", 0) - timestamp)
        assert misses.min() < 1e-4
        found.append(decoded[path][1][misses.argmin()])
    return found


def snapshot(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def cut_footer(path):
    content = path.read_bytes()
    path.write_bytes(content[: -8 - int.from_bytes(content[-8:-4], "little")])


LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "0" * 64 + "\nsize 12345\n"
