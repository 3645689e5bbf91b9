"""
A file that grows in steps which survive a kill, and appears whole.

There is no lock. Exports are deterministic, so two processes on one draft write the same bytes at the same offsets.
Whoever publishes a file removes its draft. A process that so loses its own gets `FileNotFoundError`, and looks again.
"""

from __future__ import annotations

import errno
import json
import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from .. import files, formats
from ..console import Meter
from ..describe import digest
from ..errors import DataError
from ..files import append_log

FIRST_COMMIT_SECONDS, COMMIT_SECONDS = 0.5, 15.0


class FileWriter(Protocol):
    """Writes one file in chunks. The same rows must give the same bytes, and no byte is written twice."""

    identity: Any  # all that decides the bytes
    start: int = 0  # the offset of the first chunk's bytes

    def write(self, chunk: Any, file: BinaryIO, notes: Sequence[Any]) -> Any:
        """Append the chunk. The result is its note: JSON that outlives a kill, as `notes` of earlier chunks have."""

    def seal(self, file: BinaryIO, notes: Sequence[Any]) -> None:
        """Write what follows the last chunk. The file ends where this leaves it."""
        return None


class Journal:
    """
    The draft of `target`, and the record of its steps.

    :param identity: all that decides the bytes. Work for another identity is not reused
    """

    def __init__(self, target: Path, identity: Any, start: int = 0) -> None:
        self.target = target
        stem = f".{target.name}.{digest(json.dumps(identity).encode())}"
        self._part, self._log = target.with_name(f"{stem}.part"), target.with_name(f"{stem}.journal")
        self.file = os.fdopen(os.open(self._part, os.O_RDWR | os.O_CREAT, 0o666), "r+b")
        # Of the open file, since the record may be that of a draft which a twin has just published.
        size = os.fstat(self.file.fileno()).st_size
        self.steps: list[Any] = []
        self.rows, end = 0, start
        for record in append_log.records(self._log):
            if record["after"] == len(self.steps) and record["end"] <= max(size, start):
                self.steps += record["steps"]
                self.rows, end = formats.rows_in_journal(record, self.steps), record["end"]
        self.file.seek(end)
        self._committed, self._interval = len(self.steps), FIRST_COMMIT_SECONDS
        self._due = time.monotonic() + self._interval

    def __enter__(self) -> Journal:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, DataError):  # these rows will never get further
            self.discard()
        self.file.close()

    def write(self, writer: FileWriter, chunks: Iterable[Any]) -> None:
        """:param chunks: those after `rows`. Each has `rows` and a `fraction`"""
        with Meter(self.target.name) as meter:
            for chunk in chunks:
                self.step(writer.write(chunk, self.file, self.steps), chunk.rows)
                meter.show(chunk.fraction, f"{self.rows:,} rows")
        writer.seal(self.file, self.steps)

    def discard(self) -> None:
        self._part.unlink(missing_ok=True)
        self._log.unlink(missing_ok=True)

    def step(self, note: Any, rows: int) -> None:
        """Record that all bytes so far belong to whole steps."""
        self.steps.append(note)
        self.rows += rows
        if time.monotonic() >= self._due:
            self._sync()
            record = {"after": self._committed, "steps": self.steps[self._committed :], "end": self.file.tell()}
            append_log.append(self._log, {**record, "rows": self.rows}, durable=True)
            self._committed, self._interval = len(self.steps), min(2 * self._interval, COMMIT_SECONDS)
            self._due = time.monotonic() + self._interval

    def _sync(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())

    def publish(self, *, replace: bool) -> None:
        """Without `replace`, a file that is there stays."""
        self.file.truncate()
        self._sync()
        if not os.path.samestat(os.fstat(self.file.fileno()), self._part.stat()):
            raise FileNotFoundError(errno.ENOENT, "another export has removed this draft", str(self._part))
        files.publish(self._part, self.target, durable=False, replace=replace)
        self.discard()


def sweep(target: Path) -> None:
    """Remove all drafts of `target`, whoever wrote them."""
    files.remove_drafts(target.parent, re.escape(target.name))


def work_done(folder: Path) -> int:
    """The bytes of all journals and hidden parts in a folder, which grow with each commit."""
    total = 0
    for path in (*folder.glob(".*.journal"), *folder.glob(".*.piece")):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total
