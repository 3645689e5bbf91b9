"""A file that grows in steps which survive a kill.

Exports are deterministic, so two processes on one file write the same bytes at the same offsets.
"""

from __future__ import annotations

import glob
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import files
from ..describe import digest

FIRST_COMMIT_SECONDS, COMMIT_SECONDS = 0.5, 15.0


class Journal:
    """:param identity: all that decides the bytes. Work for another identity is not reused."""

    def __init__(self, target: Path, identity: Any, start: int = 0) -> None:
        self.target = target
        stem = f".{target.name}.{digest(json.dumps(identity).encode())}"
        self._part, self._log = target.with_name(f"{stem}.part"), target.with_name(f"{stem}.journal")
        self.steps: list[Any] = []
        self.rows, end = 0, start
        with suppress(FileNotFoundError), open(self._log, "rb") as lines:
            size = self._part.stat().st_size
            for line in lines:
                with suppress(ValueError):  # a line that a kill has cut
                    record = json.loads(line)
                    if record["after"] == len(self.steps) and record["end"] <= max(size, start):
                        self.steps += record["steps"]
                        self.rows, end = record["rows"] if "rows" in record else _rows_in(self.steps), record["end"]
        self.file = os.fdopen(os.open(self._part, os.O_RDWR | os.O_CREAT, 0o666), "r+b")
        self.file.seek(end)
        self._committed, self._interval = len(self.steps), FIRST_COMMIT_SECONDS
        self._due = time.monotonic() + self._interval

    def __enter__(self) -> Journal:
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def step(self, note: Any, rows: int) -> None:
        """Record that all bytes so far belong to whole steps."""
        self.steps.append(note)
        self.rows += rows
        if time.monotonic() >= self._due:
            self._sync()
            record = {"after": self._committed, "steps": self.steps[self._committed :], "end": self.file.tell()}
            with open(self._log, "ab") as log:
                log.write(b"\n" + json.dumps({**record, "rows": self.rows}).encode() + b"\n")
                log.flush()
                os.fsync(log.fileno())
            self._committed, self._interval = len(self.steps), min(2 * self._interval, COMMIT_SECONDS)
            self._due = time.monotonic() + self._interval

    def _sync(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())

    def publish(self) -> None:
        self.file.truncate()
        self._sync()
        with suppress(FileNotFoundError):  # a twin process was first
            os.replace(self._part, self.target)
        files.sync(self.target.parent)
        for ending in ("journal", "part"):  # also those of other identities
            for leftover in self.target.parent.glob(f".{glob.escape(self.target.name)}.*.{ending}"):
                leftover.unlink(missing_ok=True)


def _rows_in(steps: list[Any]) -> int:
    """Release 0.1.0 did not count the rows, but listed them."""
    return sum(len(step["tags"] if isinstance(step, dict) else step) for step in steps)


def work_done(folder: Path) -> int:
    """The bytes of all journals in a folder, which grow with each commit."""
    total = 0
    for path in folder.glob(".*.journal"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total
