"""A shard written anew without some episodes."""

import struct
from collections.abc import Set
from pathlib import Path

from regrasp.formats.rlds.records import list_records, masked_crc
from regrasp.model.files import File

_BEFORE, _AFTER = 12, 4  # A record's length with its checksum, and the checksum of its content.
_EMPTY = struct.pack("<QII", 0, masked_crc(bytes(8)), masked_crc(b""))


def write_without(file: File, going: Set[int], staying: Set[int], target: Path) -> bool:
    """Each leaves an empty record, since an episode's number is its position. Between them the sets name all."""
    records, numbers = list(list_records(file)), sorted(going | staying, reverse=True)
    places = [place for place in records if place is not None]
    if len(places) < len(records) or sum(length > 0 for _, length in places) != len(numbers):
        return False
    with file.open() as stream, target.open("wb") as copy:
        for offset, length in places:
            stream.seek(offset - _BEFORE)
            copy.write(_EMPTY if length and numbers.pop() in going else stream.read(_BEFORE + length + _AFTER))
    return True
