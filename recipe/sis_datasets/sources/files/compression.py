"""Compression, recognised from the bytes."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO, cast

import pyarrow as pa

from ...columns.sift import grouped
from ...errors import BadValue, DataError
from ..base import Reading
from .base import MAX_RATIO, MAX_UNPACKED_MEMBER, RATIO_FREE_BYTES, HeldBytes

SUFFIXES = ("gz", "gzip", "bz2", "xz", "lzma", "zst", "zstd", "lz4", "zip")
_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P))|(?P<xz>\xfd7zXZ\0|\]\0\0.\0\xff{8})"
    rb"|(?P<zstd>\(\xb5/\xfd|[P-_]\*M\x18..\0\0)|(?P<lz4>\x04\"M\x18)|(?P<zip>PK\x03\x04)",
    re.DOTALL,
)


def codec_of(head: bytes) -> str | None:
    found = _MAGIC.match(head)
    return found.lastgroup if found else None


def is_compressed(path: str) -> bool:
    with open(path, "rb", buffering=0) as stream:
        return codec_of(stream.read(16)) is not None


def open_plain(path: str) -> BinaryIO:
    """The file's bytes, unpacked if they are compressed."""
    stream = open(path, "rb")
    codec = codec_of(stream.peek(16))
    return _bounded(stream, codec, os.fstat(stream.fileno()).st_size) if codec else stream


def _bounded(stream: BinaryIO, codec: str, size: int) -> BinaryIO:
    limit = max(RATIO_FREE_BYTES, MAX_RATIO * size)
    return cast(BinaryIO, io.BufferedReader(_Bounded(stream, unpacking(stream, codec), limit), 1 << 18))


def open_stored(reading: Reading) -> BinaryIO:
    """The item's file as it is stored, wherever its bytes are."""
    if isinstance(reading.read_at, HeldBytes):
        return io.BytesIO(reading.read_at.data)
    if reading.read_at:
        return cast(BinaryIO, io.BufferedReader(ByOffset(reading.read_at, reading.file.size), 1 << 16))
    return open(reading.path, "rb")


class Plain:
    """An item's file, unpacked if it is compressed."""

    def __init__(self, reading: Reading) -> None:
        self._stored = open_stored(reading)
        try:
            codec = codec_of(self._stored.read(16))
            self._stored.seek(0)
            self.seekable = codec is None
            self.stream = _bounded(self._stored, codec, _size(reading)) if codec else self._stored
        except BaseException:
            self._stored.close()
            raise

    def __enter__(self) -> Plain:
        return self

    def __exit__(self, *_: object) -> None:
        self.stream.close()

    @property
    def reached(self) -> int:
        """How much of the stored file has been taken."""
        return self._stored.tell()

    def parts(self, start: int, stop: int | None, size: int) -> Iterator[bytes]:
        """
        The bytes between two offsets, about `size` at a time. The parts end at the same offsets from any `start`.
        Those before any damage come before its error.
        """
        if self.seekable:
            at = self.stream.seek(start)
            while part := self.stream.read(min(size - at % size, size if stop is None else stop - at)):
                yield part
                at += len(part)
            return
        at = 0
        for parts in grouped(iter(partial(cast(Any, self.stream).read1, size), b""), len, size):
            part = b"".join(parts)
            if at + len(part) > start:
                yield part[max(start - at, 0) :]
            at += len(part)


def _size(reading: Reading) -> int:
    return (reading.file.size or 1 << 40) if reading.read_at else os.path.getsize(reading.path)


def unpacking(stream: Any, codec: str) -> Any:
    if codec == "gzip":
        return _Gzip(stream)
    if codec == "bz2":
        return bz2.BZ2File(stream)
    if codec == "xz":
        return lzma.LZMAFile(stream)
    if codec != "zip":
        return pa.CompressedInputStream(stream, codec)
    archive = zipfile.ZipFile(stream)
    members = [m for m in archive.infolist() if not m.is_dir() and not re.search(r"(^|/)(\.|__MACOSX/)", m.filename)]
    if len(members) != 1:
        raise DataError(f"this zip archive holds {len(members)} files, and only one can be read. Unpack it first")
    return archive.open(members[0])


def unpack_member(data: bytes) -> bytes:
    if not (codec := codec_of(data)):
        return data
    parts, size, stream = [], 0, unpacking(io.BytesIO(data), codec)
    while part := stream.read(1 << 20):
        parts.append(part)
        if (size := size + len(part)) > MAX_UNPACKED_MEMBER:
            raise BadValue(f"it unpacks to more than the limit of {MAX_UNPACKED_MEMBER >> 20} MiB")
    return b"".join(parts)


class _Gzip:
    """ISA-L unpacks three times as fast as zlib, but drops what precedes any damage. So zlib reads a damaged file."""

    def __init__(self, stream: BinaryIO) -> None:
        from isal import igzip, isal_zlib

        self._stream, self._at = stream, 0
        self._damage: tuple[Any, ...] = EOFError, gzip.BadGzipFile, isal_zlib.error
        self._fast: gzip.GzipFile | None = igzip.IGzipFile(fileobj=stream, mode="rb")
        self._exact = gzip.GzipFile(fileobj=stream, mode="rb")

    def read1(self, size: int) -> bytes:
        if self._fast:
            with suppress(*self._damage):
                data = self._fast.read1(size)
                self._at += len(data)
                return data
            self._fast = None
            self._stream.seek(0)
            self._exact.seek(self._at)
        return self._exact.read1(size)

    read = read1


class _Bounded(io.RawIOBase):
    def __init__(self, file: BinaryIO, stream: Any, limit: int) -> None:
        self._file, self._stream, self._left = file, stream, limit

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # read1 hands over what precedes a cut; read would drop it with the error.
        data = (self._stream.read if isinstance(self._stream, pa.NativeFile) else self._stream.read1)(len(buffer))
        self._left -= len(data)
        if self._left < 0:
            raise DataError(f"it unpacks to more than {MAX_RATIO} times its size, which is the limit")
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()


class ByOffset(io.RawIOBase):
    def __init__(self, read_at: Callable[[int, int], bytes], size: int | None) -> None:
        self._read_at, self._size, self._at = read_at, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        while whence == os.SEEK_END and self._size is None:
            self._size = None if self.read(1 << 20) else self._at
        self._at = offset + (0, self._at, self._size or 0)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        data = self._read_at(self._at, len(buffer))
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
