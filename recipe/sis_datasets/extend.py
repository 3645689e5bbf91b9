"""
What to subclass for a source, a step or an export of your own. An instance goes into `path`, `map_func` or `export`.

Each gets buckets, resuming and the check for edited code from this package. For that it must give the same result for
the same input, and keep its options in its attributes.
"""

from __future__ import annotations

import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

__all__ = ["Exporter", "Source", "Step"]


class Source(ABC):
    """Rows from a format that this package cannot read."""

    @abstractmethod
    def files(self) -> Iterable[Any] | Mapping[str, Iterable[Any]]:
        """Paths, globs or URLs, or a dict of them by split. Buckets get whole files."""

    @abstractmethod
    def read(self, path: str) -> Iterable[Mapping[str, Any]]:
        """One file's rows, as dicts. A remote file has been downloaded to `path`."""


class Step(ABC):
    """A row function that can also drop a row, or make several of it."""

    def setup(self, rank: int) -> None:  # noqa: B027
        """Called once in each worker process, before its first row. Load a model here."""

    @abstractmethod
    def __call__(self, row: Mapping[str, Any]) -> Iterable[Mapping[str, Any]]:
        """Yield a dict for each row that is to come of this one. Its columns are added to those of `row`."""


class Exporter(ABC):
    """A format that is one file. Each bucket writes a part of it, and the parts are joined."""

    filename: str = "export"
    columns: Sequence[str] | None = None  # the columns or roles that `write` needs. None gives all columns

    @abstractmethod
    def write(self, rows: list[dict[str, Any]], file: BinaryIO) -> None:
        """Append some rows to their bucket's part. Each has `columns`, and its `name` as in the other exports."""

    def join(self, parts: list[Path], file: BinaryIO) -> None:
        """Write the whole file. By default that is the parts, one after another."""
        for path in parts:
            with open(path, "rb") as part:
                shutil.copyfileobj(part, file)
