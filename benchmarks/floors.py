"""The least that a job could cost: `floors.py decode FOLDER`, and `floors.py copy FOLDER DEST`."""

import hashlib
import os
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

FLOOR = [sys.executable, __file__]


def decode(folder):
    """Two processes take videos from a queue and decode them on a thread each, doing nothing with the frames."""
    import av  # noqa: F401 (once, for the workers that are forked)

    with ProcessPoolExecutor(2) as pool:
        print(sum(pool.map(_frames_in, sorted(Path(folder).rglob("*.mp4")))))


def copy(folder, destination):
    """Four threads, as in ingest. Each reads a file once, hashes and writes it as it goes, and syncs it."""
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    Path(destination).mkdir()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(_copy_file, paths, (Path(destination, str(number)) for number in range(len(paths)))))


def _frames_in(path):
    import av

    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        return sum(1 for _ in container.decode(video=0))


def _copy_file(path, target):
    digest = hashlib.sha256()
    with path.open("rb") as source, target.open("wb") as sink:
        while chunk := source.read(1 << 20):
            digest.update(chunk)
            sink.write(chunk)
        sink.flush()
        os.fsync(sink.fileno())


if __name__ == "__main__":
    {"decode": decode, "copy": copy}[sys.argv[1]](*sys.argv[2:])
