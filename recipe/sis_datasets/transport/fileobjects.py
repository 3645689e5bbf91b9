"""Binary file objects over chunks and over ranges."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Generator, Iterator
from typing import Any

from ..errors import SourceError


class Sequential(io.RawIOBase):
    """Reads `chunks` from start to end."""

    def __init__(self, name: str, chunks: Iterator[bytes]) -> None:
        self.name = name
        self._chunks, self._rest, self._at = chunks, memoryview(b""), 0
        self._failure: BaseException | None = None

    def buffered(self) -> io.BufferedReader[Sequential]:
        return io.BufferedReader(self, 1 << 16)

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._at

    def readinto(self, buffer: Any) -> int:
        if self._failure:  # a generator that has raised would now look like the end of the file
            raise SourceError(f"{self.name}: an earlier read failed: {self._failure}")
        try:
            self._rest = self._rest or memoryview(next(self._chunks, b""))
        except BaseException as error:
            self._failure = error
            raise
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        self._at += count
        return count

    def close(self) -> None:
        if isinstance(self._chunks, Generator):
            self._chunks.close()
        super().close()


class RangeFile(io.RawIOBase):
    """A seekable file whose every read is one call of `read_range(start, end)`."""

    def __init__(self, read_range: Callable[[int, int], bytes], size: int) -> None:
        self._read_range, self._size, self._at = read_range, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._at, os.SEEK_END: self._size}[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        data = self._read_range(self._at, min(self._at + len(buffer), self._size))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def readall(self) -> bytes:
        return self.read(max(self._size - self._at, 0)) or b""
