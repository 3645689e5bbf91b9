"""A least-recently-used cache of checked source files, shared without locks.

An entry is a file beside a record of its checksum. Readers copy or link it and check it, so an entry that is
evicted or damaged under them is only a miss.
"""

from __future__ import annotations

import hashlib
import logging
import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .. import files
from .source import Checksum, SourceFile

log = logging.getLogger("sis_datasets")
_ABANDONED_AFTER = 24 * 3600


def checksum_of(path: Path, like: str | None) -> str:
    with open(path, "rb") as stream:
        return _checksum_in(stream, like)


def _checksum_in(stream: BinaryIO, like: str | None) -> str:
    checksum = Checksum(like, os.fstat(stream.fileno()).st_size)
    while chunk := stream.read(1 << 20):
        checksum.update(chunk)
    return checksum.value


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # another file system, or a colleague's file
        shutil.copyfile(source, target)


class SourceCache:
    def __init__(self, folder: str, limit: int | None) -> None:
        self._folder, self._limit = Path(folder), limit

    def _entry(self, file: SourceFile) -> Path | None:
        if not file.stamp:  # nothing would tell a stale entry from a fresh one
            return None
        identity = file.checksum or f"{file.url} {file.size} {file.stamp}"
        return self._folder / f"{hashlib.sha256(identity.encode()).hexdigest()}.data"

    def get(self, file: SourceFile, target: Path) -> bool:
        if not (entry := self._entry(file)):
            return False
        draft = target.with_name(f"{files.unique()}.cached")
        try:
            _link_or_copy(entry, draft)
            with open(draft, "rb") as stream:
                if not self._vouch(file, entry, stream):
                    return False
            files.publish(draft, target)
        except (OSError, ValueError):
            return False
        finally:
            draft.unlink(missing_ok=True)
        return True

    def open(self, file: SourceFile) -> BinaryIO | None:
        """The checked entry. It can be read to its end even if it is evicted meanwhile."""
        if not (entry := self._entry(file)):
            return None
        with suppress(OSError, ValueError), ExitStack() as stack:
            stream = stack.enter_context(open(entry, "rb"))
            if self._vouch(file, entry, stream):
                stream.seek(0)
                stack.pop_all()
                return stream
        return None

    def _vouch(self, file: SourceFile, entry: Path, stream: BinaryIO) -> bool:
        """Note the use of a sound entry, and remove a damaged one."""
        record = entry.with_suffix(".sum")
        expected = file.checksum or record.read_text()
        if _checksum_in(stream, expected) != expected:
            log.warning("%s: its entry in source_cache is damaged; fetching it again", file.url)
            entry.unlink()
            return False
        with suppress(OSError):
            self._write(record, expected.encode())
        return True

    def has(self, file: SourceFile) -> bool:
        entry = self._entry(file)
        return entry is not None and entry.exists()

    def _takes(self, file: SourceFile, size: int) -> bool:
        return bool(file.stamp) and (self._limit is None or size <= self._limit)

    @contextmanager
    def draft(self, file: SourceFile) -> Iterator[Draft | None]:
        """For a file that is not spooled. None if it cannot be kept."""
        if not self._takes(file, file.size or 0):
            yield None
            return
        self._sweep()  # the workers of a training are often killed
        with closing(Draft(self, file, self._folder / f"{files.unique()}.draft")) as draft:
            yield draft

    def put(self, file: SourceFile, path: Path, checksum: str) -> None:
        entry = self._entry(file)
        if not entry or not self._takes(file, path.stat().st_size):
            return
        draft = self._folder / f"{files.unique()}.draft"
        try:
            # The record's time is the entry's last use: anybody can replace it, but only an owner can touch.
            self._write(entry.with_suffix(".sum"), checksum.encode())
            _link_or_copy(path, draft)
            self._share(draft)
            files.publish(draft, entry, durable=False)
            self._evict()
        except OSError as error:
            log.warning("%s: not kept in source_cache: %s", file.url, error)
        finally:
            with suppress(OSError):
                draft.unlink()

    def remember(self, key: str, data: bytes) -> None:
        """Keep a listing or a card, for planning without a network."""
        try:
            self._write(self._note(key), data)
        except OSError as error:
            log.warning("%s: not kept in source_cache: %s", key, error)

    def recall(self, key: str) -> bytes | None:
        try:
            return self._note(key).read_bytes()
        except OSError:
            return None

    def _note(self, key: str) -> Path:
        return self._folder / f"{hashlib.sha256(key.encode()).hexdigest()}.listing"

    def _write(self, path: Path, data: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        files.replace(path, data, durable=False)
        self._share(path)

    def _share(self, path: Path) -> None:
        """The umask decides, but whoever may write the folder shares it, and so may use its entries too."""
        folder = self._folder.stat()
        writers = folder.st_mode & 0o022
        with suppress(OSError):
            os.chown(path, -1, folder.st_gid)
        with suppress(OSError):
            os.chmod(path, stat.S_IMODE(path.stat().st_mode) | writers | writers << 1)

    def _sweep(self) -> None:
        for path in self._folder.glob("*.draft"):
            with suppress(OSError):
                if time.time() - path.stat().st_ctime > _ABANDONED_AFTER:
                    path.unlink()

    def _evict(self) -> None:
        if self._limit is None:
            return
        self._sweep()
        entries = []
        for path in self._folder.glob("*.data"):
            with suppress(OSError):
                record = path.with_suffix(".sum")
                entries.append((record.stat().st_mtime_ns if record.exists() else 0, path.stat().st_size, path))
        total = sum(size for _, size, _ in entries)
        for _, size, path in sorted(entries):
            if total <= self._limit:
                break
            path.unlink(missing_ok=True)
            path.with_suffix(".sum").unlink(missing_ok=True)
            total -= size


class Draft:
    """An entry that is written while its file is read. A failing disk costs the entry, and never the read."""

    def __init__(self, cache: SourceCache, file: SourceFile, path: Path) -> None:
        self._cache, self._file, self._path = cache, file, path
        self._sink: BinaryIO | None = None
        with self._given_up_on_error():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._sink = open(path, "xb")

    @contextmanager
    def _given_up_on_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            log.warning("%s: not kept in source_cache: %s", self._file.url, error)
            self.close()

    def write(self, chunk: bytes) -> None:
        with self._given_up_on_error():
            if self._sink:
                self._sink.write(chunk)

    def keep(self, checksum: str) -> None:
        with self._given_up_on_error():
            if self._sink:
                self._sink.flush()
                self._cache.put(self._file, self._path, checksum)
        self.close()

    def close(self) -> None:
        sink, self._sink = self._sink, None
        with suppress(OSError):
            if sink:
                sink.close()
        with suppress(OSError):
            self._path.unlink()
