"""A text file as blocks of whole lines in UTF-8, which threads can parse apart from each other."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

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
        size, middle = int(line_ends(self.raw)[lines - 1]), self.reached(self.start.line + lines)
        head = replace(self, raw=self.raw[:size], lines=lines, stored=(self.stored[0], middle))
        return head, Block(self.raw[size:], head.end, self.lines - lines, (middle, self.stored[1]), self.errors)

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
        lines = _WholeLines()
        for part in chain(parts, [None]):
            if lines.would_be_too_long(part):
                raise DataError(f"line {at.line} is longer than the limit of {MAX_LINE >> 20} MiB")
            if raw := lines.rest() if part is None else lines.add(part):
                if not at.offset:
                    _check_start(raw, errors)
                exact = plain.seekable and errors != "surrogatepass"
                after = before + len(raw) if exact else plain.reached
                block = Block(raw, at, int(np.count_nonzero(_ends_line(raw))), (before, after), errors)
                yield block
                at, before = block.end, after


def _check_start(raw: bytes, errors: str) -> None:
    utf16 = raw[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) and errors == "surrogateescape"
    if utf16 or b"\0" in raw[:2].partition(b"\n")[0]:
        raise DataError(f"line 1: {ENCODING_HINT}")


class _WholeLines:
    """Cuts a file's parts at the ends of lines."""

    def __init__(self) -> None:
        self._begun: list[bytes] = []
        self._size = 0

    def would_be_too_long(self, part: bytes | None) -> bool:
        return bool(part and self._size + len(part) > MAX_LINE and self._size + line_ends(part)[0] > MAX_LINE)

    def add(self, part: bytes) -> bytes:
        """The lines that are now whole."""
        # A carriage return at the very end may be half of a line's end.
        cut, whole = part.rfind(b"\n") + 1 or part.rfind(b"\r", 0, -1) + 1, b""
        if cut:
            whole = b"".join([*self._begun, memoryview(part)[:cut]])
            self._begun, self._size = [], 0
        self._begun.append(part[cut:])
        self._size += len(part) - cut
        return whole

    def rest(self) -> bytes:
        return b"".join(self._begun)


def _recoded(plain: Plain, encoding: str, errors: str, skip: int) -> Iterator[bytes]:
    for text in codecs.iterdecode(plain.parts(0, None, BLOCK_BYTES // 2), encoding, errors):
        part = text.encode(errors="surrogatepass")
        if skip < len(part):
            yield part[skip:]
        skip = max(skip - len(part), 0)
