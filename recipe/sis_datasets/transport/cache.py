"""A least-recently-used cache of checked source files, shared without locks.

An entry is a file beside a record of its checksum. Readers copy or link it and check it, so an entry that is
evicted or damaged under them is only a miss.
"""

from __future__ import annotations

import hashlib
import logging
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from .. import files
from .source import Checksum, SourceFile

log = logging.getLogger("sis_datasets")
_ABANDONED_AFTER = 24 * 3600


def checksum_of(path: Path, like: str | None) -> str:
    with open(path, "rb") as stream:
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
            expected = file.checksum or entry.with_suffix(".sum").read_text()
            _link_or_copy(entry, draft)
            if checksum_of(draft, expected) != expected:
                log.warning("%s: its entry in source_cache is damaged; fetching it again", file.url)
                entry.unlink()
                return False
            files.sync(draft)
            os.replace(draft, target)
        except (OSError, ValueError):
            return False
        finally:
            draft.unlink(missing_ok=True)
        with suppress(OSError):
            self._write(entry.with_suffix(".sum"), expected.encode())
        return True

    def put(self, file: SourceFile, path: Path, checksum: str) -> None:
        entry, size = self._entry(file), path.stat().st_size
        if not entry or (self._limit is not None and size > self._limit):
            return
        draft = self._folder / f"{files.unique()}.draft"
        try:
            # The record's time is the entry's last use: anybody can replace it, but only an owner can touch.
            self._write(entry.with_suffix(".sum"), checksum.encode())
            _link_or_copy(path, draft)
            self._share(draft)
            os.replace(draft, entry)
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
        """Whoever may read the folder may read its entries, whatever our umask."""
        folder = self._folder.stat()
        with suppress(OSError):
            os.chown(path, -1, folder.st_gid)
        os.chmod(path, 0o600 | folder.st_mode & 0o044)

    def _evict(self) -> None:
        if self._limit is None:
            return
        entries = []
        for path in self._folder.iterdir():
            with suppress(OSError):
                if path.suffix == ".data":
                    record = path.with_suffix(".sum")
                    entries.append((record.stat().st_mtime_ns if record.exists() else 0, path.stat().st_size, path))
                elif path.suffix == ".draft" and time.time() - path.stat().st_ctime > _ABANDONED_AFTER:
                    path.unlink()
        total = sum(size for _, size, _ in entries)
        for _, size, path in sorted(entries):
            if total <= self._limit:
                break
            path.unlink(missing_ok=True)
            path.with_suffix(".sum").unlink(missing_ok=True)
            total -= size
