"""Large LeRobot datasets that are quick to generate."""

import io
import json
import shutil
import tempfile
from fractions import Fraction
from functools import wraps
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import real_dataset

from regrasp.files.local import LocalFile
from regrasp.formats.lerobot import layout
from regrasp.model.stream import VideoClip
from regrasp.sim.arm_dataset import ACTION, STATE, record
from regrasp.video.encode import encode_video
from regrasp.video.remux import Cut, join_cuts

SEED, RATE_HZ = 3, 15
TASKS = [f"Put the {thing} on the plate" for thing in ("block", "cup", "sponge", "lid", "spoon")]
CAMERAS = [f"observation.images.{name}" for name in ("front", "side", "left_wrist", "right_wrist")]
_CHUNK = 1000


def once(write):
    """A folder that was finished is kept."""

    @wraps(write)
    def kept(folder, *arguments):
        if not (folder / ".written").exists():
            shutil.rmtree(folder, ignore_errors=True)
            (folder / "meta").mkdir(parents=True)
            write(folder, *arguments)
            (folder / ".written").touch()
        return folder

    return kept


@once
def signals_only(folder, episodes, part):
    """v3.0, with episodes of 4 s from the simulated arm. Its sheet and objects lie beside it."""
    tables = [_table(part, number, 0, 4) for number in range(episodes)]
    (folder / "data/chunk-000").mkdir(parents=True)
    pq.write_table(pa.concat_tables(tables), folder / "data/chunk-000/file-000.parquet")
    pq.write_table(pa.table({"task_index": [0], "task": TASKS[:1]}), folder / "meta/tasks.parquet")
    _write_info(folder, "v3.0", tables[0], {})
    write_sheets(folder, episodes, part)


@once
def like_a_release(folder, episodes):
    """v2.1, with episodes of 2 s, five tasks, four cameras of 32 by 32 pixels, and files for each episode."""
    listed, random = [], np.random.default_rng(SEED)
    filmed = {camera: _key_frames(random) for camera in CAMERAS}
    for number in range(episodes):
        table, chunk = _table(-1, number, number % len(TASKS), 2), f"chunk-{number // _CHUNK:03d}"
        listed.append({"episode_index": number, "tasks": [TASKS[number % len(TASKS)]], "length": len(table)})
        pq.write_table(table, _new(folder / f"data/{chunk}/episode_{number:06d}.parquet"))
        for camera, (template, pictures) in filmed.items():
            chosen = [pictures[n] for n in np.sort(random.choice(len(pictures), len(table), replace=False))]
            _mux(_new(folder / f"videos/{chunk}/{camera}/episode_{number:06d}.mp4"), template, chosen)
    _write_lines(folder / "meta/episodes.jsonl", listed)
    _write_lines(folder / "meta/tasks.jsonl", [{"task_index": n, "task": task} for n, task in enumerate(TASKS)])
    _write_info(folder, "v2.1", table, {camera: {"dtype": "video", "shape": [32, 32, 3]} for camera in CAMERAS})
    write_sheets(folder, episodes, 0)


@once
def real_repeated(folder, size):
    """`g1_bottle_v21` over and over, up to `size` bytes. Each copy loses other frames at its ends, so none is equal."""
    real, random, listed = real_dataset("g1_bottle_v21"), np.random.default_rng(SEED), []
    episodes = [json.loads(line) for line in (real / "meta/episodes.jsonl").read_text().splitlines()]
    info = json.loads((real / "meta/info.json").read_text())
    while size > 0:
        turn, place = divmod(number := len(listed), len(episodes))
        own, start = episodes[place], 2 * (turn % 8)  # Every other frame is a key frame.
        old, new = (f"episode_{index:06d}" for index in (own["episode_index"], number))
        whole = pq.read_table(real / f"data/chunk-000/{old}.parquet")
        table = whole.slice(start, len(whole) - start - turn // 8)
        for path in real.glob(f"videos/*/*/{old}.mp4"):
            copy = _new(folder / f"videos/chunk-{number // _CHUNK:03d}/{path.parent.name}/{new}.mp4")
            join_cuts(copy, info["fps"], [Cut.of(VideoClip(LocalFile.at(path), start, len(table)), reencoded=False)])
            size -= copy.stat().st_size
        state = np.stack(table[STATE].to_numpy())
        changed = {STATE: list(state + random.normal(0, 1e-4, state.shape).astype("f4"))}
        changed |= {name: whole[name][: len(table)].to_pylist() for name in ("timestamp", "frame_index")}
        changed |= {"episode_index": [number] * len(table)}
        changed |= {"index": np.arange(len(table)) + sum(one["length"] for one in listed)}
        for name, values in changed.items():
            table = table.set_column(table.schema.get_field_index(name), name, pa.array(values, table[name].type))
        pq.write_table(table, _new(folder / f"data/chunk-{number // _CHUNK:03d}/{new}.parquet"))
        listed.append({**own, "episode_index": number, "length": len(table)})
    _write_lines(folder / "meta/episodes.jsonl", listed)
    shutil.copyfile(real / "meta/tasks.jsonl", folder / "meta/tasks.jsonl")
    totals = {"total_episodes": len(listed), "total_frames": sum(one["length"] for one in listed)}
    (folder / "meta/info.json").write_text(json.dumps(info | totals | {"splits": {"train": f"0:{len(listed)}"}}))


def write_sheets(folder, episodes, part):
    lines, random = ["episode,session,operator,lighting,objects,outcome,failure_mode"], np.random.default_rng(part)
    for number, (operator, light, thing, result) in enumerate(random.integers(0, [20, 3, 200, 10], (episodes, 4))):
        outcome = ("failure,missed_grasp", "failure,drop", "success,")[min(result, 2)]
        lighting = ("low", "normal", "bright")[light]
        lines.append(f"{number},s{part}-{number // 50},op{operator},{lighting},thing_{thing},{outcome}")
    folder.with_suffix(".csv").write_text("\n".join(lines), "utf-8")
    objects = "object,transparent\n" + "".join(f"thing_{n},{n % 5 == 0}\n" for n in range(200))
    folder.with_name("objects.csv").write_text(objects, "utf-8")


def ingest_arguments(folder):
    sheets = "--sheet", folder.with_suffix(".csv"), "--objects", folder.with_name("objects.csv")
    return ["ingest", folder, *sheets, "--set", "calibration=c1", "--license", "MIT"]


def _table(part, number, task, seconds):
    own = record([SEED, part + 1, number], seconds=seconds, rate_hz=RATE_HZ, cameras=())
    frames = len(own.times_s)
    columns = {name: pa.FixedSizeListArray.from_arrays(v.ravel(), v.shape[1]) for name, v in own.signals.items()}
    columns |= {"timestamp": own.times_s, "frame_index": np.arange(frames), "episode_index": np.full(frames, number)}
    return pa.table(columns | {"task_index": np.full(frames, task)})


def _write_info(folder, version, table, cameras):
    features = {name: {"dtype": "float32", "shape": [table[name].type.list_size]} for name in (STATE, ACTION)}
    info = {"codebase_version": version, "fps": RATE_HZ, "chunks_size": _CHUNK, "features": features | cameras}
    if cameras:
        info |= {"data_path": layout.DATA_V2, "video_path": layout.VIDEO_V2}
    (folder / "meta/info.json").write_text(json.dumps(info), "utf-8")


def _key_frames(random):
    """A block crosses a room. Each video is another choice of these, so none is a duplicate or needs encoding."""
    room = random.integers(40, 200, (8, 8, 3), np.uint8).repeat(4, axis=0).repeat(4, axis=1)
    frames = np.repeat(room[None], 120, axis=0)
    for number, frame in enumerate(frames):
        top, left = number // 5, round(12 + 12 * np.sin(number / 5))
        frame[top : top + 8, left : left + 8] = 250 - number
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "video.mp4")
        encode_video(path, list(frames), RATE_HZ, options={"g": "1"})
        container = av.open(io.BytesIO(path.read_bytes()))
    return container, [bytes(packet) for packet in container.demux() if packet.size]


def _mux(path, template, pictures):
    with av.open(str(path), "w") as container:
        stream = container.add_stream_from_template(template.streams.video[0], opaque=True)
        for number, content in enumerate(pictures):
            packet = av.Packet(content)
            packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, RATE_HZ), True
            packet.pts, packet.dts, packet.duration = number, number, 1
            container.mux(packet)


def _write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")


def _new(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
