"""The resumable reader as binary file objects."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Generator, Mapping
from typing import Any, BinaryIO

from ..errors import SourceError
from ..redact import public_name
from ..spec import Access, RetryPolicy
from .client import Client
from .reader import Download
from .source import Checksum, is_remote


def open_stream(
    url: str | os.PathLike[str],
    *,
    retry: RetryPolicy | None = None,
    token: str | bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> BinaryIO:
    """
    Open a path, URL or ``pipe:COMMAND`` for reading from start to end. Transient faults are retried and the read
    resumes at its byte. A file that changes, or fails the Hub's checksum at its end, raises `SourceError`.
    """
    url = os.fspath(url)
    if not is_remote(url):
        return open(url.removeprefix("file://"), "rb")
    client = Client(Access(retry or RetryPolicy(), token, storage_options or {}), {public_name(url): url})
    stream = io.BufferedReader(_Sequential(public_name(url), _checked(client, public_name(url))), 1 << 16)
    stream.peek(1)  # a wrong URL fails here, as it does with open()
    return stream


def _checked(client: Client, url: str) -> Generator[bytes, None, None]:
    with client:
        download, checksum, held = Download(client, url), None, b""
        for chunk in download.chunks():
            if not download.checksum:
                yield chunk
                continue
            checksum = checksum or Checksum(download.checksum, download.size)
            checksum.update(chunk)
            # A tar reader stops at the end mark, so the tail is held back until the checksum is known.
            held += chunk
            if len(held) > 1 << 17:
                yield held[: -1 << 16]
                held = held[-1 << 16 :]
        if checksum and checksum.value != download.checksum:
            raise SourceError(f"{url}: the bytes that arrived fail the listed checksum {download.checksum}")
        yield held


class _Sequential(io.RawIOBase):
    def __init__(self, name: str, chunks: Generator[bytes, None, None]) -> None:
        self.name = name
        self._chunks, self._rest, self._at = chunks, memoryview(b""), 0
        self._failure: BaseException | None = None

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
