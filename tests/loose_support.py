"""Folders of loose files that hold the three short episodes."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from array_support import ACTIONS, LENGTHS, STATES, save
from recorders import encoded, frames
from support import number_shown

from regrasp.video.decode import pictures
from regrasp.video.encode import encode_video


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.table({k: v.tolist() if np.ndim(v) > 1 else v for k, v in content.items()}), path)
    elif path.suffix == ".h5":
        save(path.parent, content, name=path.stem)
    elif path.suffix == ".csv":
        np.savetxt(path, content, delimiter=",", header="q0,q1,q2", comments="")
    elif path.suffix == ".mp4":
        encode_video(path, content, 5)
    elif path.suffix == ".png":
        path.write_bytes(encoded(content, "PNG"))
    elif path.suffix in (".json", ".jsonl"):
        rows = content if path.suffix == ".jsonl" else [content]
        path.write_text("\n".join(json.dumps(row, default=np.ndarray.tolist) for row in rows))
    else:
        path.write_text(content)


def columns(n):
    return {"state": STATES[n], "action": ACTIONS[n]}


def steps(n):
    return [{"state": s, "action": a} for s, a in zip(STATES[n], ACTIONS[n], strict=True)]


def video(path, n):
    return {path: frames(n, LENGTHS[n])}


def stills(pattern, n, episode=None):
    return {pattern.format(step): pixels for step, pixels in enumerate(frames(episode or n, LENGTHS[n]))}


def shown(camera):
    return [number_shown(picture.rgb()) for picture in pictures(camera)]


def grow(folder, tree):
    for n in range(3):
        for path, content in tree(n).items():
            write(folder / path, content)
    return folder
