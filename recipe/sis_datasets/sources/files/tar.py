"""The members of a tar. Python's `tarfile` takes a cut or a damaged header for the end, and is slower."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple
from zlib import adler32

from ...errors import BadHeader, BadValue, CutOff, DataError
from ...transport.source import SourceFile
from ..base import Reading
from .base import MAX_MEMBER
from .compression import Plain

_BLOCK = 512
_ZEROS = bytes(_BLOCK)
_WINDOW = 8192
_MAX_HEADER = 1 << 20
_MAX_LINK_STEPS = 16


class Member(NamedTuple):
    name: str
    offset: int
    size: int
    link: str | None = None  # the name of the member that holds the data
    data: bytes | None = None  # if it is small, or the tar is compressed and cannot be read again cheaply


class Tar:
    """
    :param read_at: reads a tar of `size` bytes that is not on local disk
    :param windowed: whether `read_at` costs so little that small members may be read along with the headers
    :param largest: the limit for a member's size
    """

    def __init__(
        self,
        path: str,
        read_at: Callable[[int, int], bytes] | None = None,
        size: int | None = 0,
        *,
        windowed: bool = False,
        largest: int = MAX_MEMBER,
    ) -> None:
        self._largest = largest
        self._stored = Reading(path, SourceFile(path, size), read_at=read_at)
        self._plain = Plain(self._stored) if windowed or not read_at else None
        self._compressed = bool(self._plain and not self._plain.seekable)
        self._descriptor = self._plain.stream.fileno() if self._plain and not (read_at or self._compressed) else None
        self._size = None if self._compressed else size if read_at else os.path.getsize(path)
        self._read_exactly = read_at or self._pread
        self._read = self._read_on if self._compressed else self._read_at if self._plain else self._read_exactly
        self._at, self._window = 0, b""
        self._by_name: dict[str, Member] | None = None
        self._second: Tar | None = None

    def close(self) -> None:
        if self._plain:
            self._plain.stream.close()
        if self._second:
            self._second.close()

    def stored_offset(self, offset: int) -> int:
        """About where in the stored file a byte lies that was read lately."""
        return self._plain.reached if self._plain and self._compressed else offset

    def _pread(self, offset: int, size: int) -> bytes:
        assert self._descriptor is not None
        return os.pread(self._descriptor, size, offset)

    def _read_at(self, offset: int, size: int) -> bytes:
        """Through a window, which usually holds a small member and the next header too."""
        if size >= _WINDOW:
            return self._read_exactly(offset, size)
        if not 0 <= offset - self._at <= len(self._window) - size:
            self._at, self._window = offset, self._read_exactly(offset, _WINDOW)
        return self._window[offset - self._at : offset - self._at + size]

    def _read_on(self, offset: int, size: int) -> bytes:
        assert self._plain
        if offset < self._at:
            self._plain.stream.close()
            self._plain, self._at = Plain(self._stored), 0
        stream = self._plain.stream
        while self._at < offset and (skipped := stream.read(min(offset - self._at, 1 << 20))):
            self._at += len(skipped)
        parts = []  # in steps, since a damaged size may claim far more than there is
        while size and (part := stream.read(min(size, 16 << 20))):
            parts.append(part)
            size, self._at = size - len(part), self._at + len(part)
        return b"".join(parts)

    def _is_trailer(self, header: bytes, offset: int) -> bool:
        """Whether the bytes after an end mark hold no header, and so are neither a joined tar nor follow a hole."""
        if b"ustar" in header:
            return False
        while rest := self._read(offset, 1 << 20):
            if b"ustar" in rest:
                return False
            offset += len(rest)
        return True

    def members(self, *, with_data: bool = True, start: int = 0) -> Iterator[Member]:
        """Files and links in order from the header at `start`, through all archives that `cat` has joined."""
        offset, zeros, last, began = start, 0, f"after byte {start}" if start else "at the start", start > 0
        extended: dict[bytes, bytes] = {}
        while True:
            header = self._read(offset, _BLOCK)
            if len(header) < _BLOCK:
                if not offset and not header:
                    raise CutOff("the file is empty (0 bytes), which no tar is")
                if (
                    zeros
                    and not extended
                    and (not header.strip(b"\0") or (zeros > 1 and began and b"ustar" not in header))
                ):
                    return
                raise CutOff(f"the tar is cut off {last}: it has no end-of-archive mark")
            offset += _BLOCK
            if header == _ZEROS:
                zeros += 1
                continue
            try:
                if zeros == 1:
                    raise ValueError("a header is all zeros")
                kind, name, size, link = _parse(header, extended)
                if kind in b"xXgLK":
                    extended |= self._extension(kind, offset, size)
                    offset, zeros = offset + size + -size % _BLOCK, 0
                    continue
            except ValueError as error:
                if zeros > 1 and began and not extended and self._is_trailer(header, offset):
                    return
                raise BadHeader(f"the tar header at byte {offset - _BLOCK}, {last}, is damaged: {error}") from None
            if kind == b"S" or any(key.startswith(b"GNU.sparse") for key in extended):
                raise BadValue(f"member {name} is stored sparse. Pack the tar again without --sparse")
            extended, zeros, last, began = {}, 0, f"after member {name}", True
            if kind in b"12":
                target = link if kind == b"1" else posixpath.join(posixpath.dirname(name), link)
                yield Member(name, offset, 0, posixpath.normpath(target))
            elif kind not in b"3456":
                if kind in b"0\x007" and not name.endswith("/"):
                    yield self._file_member(name, offset, size, with_data)
                offset += size + -size % _BLOCK

    def _file_member(self, name: str, offset: int, size: int, with_data: bool) -> Member:
        if size > self._largest:
            raise BadValue(f"member {name} has {size:,} bytes, more than the limit of {self._largest:,}")
        small = self._plain and size < _WINDOW // 4
        data = self._read(offset, size) if with_data and (self._compressed or small) else None
        have = size if self._size is None else self._size - offset
        if self._size is None and data is None and size and not self._compressed:  # a download of unknown length
            have = size * len(self._read(offset + size - 1, 1))
        if (have if data is None else len(data)) < size:
            raise CutOff(f"the tar is cut off inside member {name}")
        return Member(name, offset, size, None, data)

    def _extension(self, kind: bytes, offset: int, size: int) -> dict[bytes, bytes]:
        if size > _MAX_HEADER:
            raise ValueError(f"an extended header of {size} bytes")
        if len(data := self._read(offset, size)) < size:
            raise CutOff(f"the tar is cut off inside the header at byte {offset - _BLOCK}")
        if kind in b"LK":
            return {b"path" if kind == b"L" else b"linkpath": data.partition(b"\0")[0]}
        records, at = {}, 0
        while at < len(data) and data[at]:
            space = data.index(b" ", at)
            end = at + int(data[at:space])
            if not space < end <= len(data) or data[end - 1] != 10:
                raise ValueError("a pax record has a wrong length")
            key, _, text = data[space + 1 : end - 1].partition(b"=")
            records[key] = text
            at = end
        return {} if kind == b"g" else records

    def resolved(self, member: Member) -> Member:
        """A link as the file that it names."""
        if member.link is None:
            return member
        if self._compressed:
            self._second = self._second or Tar(
                self._stored.path, self._stored.read_at, self._stored.file.size, windowed=True
            )
        if self._by_name is None:
            self._by_name = {}
            with suppress(DataError):  # the main scan reports damage when it gets there
                for found in (self._second or self).members(with_data=False):
                    self._by_name.setdefault(posixpath.normpath(found.name), found)
        target: Member | None = member
        for _ in range(_MAX_LINK_STEPS):
            target = self._by_name.get(target.link) if target and target.link else target
        if not target or target.link:
            raise BadValue(f"member {member.name} links to {member.link}, which is not a file in this tar")
        return target._replace(name=member.name, data=self._second.read(target) if self._second else None)

    def read(self, member: Member) -> bytes:
        data = self._read(member.offset, member.size) if member.data is None else member.data
        if len(data) < member.size:
            raise CutOff(f"the tar is cut off inside member {member.name}")
        return data

    def read_into(self, member: Member, target: memoryview) -> None:
        descriptor = self._descriptor if member.data is None and member.size else None
        if descriptor is None or os.preadv(descriptor, [target], member.offset) < member.size:
            target[:] = self.read(member)


def is_header(block: bytes) -> bool:
    try:
        return len(block) == _BLOCK and (block == _ZEROS or bool(_parse(block, {})))
    except ValueError:
        return False


def _parse(header: bytes, extended: dict[bytes, bytes]) -> tuple[bytes, str, int, str]:
    stated = _number(header[148:156])
    # Adler-32 holds the sum of the bytes plus one, and half a header cannot overflow it.
    total = (adler32(header[:256]) & 0xFFFF) + (adler32(header[256:]) & 0xFFFF) - 2 - sum(header[148:156]) + 256
    if stated != total and stated != total - 256 * sum(byte > 127 for byte in header):  # old tars add signed bytes
        raise ValueError("wrong checksum, or not a tar")
    kind, name = header[156:157], header[:100].partition(b"\0")[0]
    if header[345] and header[257:263] == b"ustar\0":
        name = header[345:500].partition(b"\0")[0] + b"/" + name
    size = int(extended[b"size"]) if b"size" in extended and kind not in b"xXgLK" else _number(header[124:136])
    if size < 0:
        raise ValueError("a negative size")
    link = extended.get(b"linkpath") or header[157:257].partition(b"\0")[0]
    return (
        kind,
        (extended.get(b"path") or name).decode(errors="surrogateescape"),
        size,
        link.decode(errors="surrogateescape"),
    )


def _number(field: bytes) -> int:
    if field[0] == 0x80:
        return int.from_bytes(field[1:], "big")
    try:
        return int(field.partition(b"\0")[0].strip() or b"0", 8)
    except ValueError:
        raise ValueError("a number that is none, or not a tar") from None
