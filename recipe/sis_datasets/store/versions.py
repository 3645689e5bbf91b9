"""Which version of a file was read."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import xxhash

Spans = Sequence[Sequence[int]]  # ranges of bytes, each a start and an end
ANY_ITEM = -1  # for a file of which it is not known whose rows have needed it
_BLOCK = 1 << 18  # stays in the processor's cache


class FileVersion(NamedTuple):
    url: str
    size: int | None = None  # None if there was no such file
    stamp: str | None = None  # its time, or what its server calls this version
    ctime: int | None = None  # which no program can set, so it also shows an edit that keeps the time
    digest: str | None = None
    spans: Spans | None = None  # all that the digest and the rows depend on, if that is not the whole file


def described(path: str, info: os.stat_result, digest: str | None = None) -> FileVersion:
    return FileVersion(path, info.st_size, str(info.st_mtime_ns), info.st_ctime_ns, digest)


def look_at(path: str) -> FileVersion:
    """Without a digest."""
    try:
        info = os.stat(path)
    except (OSError, ValueError):
        return FileVersion(path)
    return described(path, info) if stat.S_ISREG(info.st_mode) else FileVersion(path)


def hashed(version: FileVersion, stopped: Callable[[], bool] = bool) -> FileVersion:
    """With its digest, unless the file is no longer this version."""
    digest = None if version.size is None else digest_of_file(version.url, version.spans, stopped)
    return version._replace(digest=digest) if look_at(version.url)[:3] == version[:3] else version


def digest_of(blocks: Iterable[bytes]) -> str:
    digest = xxhash.xxh3_64()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()


def digest_of_file(path: str, spans: Spans | None = None, stopped: Callable[[], bool] = bool) -> str | None:
    """None if it cannot be read, or if the work was `stopped`."""

    def blocks(file: int) -> Iterator[bytes]:
        for at, end in [(0, os.fstat(file).st_size)] if spans is None else spans:
            while at < end and not stopped() and (block := os.pread(file, min(_BLOCK, end - at), at)):
                yield block
                at += len(block)

    try:
        with open(path, "rb", buffering=0) as stream:
            digest = digest_of(blocks(stream.fileno()))
    except OSError:
        return None
    return None if stopped() else digest
