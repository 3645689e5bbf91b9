"""MP3 and its older layers. Only counting the frames tells the length: a length frame is optional, and may be wrong."""

from __future__ import annotations

import re
from array import array
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from ...errors import BadValue
from .data import AudioStream, Data, Piece, Zeros

_WINDOW = 1 << 18
_LARGEST_FRAME = 2881
_SLACK = 3  # frames. Encoders differ on whether the length frame and the padding count
# The decoder rounds alike only if it starts a multiple of 16 frames into the stream.
_STEP = 16
_WARM_UP = 4  # frames that fill the decoder's filters
_RESERVOIR = 511  # a frame's data may begin so many bytes before it, not counting the frames' headers
_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_KBITS = {  # by whether it is MPEG-1, and the layer
    (True, 1): (32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    (False, 3): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
_LENGTH_FRAME = re.compile(rb"\xff.{5}(?:\0{7}|\0{15}|\0{30})(?:Xing|Info)", re.DOTALL)
_TAGS = (b"TAG", b"APETAGEX", b"LYRICSBEGIN", b"ID3")


class _FrameKind(NamedTuple):
    """What all frames of a stream share."""

    samples: int  # of one frame
    sizes: dict[bytes, int]  # of a frame, by its first three bytes


@cache
def _kind(version: int, layer: int, rate_index: int) -> _FrameKind:
    samples = 384 if layer == 1 else 576 if layer == 3 and version != 3 else 1152
    slot, sizes = 4 if layer == 1 else 1, {}
    for index, kbits in enumerate(_KBITS[version == 3, layer], 1):
        slots = samples * kbits * 125 // _RATES[version][rate_index] // slot
        for flags in range(8):  # no checksum, padding, private
            second = 0xE0 | version << 3 | (4 - layer) << 1 | flags >> 2
            sizes[bytes([0xFF, second, index << 4 | rate_index << 2 | flags & 3])] = (slots + (flags >> 1 & 1)) * slot
    return _FrameKind(samples, sizes)


def _kind_of(head: bytes) -> _FrameKind | None:
    if len(head) < 4 or head[0] != 0xFF or head[1] < 0xE0:
        return None
    version, layer, rate_index = head[1] >> 3 & 3, 4 - (head[1] >> 1 & 3), head[2] >> 2 & 3
    if version == 1 or layer == 4 or rate_index == 3:
        return None
    kind = _kind(version, layer, rate_index)
    return kind if head[:3] in kind.sizes else None


def after_tags(data: Data, at: int) -> int:
    while len(head := data.read(at, 10)) == 10 and head.startswith(b"ID3"):
        size = head[6] << 21 | head[7] << 14 | head[8] << 7 | head[9]
        at += size + (20 if head[5] & 0x10 else 10)
    return at


def parts(data: Data, start: int) -> list[AudioStream]:
    """None at all if this is no MPEG audio with a stated bit rate."""
    if start and not _kind_of(data.read(start, 4)):  # some taggers pad beyond the tag's end
        start = _next_stream(data, start, min(start + _WINDOW, data.size))
    found = []
    while kind := _kind_of(data.read(start, 4)):
        part, end = _stream(data, start, kind)
        found += [part] if part else []
        start = _next_stream(data, after_tags(data, end), data.size)
        begins_anew = data.read(end, 16).startswith(_TAGS) or _LENGTH_FRAME.match(data.read(start, 40))
        if end < start < data.size and not begins_anew:
            raise BadValue(f"the audio is damaged: its bytes {end} to {start} are no MP3 frames")
    return found


def _next_stream(data: Data, start: int, stop: int) -> int:
    """Where four frames follow one another, which is no accident."""
    for base in range(start, stop, _WINDOW):
        window = data.read(base, _WINDOW + 4 * _LARGEST_FRAME)
        for sync in re.finditer(rb"\xff(?=[\xe2-\xff])", window[: _WINDOW + 1]):
            at = sync.start()
            kind = _kind_of(window[at : at + 4])
            for _ in range(4):
                size = kind and kind.sizes.get(window[at : at + 3])
                if not size:
                    break
                at += size
                if base + at == data.size:
                    return base + sync.start()
            else:
                return base + sync.start()
    return data.size


def _walk(data: Data, at: int, kind: _FrameKind) -> tuple[int, int, array[int]]:
    """The count of whole frames up to another stream or junk, their end, and the offset of each `_STEP`-th."""
    count, marks, size_of = 0, array("q"), kind.sizes.get
    while True:
        window, here = data.read(at, _WINDOW), 0
        length, starts = len(window), []
        while (size := size_of(window[here : here + 3])) and here + size <= length:
            starts.append(here)
            here += size
        names = [name.start() for word in (b"Xing", b"Info") if word in window for name in re.finditer(word, window)]
        named = {name - gap for name in names for gap in (13, 21, 36)}
        joints = [start for start in named if _LENGTH_FRAME.match(window, max(start, 0)) and start in starts]
        if joints:
            here = min(joints)
            del starts[starts.index(here) :]
        marks.extend(at + start for start in starts[-count % _STEP :: _STEP])
        count, at = count + len(starts), at + here
        if joints or not size or length < _WINDOW:
            return count, at, marks


def _stream(data: Data, start: int, kind: _FrameKind) -> tuple[AudioStream | None, int]:
    head = data.read(start, 48)
    named = _LENGTH_FRAME.match(head)
    first = start + kind.sizes[head[:3]] if named else start
    count, end, marks = _walk(data, first, kind)
    has_count = named and int.from_bytes(head[named.end() : named.end() + 4], "big") & 1
    if named and has_count:
        stated = int.from_bytes(head[named.end() + 4 : named.end() + 8], "big")
        if stated > count + min(_SLACK, stated // 3):
            raise BadValue(f"the audio is cut off: its header states {stated} MP3 frames, and {count} follow")
        lead = _with_field(data.read(start, first - start), named.end() + 4, max(stated, count))
        part = AudioStream(
            [_with_size(lead, end - start), range(first, end)], mended=stated < count, counted=stated <= count
        )
        part.entry = _SeekPoints(data, kind, marks, end, lead).at
    else:
        # libsndfile stops at a length that it guesses from the file's size and the first frame's.
        part = AudioStream([range(first, end), Zeros(count * _LARGEST_FRAME)], mended=True, frames=count * kind.samples)
        part.entry = _SeekPoints(data, kind, marks, end, b"").at
    return (part, end) if count else (None, max(end, start + 1))


def _with_field(frame: bytes, at: int, value: int) -> bytes:
    return frame[:at] + (value & 0xFFFFFFFF).to_bytes(4, "big") + frame[at + 4 :]


def _with_size(lead: bytes, size: int) -> bytes:
    """The decoder prints a warning if a length frame states another count of bytes than it is shown."""
    named = _LENGTH_FRAME.match(lead)
    has_size = named and int.from_bytes(lead[named.end() : named.end() + 4], "big") & 2
    return _with_field(lead, named.end() + 8, size) if named and has_size else lead


@dataclass
class _SeekPoints:
    """Lets a decoder begin at every `_STEP`-th frame."""

    data: Data
    kind: _FrameKind
    marks: array[int]
    end: int
    lead: bytes  # the length frame

    def at(self, frame: int) -> tuple[list[Piece], int]:
        step = min(max(frame // self.kind.samples - _WARM_UP, 0) // _STEP, len(self.marks) - 1)
        start = self.marks[step]
        head = self.data.read(start, 4)
        frames: list[Piece] = [range(start, self.end)]
        if step and head[1] & 6 == 2:  # layer III
            frames = [self._carrier(step, head), range(start + self.kind.sizes[head[:3]], self.end)]
        if self.lead:
            frames.insert(0, _with_size(self.lead, len(self.lead) + sum(map(len, frames))))
        else:
            frames.append(Zeros(len(self.marks) * _STEP * _LARGEST_FRAME))
        return frames, step * _STEP * self.kind.samples

    def _carrier(self, step: int, head: bytes) -> bytes:
        """
        A frame's data may begin in the frames before it, and without them it decodes as an error. So the first frame
        is replaced by a large silent one that ends with their data.
        """
        carried, stop = b"", self.marks[step] + self.kind.sizes[head[:3]]
        while step and len(carried) < _RESERVOIR:
            step -= 1
            carried = _main_data(self.data.read(self.marks[step], stop - self.marks[step]), self.kind)
        silent = bytes([head[0], head[1] | 1, 0xE0 | head[2] & 0x0C, head[3]])
        room = self.kind.sizes[silent[:3]] - _header_bytes(silent)
        return silent.ljust(_header_bytes(silent), b"\0") + carried[-min(room, _RESERVOIR) :].rjust(room, b"\0")


def _header_bytes(head: bytes) -> int:
    """With the checksum and the side information."""
    is_mono = head[3] >> 6 == 3
    side = (17 if is_mono else 32) if head[1] & 8 else (9 if is_mono else 17)
    return (4 if head[1] & 1 else 6) + side


def _main_data(frames: bytes, kind: _FrameKind) -> bytes:
    found, at = [], 0
    while size := kind.sizes.get(frames[at : at + 3]):
        found.append(frames[at + _header_bytes(frames[at : at + 4]) : at + size])
        at += size
    return b"".join(found)
