"""A download's file while ranges arrive in it, and what a later attempt needs to go on with it."""

from __future__ import annotations

import json
import os
import threading
import weakref
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import xxhash

from .. import files
from .reader import Changed, Download

Span = tuple[int, int]


class PartialDownload:
    """
    Several threads write it, and others read what has arrived. Beside a large one lies a ledger: a line for the
    version, and one for each block with its hash. So nothing needs a sync, and a kill loses only the blocks in flight.

    :param turn: rises from each process that uses `folder` to the one that takes over from it
    """

    def __init__(self, folder: Path, turn: int, download: Download) -> None:
        self.path, self._download = folder / f"{turn}-{files.unique()}.part", download
        self._file = self._open(self.path)
        self._ledger: int | None = None
        self._starts: list[int] = []  # of the spans that have arrived, which neither touch nor overlap
        self._ends: list[int] = []
        self._arrived, self._failed = threading.Condition(), False

    def __enter__(self) -> PartialDownload:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error:
            self.fail()
        if isinstance(error, Changed):
            _remove(self.path)

    def _open(self, path: Path) -> int:
        # It stays open for as long as anybody can read it, also after it has been renamed.
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        weakref.finalize(self, os.close, descriptor)
        return descriptor

    def keep_ledger(self) -> None:
        """Call before the first write. Without a version, a later attempt could not tell whether the bytes hold."""
        download = self._download
        if self._ledger is None and (download.version or download.checksum):
            self._ledger = self._open(self.path.with_suffix(".ledger"))
            os.write(self._ledger, json.dumps([download.size, download.version, download.checksum]).encode() + b"\n")

    def write(self, at: int, block: bytes) -> None:
        written = 0
        while written < len(block):  # a disk that fills up takes only some, and tells why at the next call
            written += os.pwrite(self._file, memoryview(block)[written:], at + written)
        line = b"%d %d %d\n" % (at, len(block), xxhash.xxh3_64_intdigest(block))
        with self._arrived:
            if self._ledger is not None:
                os.write(self._ledger, line)
            self._add(at, at + len(block))
            self._arrived.notify_all()

    def _add(self, start: int, end: int) -> None:
        first, last = bisect_right(self._ends, start - 1), bisect_right(self._starts, end)
        self._starts[first:last] = [min([start, *self._starts[first:last]])]
        self._ends[first:last] = [max([end, *self._ends[first:last]])]

    def reach(self, at: int) -> int:
        """Up to where the bytes from `at` on have arrived."""
        with self._arrived:
            index = bisect_right(self._starts, at) - 1
            return max(self._ends[index], at) if index >= 0 else at

    def missing(self, start: int, end: int) -> list[Span]:
        gaps = []
        with self._arrived:
            while (start := self.reach(start)) < end:
                index = bisect_right(self._starts, start)
                gaps.append((start, min([end, *self._starts[index : index + 1]])))
                start = gaps[-1][1]
        return gaps

    def read(self, start: int, end: int) -> bytes | None:
        """Waits for these bytes. None if the download has failed."""
        with self._arrived:
            self._arrived.wait_for(lambda: self._failed or self.reach(start) >= end)
            if self._failed:
                return None
        return os.pread(self._file, end - start, start) if start < end else b""

    def fail(self) -> None:
        with self._arrived:
            self._failed = True
            self._arrived.notify_all()

    def extend_to(self, size: int) -> None:
        os.ftruncate(self._file, size)

    def move_to(self, target: Path) -> None:
        os.replace(self.path, target)
        if self._ledger is not None:
            _remove(self.path)

    def take_over(self) -> None:
        """Copy the longest earlier part. Its writer may be only asleep, so its file is never written to."""
        others = [path for path in self.path.parent.glob("*.part") if path != self.path]
        for path in sorted(others, key=_ledger_length, reverse=True)[:1]:
            with suppress(FileNotFoundError, ValueError):
                self._copy(path)
        for path in others:
            if _turn_of(path) < _turn_of(self.path):  # one who was replaced unawares must spare the successor's
                _remove(path)

    def _copy(self, earlier: Path) -> None:
        download = self._download
        with open(earlier.with_suffix(".ledger"), "rb") as ledger, open(earlier, "rb", buffering=0) as source:
            size, version, checksum = json.loads(ledger.readline())
            if download.checksum not in (None, checksum) or download.version not in (None, version):
                return
            download.size, download.version, download.checksum = size, version, checksum
            self.keep_ledger()
            for at, block in _sound_blocks(ledger, source.fileno()):
                download.stop.check(download.name)
                self.write(at, block)


def _sound_blocks(ledger: Iterator[bytes], descriptor: int) -> Iterator[tuple[int, bytes]]:
    for line in ledger:
        at, length, digest = map(int, line.split())
        block = os.pread(descriptor, length, at)
        if xxhash.xxh3_64_intdigest(block) == digest:  # after a node's crash, a block may never have reached the disk
            yield at, block


def _ledger_length(part: Path) -> int:
    with suppress(OSError):
        return part.with_suffix(".ledger").stat().st_size
    return 0


def _remove(part: Path) -> None:
    part.unlink(missing_ok=True)
    part.with_suffix(".ledger").unlink(missing_ok=True)


def _turn_of(part: Path) -> int:
    return int(part.name.partition("-")[0])
