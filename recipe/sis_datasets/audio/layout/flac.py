"""FLAC. Each frame's header says where in the stream it is, so the last one tells the true length."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ... import formats
from ...errors import BadValue
from .data import AudioStream, Data, Piece, patched

_MARK = b"fLaC"
_INFO_BLOCK = (b"\x00\x00\x00\x22", b"\x80\x00\x00\x22")
_WINDOW = 1 << 20
_TOTAL_BITS = (1 << 36) - 1
_BLOCK_SIZES = (0, 192, 576, 1152, 2304, 4608, 0, 0, *(256 << n for n in range(8)))


def parts(data: Data, start: int) -> list[AudioStream]:
    whole = range(start, data.size)
    if not isinstance(data.content, bytes | memoryview) and _is_one_stream(data, whole):
        return [AudioStream([whole])]
    starts, at = [start], start
    while (at := data.find(_MARK, at + 4)) < data.size:
        if data.read(at + 4, 4) in _INFO_BLOCK:
            starts.append(at)
    files = map(range, starts, [*starts[1:], data.size])
    return [part for span in files for part in _copied_frames(data, span) or [_part(data, span)]]


def _copied_frames(data: Data, span: range) -> list[AudioStream]:
    """
    FFmpeg cuts and joins FLAC under one header, and leaves the frames' numbers as they were. Each run of them gets a
    header of its own here. Empty for an ordinary file.
    """
    if not re.search(b"Lavf|ffmpeg", data.read(span.start, 256)) or formats.follows_0_2():
        return []
    body, block = _after_metadata(data, span), int.from_bytes(data.read(span.start + 10, 2), "big")
    head = data.read(body, 16).ljust(16, b"\0")
    if not (first := _frame(head, block) if head[0] == 0xFF else None):
        return []
    starts, numbered_0 = [body], re.compile(re.escape(head[:3]) + b".\0", re.DOTALL)
    for window in range(body + 1, span.stop, _WINDOW):
        for match in numbered_0.finditer(data.read(window, min(_WINDOW + 4, span.stop - window))):
            other = data.read(at := window + match.start(), 16).ljust(16, b"\0")
            starts += [at] if other[3] & 15 == head[3] & 15 and _frame(other, block) else []
    found = []
    for run in map(range, starts, [*starts[1:], span.stop]) if len(starts) > 1 or first[0] else ():
        skipped = first[0] if run.start == body else 0
        if (end := _true_length(data, span, run, skipped)) is None:
            raise BadValue(f"the audio is damaged: no FLAC frame ends at byte {run.stop}")
        header = _stating(data, range(span.start, body), end - skipped)
        found.append(AudioStream([*header, run], mended=True, seeks=False))
    return found


def _after_metadata(data: Data, span: range) -> int:
    at = span.start + len(_MARK)
    while len(head := data.read(at, 4)) == 4:
        at += 4 + int.from_bytes(head[1:], "big")
        if head[0] & 0x80:
            break
    return at


def _is_one_stream(data: Data, span: range) -> bool:
    """Spares reading all of a long recording. At doubling distances from its end, the frames' numbers must fall."""
    reached, distance = _true_length(data, span), max(len(span) >> 10, 1 << 17)
    is_piece = data.read(_after_metadata(data, span) + 4, 1) != b"\0"  # by the number of its first frame
    if reached != _stated(data, span) or is_piece:
        return False
    stops = [span.stop - (distance << n) for n in range(11) if distance << n < len(span) * 7 // 8]
    for stop in [*stops, span.start + len(span) // 8]:
        earlier = _true_length(data, range(span.start, stop))
        if earlier is None or reached is None or earlier >= reached:
            return False
        reached = earlier
    return True


def _stated(data: Data, span: range) -> int:
    return int.from_bytes(data.read(span.start + 21, 5), "big") & _TOTAL_BITS


def _part(data: Data, span: range) -> AudioStream:
    stated, true = _stated(data, span), _true_length(data, span)
    if true is None and not stated:
        raise BadValue("the audio states no length, and has no FLAC frame at its end")
    if true is None or true == stated:
        return AudioStream([span])
    if true < stated:
        raise BadValue(f"the audio is cut off: its header states {stated} frames, and {true} follow")
    return AudioStream(_stating(data, span, true), mended=True)


def _stating(data: Data, span: range, frames: int) -> list[Piece]:
    field = int.from_bytes(data.read(span.start + 21, 5), "big") & ~_TOTAL_BITS | frames & _TOTAL_BITS
    return patched(span, span.start + 21, field.to_bytes(5, "big"))


def _true_length(data: Data, span: range, run: range | None = None, skipped: int = 0) -> int | None:
    """
    Samples can look like a header, so one counts only if the stated length or the frame before it agrees.

    :param run: only these bytes of `span`, whose first frame comes after `skipped` samples
    """
    stated, block = _stated(data, span), int.from_bytes(data.read(span.start + 10, 2), "big")
    span = run or span
    for size in (1 << 15, 1 << 22):
        ends: dict[int, int] = {}  # of the frames seen, by their first sample
        for first, end in _frames_backwards(data.read(max(span.stop - size, span.start), min(size, len(span))), block):
            if end in ends:
                return ends[end]
            if end == stated and not ends:
                return end
            ends[first] = end
        if size >= len(span):
            return ends.get(skipped)
    return None


def _frames_backwards(tail: bytes, block: int) -> Iterator[tuple[int, int]]:
    fixed, variable = tail.rfind(b"\xff\xf8"), tail.rfind(b"\xff\xf9")
    while (at := max(fixed, variable)) >= 0:
        if frame := _frame(tail[at : at + 16].ljust(16, b"\0"), block):
            yield frame
        if at == fixed:
            fixed = tail.rfind(b"\xff\xf8", 0, at)
        else:
            variable = tail.rfind(b"\xff\xf9", 0, at)


def _frame(head: bytes, block: int) -> tuple[int, int] | None:
    """The first sample and the end of the frame with this header."""
    size_code, rate_code = head[2] >> 4, head[2] & 15
    ones = 8 - (head[4] ^ 0xFF).bit_length()  # the number is coded as in UTF-8
    if not size_code or rate_code == 15 or head[3] >> 4 > 10 or head[3] & 1 or ones in (1, 8):
        return None
    number, at = head[4] & 0x7F >> ones, 4 + max(ones, 1)
    for byte in head[5:at]:
        number = number << 6 | byte & 0x3F
    width = {6: 1, 7: 2}.get(size_code, 0)
    size = _BLOCK_SIZES[size_code] or int.from_bytes(head[at : at + width], "big") + 1
    crc = 0
    for byte in head[: at + width + {12: 1, 13: 2, 14: 2}.get(rate_code, 0) + 1]:
        crc = _CRC8[crc ^ byte]
    first = number if head[1] & 1 else number * block
    return None if crc else (first, first + size)


def _crc8(value: int) -> int:
    for _ in range(8):
        value = (value << 1 ^ (7 if value & 0x80 else 0)) & 0xFF
    return value


_CRC8 = bytes(map(_crc8, range(256)))
