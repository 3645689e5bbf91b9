"""Notes the version of each file that a bucket's rows are made from, before any of these rows can be committed."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ..redact import public_name
from ..store.versions import ANY_ITEM, FileVersion, Spans, digest_of_file, hashed, look_at
from ..threads import threaded_where_slow
from ..transport.source import SourceFile
from ..transport.spool import Fetched

_AT_ONCE_BYTES = 4 << 20  # hashing this much takes no longer than starting a thread is worth
_EARLY_SECONDS = 2
_REMEMBERED = 70_000  # files, which is more than a unit has rows


class FileRecorder:
    def __init__(self) -> None:
        self.already_hashed: set[int] = set()  # items that an earlier attempt has begun
        self._new: deque[tuple[int, FileVersion]] = deque()
        self._named: dict[str, tuple[int, FileVersion]] = {}  # the latest item that has named a file

    def note(self, item: int, version: FileVersion) -> None:
        self._new.append((item, version))

    def drain(self) -> list[tuple[int, FileVersion]]:
        return [self._new.popleft() for _ in range(len(self._new))]

    def note_named(self, files: Iterable[tuple[int, str]], *, hashing: bool = True) -> None:
        """Local files that the rows of these items name. Each is looked at once."""
        if len(self._named) > 2 * _REMEMBERED:
            self._named = dict(list(self._named.items())[-_REMEMBERED:])
        wanted = dict.fromkeys(files)
        unknown = [path for path in dict.fromkeys(path for _, path in wanted) if path not in self._named]
        found = threaded_where_slow((lambda path: hashed(look_at(path))) if hashing else look_at, unknown)
        self._named.update((path, (ANY_ITEM, version)) for path, version in zip(unknown, found))
        for item, path in wanted:
            last, version = self._named[path]
            if last != item:
                self._named[path] = item, version
                self.note(item, version)

    def version_of(self, path: str) -> FileVersion:
        """Of one that was just named."""
        return self._named[path][1]

    def knows(self, path: str) -> bool:
        known = self._named.get(path)
        return bool(known and known[1].digest)

    def note_other(self, version: FileVersion) -> None:
        """A file that a function has named."""
        if not self.knows(version.url):
            item = self._named.get(version.url, (ANY_ITEM,))[0]
            self._named[version.url] = item, version
            self.note(item, version)

    def note_remote(self, item: int, file: SourceFile, fetched: Fetched, spans: Spans | None = None) -> None:
        if fetched.version:
            size, digest = os.path.getsize(fetched.path), digest_of_file(fetched.path, spans)
            self.note(item, FileVersion(public_name(file.url), size, fetched.version, None, digest, spans))

    @contextmanager
    def reading(self, item: int, version: FileVersion, *, may_end_early: bool) -> Iterator[None]:
        """
        Hashes a local file while the block reads it, so that both share the system's cache.

        :param may_end_early: the block may want only the first rows, which are not to wait for a huge file's hash
        """
        if item in self.already_hashed:
            yield
            return
        if (version.size or 0) <= _AT_ONCE_BYTES:
            self.note(item, hashed(version))
            yield
            return
        self.note(item, version)
        stop = threading.Event()
        thread = threading.Thread(target=lambda: self.note(item, hashed(version, stop.is_set)), daemon=True)
        thread.start()
        try:
            yield
            thread.join(_EARLY_SECONDS if may_end_early else None)
        finally:
            stop.set()
            thread.join()
