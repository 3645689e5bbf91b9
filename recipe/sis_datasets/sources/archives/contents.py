"""The bytes of an item's files, as a task reads them from its archive."""

from __future__ import annotations

import os
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO

from isal import isal_zlib

from ...errors import BadValue, OutputError
from ..base import Reading
from . import streams
from .model import AccessPoint, ArchivedFile

_STEP = 1 << 18  # stays in the processor's cache
_HELD_BYTES = 32 << 20  # a larger file goes into a scratch file without a name
_ZIP_HEADER = struct.Struct("<4s22xHH")


def zip_parts(stream: IO[bytes], file: ArchivedFile, name: str) -> Iterator[bytes]:
    """Needs none of the zip but this member."""
    entry = zipfile.ZipInfo(name)
    entry.compress_type, entry.compress_size, entry.file_size = file.method, file.packed_size, file.size
    entry.CRC = file.crc or 0
    stream.seek(file.offset)
    mark, name_size, extra_size = _ZIP_HEADER.unpack(stream.read(_ZIP_HEADER.size).ljust(_ZIP_HEADER.size))
    try:
        if mark != b"PK\x03\x04":
            raise zipfile.BadZipFile("its header is damaged")
        stream.seek(name_size + extra_size, os.SEEK_CUR)
        yield from iter(partial(zipfile.ZipExtFile(stream, "r", entry).read, _STEP), b"")
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise BadValue(f"member {name} cannot be unpacked: {error}") from None


class ArchiveContents:
    """The files must be asked for in the archive's order."""

    def __init__(self, reading: Reading) -> None:
        self._reading, self._facts = reading, reading.file.facts
        self._stream = open(reading.path, "rb", buffering=0)
        self._reader: streams.ForwardReader | None = None
        self._last: tuple[int, bytes | IO[bytes]] | None = None

    def close(self) -> None:
        self._forget()
        self._stream.close()

    def _forget(self) -> None:
        if self._last and not isinstance(self._last[1], bytes):
            self._last[1].close()
        self._last = None

    def content(self, file: ArchivedFile, name: str) -> bytes | IO[bytes]:
        """Valid until another file is asked for. Links in a tar give one file several names."""
        if not self._last or self._last[0] != file.offset:
            self._forget()
            parts = self._parts(file, name)
            self._last = file.offset, b"".join(parts) if file.size <= _HELD_BYTES else self._in_scratch(parts)
        return self._last[1]

    def _in_scratch(self, parts: Iterable[bytes | memoryview]) -> IO[bytes]:
        self._reading.scratch.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryFile(dir=self._reading.scratch)
        scratch.writelines(parts)
        scratch.flush()
        return scratch

    def _chunks(self, start: int, stop: int) -> Iterator[bytes]:
        while chunk := os.pread(self._stream.fileno(), min(_STEP, stop - start), start):
            yield chunk
            start += len(chunk)

    def _parts(self, file: ArchivedFile, name: str) -> Iterator[bytes | memoryview]:
        codec = self._facts["codec"]
        if codec == "zip":
            return zip_parts(self._stream, file, name)
        return self._unpacked(codec, file, name) if codec else self._chunks(file.offset, file.offset + file.size)

    def _unpacked(self, codec: str, file: ArchivedFile, name: str) -> Iterator[memoryview]:
        if not self._reader:
            point = self._point()
            pieces = streams.unpacked(codec, self._chunks(*self._facts["stored"][0]), point)
            self._reader = streams.ForwardReader(pieces, point.unpacked, os.fstat(self._stream.fileno()).st_size)
        crc = 0
        for part in self._reader.parts(file.offset, file.size, name):
            crc = isal_zlib.crc32(part, crc)
            yield part
        if crc != file.crc:
            raise BadValue(f"member {name} has other bytes than when the plan was made")

    def _point(self) -> AccessPoint:
        table, at, size, unpacked, bit = self._facts["point"]
        try:
            with open(self._reading.tables / table, "rb", buffering=0) as windows:
                return AccessPoint(unpacked, bit, 0, os.pread(windows.fileno(), size, at))
        except OSError as error:
            raise OutputError(f"{error.filename}: the plan's table cannot be read: {error.strerror}. Restart") from None
