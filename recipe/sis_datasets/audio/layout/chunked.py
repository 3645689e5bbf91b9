"""WAV and its kin: a header that states a count of bytes, and then the samples."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from ...errors import BadValue
from .data import AudioStream, Data, patched

_PIPED = 0x7EFF0000  # a program that cannot go back to its header states about 2 or 4 GB, or nothing
_CUT_SLACK = 8
_JUNK_BYTES, _PADDING_BYTES = 256, 4096  # after the stated end of the file, so much is not taken for samples
_NAME = re.compile(rb"[A-Za-z_][ -~]{3}")
_SPHERE_FIELD = re.compile(rb"^(\w+) -\w+ (.*?)\s*$", re.MULTILINE)


class _Family(NamedTuple):
    """How a format writes its chunks."""

    order: Literal["little", "big"]
    first: int  # the offset of the first chunk
    samples: bytes = b"data"
    name: int = 4  # bytes
    width: int = 4  # of a size
    align: int = 2
    counts_head: bool = False


_FAMILIES = {
    b"RIFF": _Family("little", 12),
    b"RIFX": _Family("big", 12),
    b"RF64": _Family("little", 12),
    b"FORM": _Family("big", 12, b"SSND"),
    b"caff": _Family("big", 8, width=8, align=1),
    b"riff": _Family("little", 40, name=16, width=8, align=8, counts_head=True),
}


def parts(data: Data, start: int) -> list[AudioStream]:
    """None at all for other formats."""
    magic, found = data.read(start, 4), []
    if magic == b"NIST":
        return [_sphere(data, start)]
    if magic == b".snd":
        return [_au(data, start)]
    while magic in _FAMILIES and data.read(start, 4) == magic:
        part, start = _chunked(data, start, magic)
        found.append(part)
    return found


def _cut_off(stated: int, there: int) -> BadValue:
    return BadValue(f"the audio is cut off: its header states {stated} bytes of samples, and {there} follow")


def _chunked(data: Data, start: int, magic: bytes) -> tuple[AudioStream, int]:
    family, rest = _FAMILIES[magic], range(start, data.size)
    head, at = family.name + family.width, start + family.first
    while at + head <= data.size and data.read(at, 4) != family.samples:
        at = _after_chunk(data, at, family)
    if at + head > data.size:
        return AudioStream([rest]), data.size  # the decoder says what is wrong
    field, width = (start + 28, 8) if magic == b"RF64" else (at + family.name, family.width)
    body, own = at + head, head * family.counts_head
    stated, there = int.from_bytes(data.read(field, width), family.order) - own, data.size - at - head
    if stated > there:
        if there + _CUT_SLACK < stated < (_PIPED if width == 4 else 1 << 62):
            raise _cut_off(stated, there)
        if width == 4:
            return AudioStream([rest]), data.size
    else:
        end = _after_chunks(data, body + stated, -stated % family.align, family, magic)
        file_end = start + 8 + int.from_bytes(data.read(start + 4, 4), family.order)
        if data.read(end, 4) == magic:
            return AudioStream([range(start, end)]), end
        if end > body + stated + family.align or not _are_samples(data, end, outside=stated > 0 and file_end <= end):
            return AudioStream([rest]), data.size
    if there + own >= 1 << 8 * width:
        raise BadValue(f"the audio has {there} bytes of samples, which its header cannot state. Convert it to FLAC")
    return AudioStream(patched(rest, field, (there + own).to_bytes(width, family.order)), mended=True), data.size


def _after_chunk(data: Data, at: int, family: _Family) -> int:
    size = int.from_bytes(data.read(at + family.name, family.width), family.order)
    head = family.name + family.width
    return at + (max(size, head) if family.counts_head else head + size) + -size % family.align


def _after_chunks(data: Data, end: int, padding: int, family: _Family, magic: bytes) -> int:
    """The end of the chunks that follow the samples. Not every program pads the samples."""
    at = end if _NAME.match(data.read(end, 4)) else end + padding
    while _NAME.match(name := data.read(at, 4)) and name != magic:
        following = _after_chunk(data, at, family)
        if following > data.size + family.align:
            return data.size if name in (b"LIST", b"id3 ", b"ID3 ") else at
        at = following
    return at


def _are_samples(data: Data, at: int, *, outside: bool) -> bool:
    """:param outside: whether the header also says that the file ends before `at`"""
    left, ahead = data.size - at, data.read(at, _PADDING_BYTES)
    if left < 4 or ahead.startswith((b"ID3\2", b"ID3\3", b"ID3\4", b"APETAGEX")) or (left, ahead[:3]) == (128, b"TAG"):
        return False
    return not outside or left > (_JUNK_BYTES if any(ahead) else _PADDING_BYTES)


def _au(data: Data, start: int) -> AudioStream:
    body, stated = (int.from_bytes(data.read(start + at, 4), "big") for at in (4, 8))
    rest, there = range(start, data.size), data.size - start - body
    if there + _CUT_SLACK < stated < _PIPED:
        raise _cut_off(stated, there)
    return (
        AudioStream(patched(rest, start + 8, b"\xff" * 4), mended=True) if stated < there - 3 else AudioStream([rest])
    )


def _sphere(data: Data, start: int) -> AudioStream:
    """libsndfile reads to the file's end, whatever the header states."""
    head = data.read(start, 8192).partition(b"end_head")[0]
    fields = dict(_SPHERE_FIELD.findall(head))
    coding = fields.get(b"sample_coding", b"").decode(errors="replace")
    if "embedded" in coding:
        raise BadValue(f"SPHERE audio that is coded as {coding!r} cannot be read. Unpack shorten with sph2pipe")
    numbers = [head[8:16].strip(), *map(fields.get, (b"sample_count", b"sample_n_bytes", b"channel_count"))]
    known = [int(number) for number in numbers if number and number.isdigit()]
    if len(known) == 4:
        header, frames, width, channels = known
        stated, there = frames * width * channels, data.size - start - header
        # Some of the LDC's files count the samples of both channels.
        if there + _CUT_SLACK < stated < _PIPED and there != frames * width:
            raise _cut_off(stated, there)
    return AudioStream([range(start, data.size)])
