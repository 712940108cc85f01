"""Thrift's compact protocol, as far as Parquet's page headers and footers use it.

A struct is a dict from field number to `(type, value)`; a list's value is `(item type, items)`.
"""

import io
from typing import Any, BinaryIO

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, _, STRUCT = range(1, 13)
Struct = dict[int, tuple[int, Any]]

_MAX_DEPTH = 16
_MAX_LENGTH = 16 << 20


def read_struct(stream: BinaryIO, depth: int = 0) -> Struct:
    """Raises `ValueError` on anything that is cut off or is no Thrift."""
    fields: Struct = {}
    number = 0
    while header := _take(stream, 1)[0]:
        number = number + (header >> 4) if header >> 4 else _read_integer(stream)
        kind = header & 0x0F
        fields[number] = kind, None if kind in (TRUE, FALSE) else _read_value(stream, kind, depth)
    return fields


def encode_struct(fields: Struct) -> bytes:
    out = io.BytesIO()
    for number, (kind, value) in sorted(fields.items()):
        out.write(bytes([kind]) + _encode_value(I16, number))
        if kind not in (TRUE, FALSE):
            out.write(_encode_value(kind, value))
    return out.getvalue() + b"\0"


def _read_value(stream: BinaryIO, kind: int, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        raise ValueError("nested too deeply")
    if kind in (I16, I32, I64):
        return _read_integer(stream)
    if kind in (TRUE, FALSE, BYTE, DOUBLE):
        return _take(stream, 8 if kind == DOUBLE else 1)
    if kind == BINARY:
        return _take(stream, _read_varint(stream))
    if kind in (LIST, SET):
        header = _take(stream, 1)[0]
        length = _read_varint(stream) if header >> 4 == 15 else header >> 4
        return header & 0x0F, [_read_value(stream, header & 0x0F, depth + 1) for _ in range(length)]
    if kind == STRUCT:
        return read_struct(stream, depth + 1)
    raise ValueError(f"unknown type {kind}")


def _encode_value(kind: int, value: Any) -> bytes:
    if kind in (I16, I32, I64):
        return _encode_varint(value << 1 ^ value >> 63)
    if kind == BINARY:
        return _encode_varint(len(value)) + bytes(value)
    if kind in (LIST, SET):
        item_kind, items = value
        encoded = b"".join(_encode_value(item_kind, item) for item in items)
        return bytes([0xF0 | item_kind]) + _encode_varint(len(items)) + encoded
    return encode_struct(value) if kind == STRUCT else bytes(value)


def _take(stream: BinaryIO, length: int) -> bytes:
    data = stream.read(length) if length <= _MAX_LENGTH else b""
    if len(data) < length:
        raise ValueError("cut off")
    return data


def _read_integer(stream: BinaryIO) -> int:
    zigzag = _read_varint(stream)
    return zigzag >> 1 ^ -(zigzag & 1)


def _read_varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = _take(stream, 1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("integer too long")


def _encode_varint(value: int) -> bytes:
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])
