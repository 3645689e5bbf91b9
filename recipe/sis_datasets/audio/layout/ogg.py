"""Ogg. Its length is the position on the last page, so that page must be there, and so must all before it."""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, takewhile

from ... import formats
from ...errors import BadValue
from .data import AudioStream, Data

_HEAD = struct.Struct("<4sxBqIIIB")  # mark, flags, position, serial number, page number, checksum, segments
_CONTINUED, _FIRST, _LAST = 1, 2, 4
_OPUS_FRAMES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4  # by a packet's configuration
_OPUS_TRIM = 5760  # the longest packet
# How libvorbis ends its setup header: two modes, for short and long blocks, and the framing bit.
_USUAL_MODES = 1 | 1 << 47 | 1 << 80 | 1 << 88
_FFMPEG_TAGS = re.compile(rb"(OpusTags|\x03vorbis)....(Lavf|ffmpeg)", re.DOTALL)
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
    is_by_ffmpeg: bool = False
    is_between_packets: bool = False
    reachable: tuple[int, int] | None = None  # the positions that the packets so far account for
    is_trimmed: bool = False  # its latest page is of Opus, and ends before its last packet does
    shift: int = 0  # what all positions must be moved by

    def least_frames(self, page: bytes) -> int:
        """How far this page must move the position, if it is the last and its final packets are trimmed."""
        least, _, longest = self._frames(page)
        return least - longest

    def follow(self, page: bytes, position: int) -> str | None:
        """What is wrong with a position, by the packets so far. The first may be anywhere, as in a piece."""
        least, most, margin = self._frames(page)
        if self.reachable is None:
            self.reachable = position - margin, position + margin
            # libsndfile refuses Opus that begins before 0, or has one page and begins after it.
            is_refused = position > most if page[5] & _LAST else position < most
            self.shift = most - position if is_refused and self.identity.startswith(b"OpusHead") else 0
            return None
        low, high = self.reachable = self.reachable[0] + least, self.reachable[1] + most
        self.is_trimmed = self.identity.startswith(b"OpusHead") and position < high - margin
        if not margin or low <= position <= high:
            return None
        return "have a gap" if position > high else "fall behind its samples"

    def _frames(self, page: bytes) -> tuple[int, int, int]:
        """The least and the most that the packets which begin on this page hold, and a margin of one or two."""
        lacing = page[_HEAD.size : _HEAD.size + page[26]]
        starts = accumulate(lacing, initial=_HEAD.size + len(lacing))
        befores = bytes([255 * (page[5] & _CONTINUED)]) + lacing
        heads = [page[at : at + 2] for at, size, before in zip(starts, lacing, befores) if size and before < 255]
        if self.identity.startswith(b"OpusHead"):
            frames = sum(map(opus_frames, heads))
            return frames, frames, _OPUS_TRIM
        if not self.identity.startswith(b"\1vorbis") or len(self.identity) < 29:
            return 0, 0, 0
        short, long = 1 << (self.identity[28] & 15), 1 << (self.identity[28] >> 4)
        tail = int.from_bytes(self.setup[-13:], "little")
        if tail >> max(tail.bit_length() - _USUAL_MODES.bit_length(), 0) != _USUAL_MODES:
            return len(heads) * short // 2, len(heads) * long // 2, 2 * long
        frames = sum(long if head[0] & 2 else short for head in heads) // 2
        return frames, frames, 2 * long


def opus_frames(head: bytes) -> int:
    """Those of a packet, at 48 kHz."""
    count = (1, 2, 2, head[-1] & 63)[head[0] & 3]
    return count * _OPUS_FRAMES[head[0] >> 3]


def parts(data: Data, start: int, *, for_segments: bool = False) -> list[AudioStream]:
    """
    A part for each link of a chain.

    :param for_segments: look for gaps in time, which a decode to the end would notice by itself
    """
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
        is_followed = position > 0 and (for_segments or stream.is_by_ffmpeg) and not formats.follows_0_2()
        if is_followed and (fault := stream.follow(page, position)):
            raise BadValue(
                f"the audio's timestamps {fault} before the Ogg page at byte {at}. Encode it anew with ffmpeg, with"
                " `-af aresample=async=1` for a player's times or `-af asetpts=N/SR/TB` for the samples as they are"
            )
        if flags & _LAST:
            if len(page) > body and position < stream.position + stream.least_frames(page):
                raise BadValue(f"the audio is longer than its Ogg page at byte {at} states. Encode it anew")
            del going[serial]
            found += [] if going else [_part(data, range(start, at + len(page)), stream.shift, False)]
        elif position == stream.position == 0:
            stream.setup = page
            stream.is_by_ffmpeg |= bool(_FFMPEG_TAGS.match(page, body))
        stream.is_between_packets, end = position > 0 and page[body - 1] < 255, at + len(page)
        stream.number, stream.position = number + 1, max(position, stream.position)
    # FFmpeg's segmenter marks no page as the last. A file that was cut seldom ends just where a page does.
    is_piece = going and all(stream.is_by_ffmpeg and stream.is_between_packets for stream in going.values())
    if is_piece and end == data.size and not formats.follows_0_2():
        stream = next(iter(going.values()))
        return [*found, _part(data, range(start, end), stream.shift, stream.is_trimmed)]
    if going or not found:
        raise BadValue("the audio is cut off or damaged: its Ogg stream has no last page")
    return found


def _part(data: Data, span: range, shift: int, needs_end: bool) -> AudioStream:
    """:param needs_end: mark the last page as such, since only that one may be trimmed"""
    if not shift and not needs_end:
        return AudioStream([span])
    moved = bytearray()
    for at, page in takewhile(lambda found: found[0] < span.stop, _pages(data, span.start)):
        position = _HEAD.unpack_from(page)[2]
        flags = page[5] | _LAST if needs_end and at + len(page) == span.stop else page[5]
        page = page[:5] + struct.pack("<Bq", flags, position + shift if position > 0 else position) + page[14:]
        moved += page[:22] + _checksum(page) + page[26:]
    return AudioStream([bytes(moved)], mended=True)


def fix_serial(stream: memoryview) -> None:
    """Replace an encoder's random serial number, which changes each page's checksum too."""
    at = 0
    while at < len(stream):
        body = at + _HEAD.size + stream[at + 26]
        end = body + sum(stream[at + _HEAD.size : body])
        struct.pack_into("<I", stream, at + 14, 1)
        stream[at + 22 : at + 26] = _checksum(bytes(stream[at:end]))
        at = end
