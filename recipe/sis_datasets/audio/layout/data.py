"""Encoded audio in memory or on disk, and files that are put together from pieces of it."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

from ...errors import SourceError


@dataclass(frozen=True)
class Zeros:
    size: int

    def __len__(self) -> int:
        return self.size


Piece = bytes | range | Zeros  # a range is one of the file's bytes


@dataclass
class AudioStream:
    """One stream of a file, as its decoder must see it."""

    pieces: list[Piece]
    mended: bool = False  # other programs may read another length from the file
    frames: int | None = None  # where the decoder only estimates
    counted: bool = True  # False if only decoding tells the length
    seeks: bool = True  # False if its frames are numbered otherwise than they lie
    # For a frame: pieces that decode to the same samples from there on, and the frame that they begin with.
    entry: Callable[[int], tuple[list[Piece], int]] | None = None


class Data:
    """Bytes by their offset. A file is never held whole."""

    def __init__(self, content: bytes | memoryview | IO[bytes]) -> None:
        self.content = content
        self.size = len(content) if isinstance(content, bytes | memoryview) else os.fstat(content.fileno()).st_size
        self.failure: SourceError | None = None  # for a decoder's callback, which cannot raise

    def read(self, at: int, size: int) -> bytes:
        if isinstance(self.content, bytes | memoryview):
            return bytes(self.content[at : at + size])
        try:
            return os.pread(self.content.fileno(), max(min(size, self.size - at), 0), min(at, self.size))
        except OSError as error:
            self.failure = SourceError(f"{self.content.name}: cannot be read: {error.strerror}")
            raise self.failure from None

    def find(self, mark: bytes, start: int) -> int:
        """The offset of the next `mark`, or the size."""
        if isinstance(self.content, bytes):
            return found if (found := self.content.find(mark, start)) >= 0 else self.size
        for at in range(start, self.size, 1 << 20):
            found = self.read(at, (1 << 20) + len(mark) - 1).find(mark)
            if found >= 0:
                return at + found
        return self.size

    def open(self, pieces: list[Piece]) -> IO[bytes]:
        if isinstance(self.content, bytes) and pieces == [range(self.size)]:
            return io.BytesIO(self.content)
        return io.BufferedReader(_Spliced(self, pieces), 1 << 16)


def patched(span: range, at: int, value: bytes) -> list[Piece]:
    return [range(span.start, at), value, range(at + len(value), span.stop)]


class _Spliced(io.RawIOBase):
    def __init__(self, data: Data, pieces: list[Piece]) -> None:
        self._data, self._pieces, self._size, self._at = data, pieces, sum(map(len, pieces)), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(offset + (0, self._at, self._size)[whence], 0)
        return self._at

    def tell(self) -> int:
        return self._at

    def readinto(self, buffer: Any) -> int:
        at = self._at
        for piece in self._pieces:
            if at < len(piece):
                found = self._read(piece, at, min(len(buffer), len(piece) - at))
                buffer[: len(found)] = found
                self._at += len(found)
                return len(found)
            at -= len(piece)
        return 0

    def _read(self, piece: Piece, at: int, size: int) -> bytes:
        if not isinstance(piece, range):
            return bytes(size) if isinstance(piece, Zeros) else piece[at : at + size]
        try:
            return self._data.read(piece.start + at, size)
        except SourceError:  # raised from `Data.failure` once the decoder has returned
            return b""
