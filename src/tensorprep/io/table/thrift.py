"""Thrift's compact protocol, in which Parquet's footers and page headers are written. It needs no schema."""

from __future__ import annotations

import io
from typing import Any, TypeAlias

Struct: TypeAlias = dict[int, list[Any]]
"""The type and the value of each field, by its number. A list is the type of its items, and the items."""

TRUE, FALSE, BYTE, INT16, INT32, INT64, DOUBLE, BINARY, LIST, STRUCT = *range(1, 10), 12
_FIXED_BYTES = {TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}
_LONG_LIST = 15
MALFORMED = (IndexError, KeyError, RecursionError, OverflowError)
"""What reading damaged bytes may raise."""


def read_struct(stream: io.BytesIO) -> Struct:
    fields: Struct = {}
    number = 0
    while header := stream.read(1)[0]:
        step, type = divmod(header, 16)
        number = number + step if step else _read_value(stream, INT16)
        fields[number] = [type, None if type in (TRUE, FALSE) else _read_value(stream, type)]
    return fields


def read_values(stream: io.BytesIO) -> dict[int, Any]:
    """As `read_struct`, without the types."""
    return _without_types(read_struct(stream))


def _without_types(fields: Struct) -> dict[int, Any]:
    return {
        number: _without_types(value) if type == STRUCT else type == TRUE if value is None else value
        for number, (type, value) in fields.items()
    }


def _read_value(stream: io.BytesIO, type: int) -> Any:
    if type in (INT16, INT32, INT64):
        zigzag = _read_varint(stream)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if type == STRUCT:
        return read_struct(stream)
    if type == LIST:
        count, item_type = divmod(stream.read(1)[0], 16)
        count = _read_varint(stream) if count == _LONG_LIST else count
        return item_type, [_read_value(stream, item_type) for _ in range(count)]
    size = _read_varint(stream) if type == BINARY else _FIXED_BYTES[type]
    if len(data := stream.read(size)) < size:
        raise IndexError("a value is cut short")
    return data


def _read_varint(stream: io.BytesIO) -> int:
    number = 0
    for shift in range(0, 64, 7):
        byte = stream.read(1)[0]
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number
    raise OverflowError("a number is too long")


def encode_struct(fields: Struct) -> bytes:
    encoded, previous = bytearray(), 0
    for number, (type, value) in fields.items():
        step, previous = number - previous, number
        encoded += bytes([step << 4 | type]) if 0 < step < 16 else bytes([type]) + _encode_value(INT16, number)
        encoded += b"" if type in (TRUE, FALSE) else _encode_value(type, value)
    return bytes(encoded + b"\0")


def _encode_value(type: int, value: Any) -> bytes:
    """A struct may be given encoded already."""
    if type in (INT16, INT32, INT64):
        return encode_varint(value << 1 ^ value >> 63)
    if type == LIST:
        item_type, items = value
        header = bytes([min(len(items), _LONG_LIST) << 4 | item_type])
        count = encode_varint(len(items)) if len(items) >= _LONG_LIST else b""
        return b"".join([header, count, *(_encode_value(item_type, item) for item in items)])
    if type == BINARY:
        return encode_varint(len(value)) + value
    return value if isinstance(value, bytes) else encode_struct(value)


def encode_varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)
