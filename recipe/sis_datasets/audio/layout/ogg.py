"""Ogg. Its length is the position on the last page, so that page must be there, and so must all before it."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from ...errors import BadValue
from .data import Data, Part

_HEAD = struct.Struct("<4sxBqIIIB")  # mark, flags, position, serial number, page number, checksum, segments
_CONTINUED, _FIRST, _LAST = 1, 2, 4
_OPUS_FRAMES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4  # by a packet's configuration
_OPUS_TRIM = 5760  # the longest packet
# How libvorbis ends its setup header: two modes, for short and long blocks, and the framing bit.
_USUAL_MODES = 1 | 1 << 47 | 1 << 80 | 1 << 88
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


@dataclass
class _Stream:
    """One that has begun and not ended."""

    identity: bytes  # its first packet
    number: int  # of its next page
    position: int = 0
    setup: bytes = b""  # the last page before the audio

    def least_frames(self, page: bytes) -> int:
        """How far this page must move the position, if it is the last and its final packets are trimmed."""
        lacing = page[_HEAD.size : _HEAD.size + page[26]]
        starts = accumulate(lacing, initial=_HEAD.size + len(lacing))
        befores = bytes([255 * (page[5] & _CONTINUED)]) + lacing
        heads = [page[at : at + 2] for at, size, before in zip(starts, lacing, befores) if size and before < 255]
        if self.identity.startswith(b"OpusHead"):
            return sum(map(_opus_frames, heads)) - _OPUS_TRIM
        if not self.identity.startswith(b"\1vorbis") or len(self.identity) < 29:
            return 0
        short, long = 1 << (self.identity[28] & 15), 1 << (self.identity[28] >> 4)
        tail = int.from_bytes(self.setup[-13:], "little")
        has_usual_modes = tail >> max(tail.bit_length() - _USUAL_MODES.bit_length(), 0) == _USUAL_MODES
        return sum(long if has_usual_modes and head[0] & 2 else short for head in heads) // 2 - 2 * long


def _opus_frames(head: bytes) -> int:
    """Those of a packet, at 48 kHz."""
    count = (1, 2, 2, head[-1] & 63)[head[0] & 3]
    return count * _OPUS_FRAMES[head[0] >> 3]


def parts(data: Data, start: int) -> list[Part]:
    """A part for each link of a chain."""
    found = []
    going: dict[int, _Stream] = {}  # by serial number
    for at, page in _pages(data, start):
        _, flags, position, serial, number, _, segments = _HEAD.unpack_from(page)
        body = _HEAD.size + segments
        if flags & _FIRST and serial not in going:
            start = start if going else at
            going[serial] = _Stream(page[body:], number)
        stream = going.get(serial)
        if not stream and len(page) == body:  # some encoders end a stream twice
            continue
        if not stream or number != stream.number or page[22:26] != _checksum(page):
            raise BadValue(f"the audio is damaged: the Ogg page at byte {at} is wrong, or one before it is missing")
        if flags & _LAST:
            if len(page) > body and position < stream.position + stream.least_frames(page):
                raise BadValue(f"the audio is longer than its Ogg page at byte {at} states. Encode it anew")
            del going[serial]
            found += [] if going else [Part([range(start, at + len(page))])]
        elif position == stream.position == 0:
            stream.setup = page
        stream.number, stream.position = number + 1, max(position, stream.position)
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
