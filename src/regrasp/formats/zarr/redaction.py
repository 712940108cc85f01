"""Chunks written anew, with the array's fill value in the rows of some episodes."""

import shutil
import zipfile
from collections.abc import Mapping, Set
from pathlib import Path

from regrasp.formats.zarr.arrays import ZarrArray, blanked_chunk
from regrasp.formats.zarr.reader import members_of, rows_of
from regrasp.model.files import File


def write_chunk_without(files: Mapping[str, File], path: str, going: Set[int], target: Path) -> bool:
    """`files` has the chunk at `path`, and the buffer's metadata. False if it is no chunk, or cannot be rewritten."""
    found = _chunks(files, going).get(files[path])
    content = found and blanked_chunk(*found)
    return content is not None and target.write_bytes(content) >= 0


def write_zip_without(file: File, going: Set[int], target: Path) -> bool:
    members = members_of(file)
    if not (chunks := _chunks(members, going)):
        return False
    with zipfile.ZipFile(target, "w") as copy:
        for name, member in members.items():
            with copy.open(zipfile.ZipInfo(name), "w", force_zip64=True) as sink:
                if member not in chunks:
                    with member.open() as source:
                        shutil.copyfileobj(source, sink)
                elif (content := blanked_chunk(*chunks[member])) is not None:
                    sink.write(content)
                else:
                    return False
    return True


def _chunks(files: Mapping[str, File], going: Set[int]) -> dict[File, tuple[ZarrArray, str, list[range]]]:
    """Each chunk with its array, its key, and the array's rows that belong to those episodes."""
    return {chunk: (array, key, rows) for array, rows in rows_of(files, going) for key, chunk in array.chunks.items()}
