"""
The signed URLs and the commands of a manifest. The plan's table holds only their public names and a number. What they
stand for is in a file that only its owner can read, and that goes with the output's last check.
"""

from __future__ import annotations

import os
import shutil
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from ... import files
from ...errors import OutputError
from ...store import layout


def file_in(root: Path, table: str) -> Path:
    return root / layout.SHARED / f"{table}.secrets"


def _new_draft(root: Path) -> Path:
    draft = files.draft_of(root / layout.SHARED / "draft")
    draft.parent.mkdir(exist_ok=True)
    os.close(os.open(draft, os.O_CREAT | os.O_EXCL, 0o600))
    return draft


def copy(table: str, source: Path, root: Path) -> None:
    """From the folder of a second planning, which has given the same table."""
    files.publish(shutil.copyfile(file_in(source, table), _new_draft(root)), file_in(root, table))


class SecretsWriter:
    """Makes no file unless there is a secret."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._database: sqlite3.Connection | None = None
        self.count = 0

    def add(self, locations: Sequence[str]) -> int:
        """The number of a recording's locations, from 1."""
        if not self._database:
            self._draft = _new_draft(self._root)
            self._database = sqlite3.connect(f"{self._draft.as_uri()}?nolock=1", uri=True)
            self._database.executescript(
                "PRAGMA journal_mode=OFF; CREATE TABLE kept (number INTEGER PRIMARY KEY, text)"
            )
        self.count += 1
        self._database.execute("INSERT INTO kept VALUES (?, ?)", (self.count, "\0".join(locations).encode()))
        return self.count

    def publish(self, table: str) -> None:
        if self._database:
            self._database.commit()
            files.publish(self._draft, file_in(self._root, table))

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._draft.unlink(missing_ok=True)


def locations_of(root: Path, table: str, number: int) -> list[str]:
    path = file_in(root, table)
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
        for (text,) in database.execute("SELECT text FROM kept WHERE number = ?", (number,)):
            return text.decode().split("\0")
    raise OutputError(f"{path} cannot be read. It holds the manifest's secrets, so remove it and run this again")
