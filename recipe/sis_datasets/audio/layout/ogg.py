"""Ogg. Its length is the position on the last page, so that page must be there, and so must all before it."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator

from ...errors import BadValue
from .data import Data, Part

_HEAD = struct.Struct("<4sxBqIIIB")  # mark, flags, position, serial number, page number, checksum, segments
_FIRST, _LAST = 2, 4
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def _pages(data: Data, at: int) -> Iterator[tuple[int, bytes]]:
    while (at := at if data.read(at, 4) == b"OggS" else data.find(b"OggS\0\2", at)) < data.size:
        head = data.read(at, _HEAD.size + 255)
        segments = head[26] if len(head) >= _HEAD.size else 0
        size = _HEAD.size + segments + sum(head[_HEAD.size : _HEAD.size + segments])
        if at + size > data.size:
            raise BadValue("the audio is cut off inside an Ogg page")
        yield at, data.read(at, size)
        at += size


def _checksum(page: bytes) -> bytes:
    # Ogg's CRC is zlib's with all bits mirrored, and without the inversions.
    mirrored = zlib.crc32((page[:22] + bytes(4) + page[26:]).translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return mirrored.to_bytes(4, "big").translate(_REVERSED_BITS)


def parts(data: Data, start: int) -> list[Part]:
    """A part for each link of a chain."""
    found = []
    going: dict[int, tuple[int, int]] = {}  # by serial number: the next page's number, and the position so far
    for at, page in _pages(data, start):
        _, flags, position, serial, number, _, _ = _HEAD.unpack_from(page)
        if flags & _FIRST and serial not in going:
            start = start if going else at
            going[serial] = number, 0
        if serial not in going and len(page) <= _HEAD.size + 1:  # some encoders end a stream twice
            continue
        expected, reached = going.get(serial, (None, 0))
        if number != expected or page[22:26] != _checksum(page):
            raise BadValue(f"the audio is damaged: the Ogg page at byte {at} is wrong, or one before it is missing")
        if position < reached and (position != -1 or flags & _LAST and len(page) > _HEAD.size + 1):
            raise BadValue(f"the audio states a wrong length: the Ogg page at byte {at} goes back in time")
        going[serial] = number + 1, max(position, reached)
        if flags & _LAST:
            del going[serial]
            found += [] if going else [Part([range(start, at + len(page))])]
    if going or not found:
        raise BadValue("the audio is cut off or damaged: its Ogg stream has no last page")
    return found


def fix_serial(stream: memoryview) -> None:
    """Replace an encoder's random serial number, which changes each page's checksum too."""
    at = 0
    while at < len(stream):
        body = at + _HEAD.size + stream[at + 26]
        end = body + sum(stream[at + _HEAD.size : body])
        struct.pack_into("<I", stream, at + 14, 1)
        stream[at + 22 : at + 26] = _checksum(bytes(stream[at:end]))
        at = end
