"""
A text file as blocks of whole lines in UTF-8, which threads can parse apart from each other. Where they end follows
from the file alone, so a resume cuts as an unbroken run does.
"""

from __future__ import annotations

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...columns.sift import PIECE_ROWS
from ...errors import DataError
from ..base import Reading
from .base import ENCODING_HINT, MAX_LINE, MAX_PARSERS
from .compression import Plain

BLOCK_BYTES = 2 << 20
_BOM = codecs.BOM_UTF8
LF, CR = b"\n\r"


class Mark(NamedTuple):
    """The start of a line."""

    offset: int = 0  # in the unpacked text, as UTF-8
    line: int = 1


@dataclass(frozen=True)
class Block:
    raw: bytes
    start: Mark
    lines: int
    stored: tuple[int, int]  # the bytes of the item's file that it came from
    errors: str  # how to decode bytes that are no UTF-8
    is_as_read: bool = True  # reading from `start` gives this block and all later ones again

    @property
    def end(self) -> Mark:
        return Mark(self.start.offset + len(self.raw), self.start.line + self.lines)

    def data(self) -> bytes:
        """Without the byte order marks that begin a file, and each part of one that `cat` has joined."""
        if b"\xef" not in self.raw:
            return self.raw
        return self.raw.removeprefix(_BOM).replace(b"\n" + _BOM, b"\n").replace(b"\r" + _BOM, b"\r")

    def reached(self, line: int) -> int:
        """About how much of the stored file lies before a line."""
        first, last = self.stored
        return first + (last - first) * min(line - self.start.line, self.lines) // self.lines

    def split(self, lines: int) -> tuple[Block, Block]:
        head, rest = self.cut_after([lines])
        return head, rest

    def cut_after(self, lines: Sequence[int]) -> Iterator[Block]:
        """:param lines: how many lie before each cut"""
        offsets, first = np.append(0, line_ends(self.raw)), self.start.line
        for start, stop in pairwise([0, *lines, self.lines]):
            mark = Mark(self.start.offset + int(offsets[start]), first + start)
            raw, stored = (
                self.raw[offsets[start] : offsets[stop]],
                (self.reached(first + start), self.reached(first + stop)),
            )
            yield Block(raw, mark, stop - start, stored, self.errors, self.is_as_read and not start)

    def joined(self, after: Block) -> Block:
        stored = self.stored[0], after.stored[1]
        return replace(self, raw=self.raw + after.raw, lines=self.lines + after.lines, stored=stored)


def _ends_line(data: bytes) -> np.ndarray:
    codes = np.frombuffer(data, np.uint8)
    found = codes == LF
    if b"\r" in data:
        found[:-1] |= (codes[:-1] == CR) & ~found[1:]
    found[-1:] = True
    return found


def line_ends(data: bytes) -> np.ndarray:
    """The offset after each line."""
    return np.flatnonzero(_ends_line(data)) + 1


def is_utf8(data: bytes) -> bool:
    try:
        as_array(data, np.array([len(data)])).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def as_array(data: bytes, ends: np.ndarray) -> pa.Array:
    """Consecutive texts, unchecked and not copied."""
    offsets = np.zeros(len(ends) + 1, np.int32)
    offsets[1:] = ends
    return pa.Array.from_buffers(pa.string(), len(ends), [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def parsers(reading: Reading) -> int:
    """How many threads to parse in. Starting them costs more than a small file does."""
    return min(reading.threads, MAX_PARSERS) if (reading.file.size or BLOCK_BYTES) > BLOCK_BYTES // 8 else 1


def is_plain_utf8(reading: Reading) -> bool:
    return codecs.lookup(reading.options.get("encoding", "utf-8")).name == "utf-8"


def range_of(reading: Reading) -> tuple[Mark, int | None]:
    """Where the item begins, and the offset at which it ends if that is not the file's end."""
    extra = reading.file.facts
    return (Mark(extra["range"][0], extra["first"]), extra["range"][1]) if "range" in extra else (Mark(), None)


def blocks(reading: Reading, start: Mark | None = None, size: int = 0) -> Iterator[Block]:
    """The item's lines from `start` on. The whole lines before any damage come out before its error."""
    first, stop = range_of(reading)
    at, errors = start or first, reading.options.get("encoding_errors", "strict").replace("strict", "surrogateescape")
    with Plain(reading) as plain:
        if is_plain_utf8(reading):
            parts = plain.parts(at.offset, stop, size or BLOCK_BYTES)
        else:
            parts, errors = _recoded(plain, reading.options["encoding"], errors, at.offset), "surrogatepass"
        before = at.offset - first.offset if plain.seekable else 0
        try:
            for raw in _whole_lines(parts):
                if not at.offset:
                    _check_start(raw, errors)
                exact = plain.seekable and errors != "surrogatepass"
                after = before + len(raw) if exact else plain.reached
                block = Block(raw, at, int(np.count_nonzero(_ends_line(raw))), (before, after), errors)
                cuts = range(PIECE_ROWS, block.lines, PIECE_ROWS)
                yield from block.cut_after(cuts) if cuts else [block]
                at, before = block.end, after
        except _LineTooLong:
            raise DataError(f"line {at.line} is longer than the limit of {MAX_LINE >> 20} MiB") from None


def _check_start(raw: bytes, errors: str) -> None:
    utf16 = raw[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) and errors == "surrogateescape"
    if utf16 or b"\0" in raw[:2].partition(b"\n")[0]:
        raise DataError(f"line 1: {ENCODING_HINT}")


class _LineTooLong(Exception):
    pass


def _whole_lines(parts: Iterator[bytes]) -> Iterator[bytes]:
    """Each part up to its last line's end. One is held back, so that a last line without a break can join it."""
    whole: list[bytes | memoryview] = []
    begun: list[bytes | memoryview] = []
    size = 0  # of the line that is begun
    try:
        for part in parts:
            if size + len(part) > MAX_LINE and size + line_ends(part)[0] > MAX_LINE:
                raise _LineTooLong
            cut = part.rfind(b"\n") + 1
            cut = part.rfind(b"\r", cut, -1) + 1 or cut  # one at the very end may be half of a line's end
            if cut:
                if whole:
                    yield b"".join(whole)
                whole, begun, size = [*begun, memoryview(part)[:cut]], [], 0
            begun.append(part[cut:])
            size += len(part) - cut
    except Exception:
        if whole:
            yield b"".join(whole)
        raise
    if whole or size:
        yield b"".join([*whole, *begun])


def _recoded(plain: Plain, encoding: str, errors: str, skip: int) -> Iterator[bytes]:
    for text in codecs.iterdecode(plain.parts(0, None, BLOCK_BYTES // 2), encoding, errors):
        part = text.encode(errors="surrogatepass")
        if skip < len(part):
            yield part[skip:]
        skip = max(skip - len(part), 0)
