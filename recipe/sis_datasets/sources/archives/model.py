"""Where a file lies in an archive."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...transport.source import is_remote

_ARCHIVE = re.compile(r"(?i)\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|gzip|bz2|xz|lzma|zst|zstd|lz4))$")


class ArchivedFile(NamedTuple):
    offset: int  # in the unpacked tar, or of its header in a zip
    size: int
    crc: int | None  # None in a plain tar, whose files the scan does not read
    stretch: int  # files with the same number make one item
    stored: list[int]  # the bytes of the archive that it takes to get it
    method: int = 0  # of a zip
    packed_size: int = 0  # in a zip


class AccessPoint(NamedTuple):
    """A place in a compressed stream from which it can be decompressed."""

    unpacked: int = 0
    bit: int = 0  # in the stored file. 0 is the stream's start
    crc: int = 0  # gzip's, so far
    window: bytes = b""  # the 32 kB before, to which deflate may refer


class Boundary(NamedTuple):
    """A decompressor yields this between two blocks. `point` is valid until it goes on."""

    point: Callable[[], AccessPoint]


Unpacked = Iterator[bytes | Boundary]


def without_query(url: str) -> str:
    return url.partition("?")[0] if is_remote(url) else url


def is_archive(url: str) -> bool:
    return bool(_ARCHIVE.search(without_query(url)))
