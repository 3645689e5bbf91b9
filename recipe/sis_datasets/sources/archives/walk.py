"""One pass over the files of a zip or tar."""

from __future__ import annotations

import posixpath
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

from isal import isal_zlib

from ...errors import DataError
from ...plan.local import is_litter
from ..files.tar import Member, Tar
from . import streams
from .contents import zip_parts
from .model import AccessPoint, ArchivedFile, Boundary
from .stored import StoredArchive

_STRETCHES, _LONGEST_STRETCH, _SHORTEST_PACKED = 256, 16 << 20, 128 << 10
_LOOKAHEAD = 64  # bytes that an inflater may want beyond those that it needs
_ENDLESS = 1 << 62

Parts = Iterable[bytes | memoryview]
Keep = Callable[[str, Parts], None]  # gets a file's name and its bytes, which it need not take


class StretchStart(NamedTuple):
    """Where a walk can begin."""

    number: int = 0
    header: int = 0  # the offset of its first header
    point: AccessPoint = AccessPoint()


class ArchiveLink(NamedTuple):
    target: str


Walked = StretchStart | tuple[str, ArchivedFile | ArchiveLink]


def walk(archive: StoredArchive, keep: Keep, start: StretchStart | None = None) -> Iterator[Walked]:
    """Each stretch's start, and then its files with their names. The same steps follow a start, whoever began."""
    if archive.codec == "zip":
        return _zip(archive, keep)
    start = start or StretchStart()
    return _PackedTar(archive, start).walk(keep) if archive.codec else _plain_tar(archive, keep, start)


def _stretch_bytes(archive: StoredArchive) -> int:
    if not archive.has_ranges:
        return _ENDLESS
    shortest = _SHORTEST_PACKED if archive.codec not in (None, "zip") else 1
    return min(max(archive.size // _STRETCHES, shortest), _LONGEST_STRETCH)


def _plain_name(name: str) -> str | None:
    """None for litter. No name leads out of the archive."""
    name = posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/")
    return None if is_litter(name) else name


def _zip(archive: StoredArchive, keep: Keep) -> Iterator[Walked]:
    with archive.open() as stream, zipfile.ZipFile(stream) as directory:
        entries = sorted(directory.infolist(), key=lambda entry: entry.header_offset)
        ends = [*(entry.header_offset for entry in entries[1:]), directory.start_dir]
        for entry, end in zip(entries, ends):
            name = None if entry.filename.endswith(("/", "\\")) else _plain_name(_zip_name(entry))
            if not name:
                continue
            if entry.flag_bits & 1 or entry.compress_type not in (0, 8, 12, 14):
                raise DataError(f"member {name} has a password or a rare compression. Unpack the zip first")
            at, packing = entry.header_offset, (entry.compress_type, entry.compress_size)
            file = ArchivedFile(at, entry.file_size, entry.CRC, at // _stretch_bytes(archive), [at, end], *packing)
            keep(name, zip_parts(stream, file, name))
            yield name, file


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """macOS and Info-ZIP write UTF-8 without saying so."""
    try:
        return entry.filename if entry.flag_bits & 0x800 else entry.filename.encode("cp437").decode()
    except UnicodeError:
        return entry.filename


def _end_of(member: Member) -> int:
    return member.offset + member.size + -member.size % 512


def _members(read_at: Callable[[int, int], bytes], size: int, start: int) -> Iterator[Member]:
    with closing(Tar("", read_at, size, largest=_ENDLESS)) as tar:
        yield from tar.members(with_data=False, start=start)


def _plain_tar(archive: StoredArchive, keep: Keep, start: StretchStart) -> Iterator[Walked]:
    def parts(member: Member) -> Iterator[bytes]:
        for at in range(0, member.size, 1 << 20):
            yield archive.read_at(member.offset + at, min(1 << 20, member.size - at))

    yield start
    header = start.header
    for member in _members(archive.read_at, archive.size, header):
        if header - start.header >= _stretch_bytes(archive):
            yield (start := StretchStart(start.number + 1, header))
        header = _end_of(member)
        if (name := _plain_name(member.name)) and member.link is not None:
            yield name, ArchiveLink(member.link)
        elif name:
            keep(name, parts(member))
            stored = [member.offset, member.offset + member.size]
            yield name, ArchivedFile(member.offset, member.size, None, start.number, stored)


class _PackedTar:
    """A stretch begins at the last access point before a header, so that a task decompresses little in vain."""

    def __init__(self, archive: StoredArchive, start: StretchStart) -> None:
        self._archive, self._start, self._stretch_bytes = archive, start, _stretch_bytes(archive)
        self._header = start.header  # the next that will be read
        self._candidate: AccessPoint | None = None
        self._fed = start.point.bit // 8
        pieces = streams.unpacked(archive.codec or "", self._chunks(), start.point, boundaries=True)
        self._reader = streams.ForwardReader(pieces, start.point.unpacked, archive.file.size or 0, self._passing)

    def _chunks(self) -> Iterator[bytes]:
        for chunk in self._archive.chunks(self._fed, min(self._stretch_bytes // 8, 1 << 18)):
            self._fed += len(chunk)
            yield chunk

    def _passing(self, unpacked: int, boundary: Boundary) -> None:
        if self._start.point.unpacked + self._stretch_bytes <= unpacked <= self._header:
            self._candidate = boundary.point()

    def walk(self, keep: Keep) -> Iterator[Walked]:
        yield self._start
        for member in _members(self._reader.read_at, _ENDLESS, self._header):
            if self._candidate:
                self._start = StretchStart(self._start.number + 1, self._header, self._candidate)
                self._candidate = None
                yield self._start
            self._header = _end_of(member)
            if (name := _plain_name(member.name)) and member.link is not None:
                yield name, ArchiveLink(member.link)
            elif name:
                yield name, self._file(member, partial(keep, name))
        self._reader.drain()

    def _file(self, member: Member, keep: Callable[[Parts], None]) -> ArchivedFile:
        crc = 0

        def parts() -> Iterator[memoryview]:
            nonlocal crc
            for part in self._reader.parts(member.offset, member.size, member.name):
                crc = isal_zlib.crc32(part, crc)
                yield part

        keep(rest := parts())
        for _ in rest:
            pass
        is_by_blocks = self._archive.codec in ("gzip", "bz2") and self._archive.has_ranges
        end = min(self._fed + _LOOKAHEAD, self._archive.size) if is_by_blocks else self._archive.file.size or _ENDLESS
        return ArchivedFile(member.offset, member.size, crc, self._start.number, [self._start.point.bit // 8, end])
