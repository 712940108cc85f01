"""The little of H.264's syntax that is needed to put new frames among copied ones."""

from collections.abc import Iterable

from regrasp.video.encode import X264_REPEATABLE

_LENGTH_BYTES = 4
_IDR, _SEI = 5, 6
_PROFILES = {66: "baseline", 77: "main", 100: "high"}
_OWN_ID = 7  # Of our parameter sets, so that a decoder keeps the recording's beside them.


def nal_units(payload: bytes) -> list[bytes] | None:
    """The units of a packet as an MP4 holds it, also in HEVC; `None` if it is framed otherwise."""
    units, position = [], 0
    while position + _LENGTH_BYTES < len(payload):
        start = position + _LENGTH_BYTES
        position = start + int.from_bytes(payload[position:start])
        units.append(payload[start:position])
    return list(filter(None, units)) if position == len(payload) else None


def is_idr(payload: bytes) -> bool:
    """Whether no later frame refers to one before it, which not every key frame promises."""
    return any(unit[0] & 0x1F == _IDR for unit in nal_units(payload) or ())


def options_beside(extradata: bytes) -> dict[str, str] | None:
    """x264's options for frames that can join a stream with this `avcC`; `None` if it is an unusual one."""
    if not _parameter_sets(extradata) or extradata[1] not in _PROFILES:
        return None
    return {"profile": _PROFILES[extradata[1]], "x264-params": f"{X264_REPEATABLE}:annexb=0:sps-id={_OWN_ID}"}


def packet_beside(payload: bytes, extradata: bytes) -> bytes:
    """A packet of ours, ready to join that stream.

    A key frame repeats the stream's parameter sets, as FFmpeg's filters remember only those of the last that had any.
    """
    own = [unit for unit in nal_units(payload) or () if unit[0] & 0x1F != _SEI]
    return _framed([*_parameter_sets(extradata) * is_idr(payload), *own])


def _parameter_sets(extradata: bytes) -> list[bytes]:
    """The sequence's and the pictures', if there is one of each and both have the ID 0."""
    end = 8 + int.from_bytes(extradata[6:8])
    sequence, picture = extradata[8:end], extradata[end + 3 :][: int.from_bytes(extradata[end + 1 : end + 3])]
    if len(sequence) < 5 or len(picture) < 2:
        return []
    counts = extradata[4] & 3, extradata[5] & 0x1F, extradata[end]
    return [sequence, picture] if counts == (_LENGTH_BYTES - 1, 1, 1) and sequence[4] & picture[1] & 0x80 else []


def _framed(units: Iterable[bytes]) -> bytes:
    return b"".join(len(unit).to_bytes(_LENGTH_BYTES) + unit for unit in units)
