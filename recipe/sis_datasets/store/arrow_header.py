"""The header of an Arrow IPC message, which is a flatbuffer. pyarrow parses it only along with the body."""

from __future__ import annotations

import struct
from typing import NamedTuple

_SCHEMA, _DICTIONARY, _BATCH = 1, 2, 3


class MessageHeader(NamedTuple):
    body_size: int
    # The rest is of a batch alone.
    rows: int = 0
    nodes: bytes = b""  # for each array, depth first: its length and its nulls
    buffers: bytes = b""  # for each buffer: its offset in the body and its size
    is_compressed: bool = False


def parse(data: bytes) -> MessageHeader:
    """Raises `ValueError` if this is no such header."""

    def field(table: int, number: int) -> int:
        """Where a table's field lies, or 0 if it is absent."""
        vtable = table - struct.unpack_from("<i", data, table)[0]
        is_listed = vtable >= 0 and 4 + 2 * number < struct.unpack_from("<H", data, vtable)[0]
        offset = struct.unpack_from("<H", data, vtable + 4 + 2 * number)[0] if is_listed else 0
        return offset and table + offset

    def number_at(at: int, code: str) -> int:
        return struct.unpack_from(code, data, at)[0] if at else 0

    def vector(at: int) -> bytes:
        start = at and at + number_at(at, "<I")
        return data[start + 4 : start + 4 + 16 * number_at(start, "<I")]

    try:
        message = struct.unpack_from("<I", data)[0]
        kind, header = number_at(field(message, 1), "<B"), MessageHeader(number_at(field(message, 3), "<q"))
        if kind == _BATCH:
            batch = (at := field(message, 2)) + number_at(at, "<I")
            parts = vector(field(batch, 1)), vector(field(batch, 2)), bool(field(batch, 3))
            header = MessageHeader(header.body_size, number_at(field(batch, 0), "<q"), *parts)
    except struct.error as error:
        raise ValueError(error) from None
    if kind not in (_SCHEMA, _DICTIONARY, _BATCH) or header.body_size < 0 or header.rows < 0:
        raise ValueError("not a schema or a batch")
    return header
