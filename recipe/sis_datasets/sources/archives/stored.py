"""An archive's stored bytes while planning, wherever it lies."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from functools import cached_property
from typing import BinaryIO, cast

from ...columns.sift import grouped
from ...transport.fileobjects import RangeFile
from ...transport.reader import Download
from ...transport.source import SourceFile, is_remote
from ..base import Planning
from ..files.compression import codec_of

_FEW_REQUESTS, _NEAR, _AHEAD = 256, 1 << 20, 4 << 20


class StoredArchive:
    def __init__(self, file: SourceFile, planning: Planning) -> None:
        self.file, self._planning = file, planning
        self._download: Download | None = None
        self._requests, self._window_at, self._window = 0, 0, b""
        self._local = planning.spool.downloaded(file) if is_remote(file.url) else file.url
        if not self._local:
            version = None if file.checksum else file.stamp
            self._download = Download(planning.lister.client, file.url, file.size, version, file.checksum)
        self.head = self._download.read(0, 16) if self._download else self.read_at(0, 16)
        self.codec = codec_of(self.head)  # also "zip". None for a plain tar
        # Or else a task can only download all of it.
        self.has_ranges = not self._download or (self._download.divisible and file.stamp is not None)

    @cached_property
    def _path(self) -> str | None:
        """None for a file that is read by ranges."""
        return self._local or (None if self.has_ranges else self._planning.spool.fetch(self.file).path)

    @cached_property
    def size(self) -> int:
        return os.path.getsize(self._path) if self._path else self.file.size or 0

    def read_at(self, offset: int, size: int) -> bytes:
        """Once many requests have been close to each other, fewer and larger ones are quicker."""
        if self._path or not self._download:
            with open(self._path or "", "rb", buffering=0) as stream:
                return os.pread(stream.fileno(), size, offset)
        if not 0 <= offset - self._window_at <= len(self._window) - size:
            self._requests += 1
            is_dense = self._requests > _FEW_REQUESTS and 0 <= offset - self._window_at - len(self._window) < _NEAR
            stop = min(offset + max(size, _AHEAD * is_dense), self.size)
            self._window_at, self._window = offset, self._download.read(offset, stop)
        return self._window[offset - self._window_at : offset - self._window_at + size]

    def open(self) -> BinaryIO:
        raw = RangeFile(lambda start, stop: self.read_at(start, stop - start), self.size)
        return cast(BinaryIO, io.BufferedReader(raw))

    def chunks(self, start: int, size: int) -> Iterator[bytes]:
        """To the end. Each ends at a multiple of `size`, wherever the first begins."""
        if self._download and not (self.has_ranges or start) and "_path" not in vars(self):
            yield from _aligned(self._download.chunks(), 0, size)  # which spares the disk a copy
        elif self._download and not self._path:
            yield from _aligned(self._download.chunks(start), start, size)
        else:
            with open(self._path or "", "rb", buffering=0) as stream:
                while chunk := os.pread(stream.fileno(), size - start % size, start):
                    yield chunk
                    start += len(chunk)


def _aligned(chunks: Iterator[bytes], offset: int, size: int) -> Iterator[bytes]:
    rest = b""
    for some in grouped(chunks, len, size):
        rest += b"".join(some)
        while len(rest) >= (wanted := size - offset % size):
            yield rest[:wanted]
            rest, offset = rest[wanted:], offset + wanted
    if rest:
        yield rest
