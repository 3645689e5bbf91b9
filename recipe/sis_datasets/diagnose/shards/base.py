"""What `verify`, `peek` and `repair` need of any sharded dataset."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ...errors import DataError, OutputError
from ...transport.source import SourceFile
from ..findings import BAD_SAMPLE, MISSING, NEWER, Problem, Sample
from .location import Location

log = logging.getLogger("sis_datasets")
KEY_COLUMNS = ("__key__", "id", "key", "path", "name")
_NEWER_BY_NS = 2 * 10**9


@dataclass
class ListedShard:
    """One shard."""

    location: Location
    name: str
    split: str = "train"
    rows: int | None = None  # as the index states, or as counted
    listed: Any = None  # the index's entry
    bucket: int | None = None
    index_name: str | None = None
    after_gap: bool = False  # unknown rows come before it, so it has no global index

    @property
    def url(self) -> str:
        return self.location.url(self.name)

    def file(self) -> SourceFile:
        if not (found := self.location.file(self.name)):
            raise DataError(f"{self.url}: the shard is missing")
        return found

    def problem(self, cause: str, detail: str, first: int = 0, last: int | None = None) -> Problem:
        last = last if last is not None or not self.rows else self.rows - 1
        rows = None if last is None or last < first else (first, last)
        return Problem(cause, self.url, detail, rows, split=self.split, bucket=self.bucket)


@dataclass
class ShardSet:
    kind: str
    entries: list[ListedShard] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)  # of the indexes

    def check(self, entry: ListedShard, deep: bool) -> list[Problem]:
        if not (file := entry.location.file(entry.name)):
            return [entry.problem(MISSING, "the shard is listed, but not there")]
        problems = list(self.inspect(entry, file, deep))
        index = entry.location.file(entry.index_name) if entry.index_name and not entry.location.remote else None
        if index and int(file.stamp or 0) > int(index.stamp or 0) + _NEWER_BY_NS:
            problems.append(
                entry.problem(NEWER, f"it was modified after {entry.index_name}, which a copy also explains")
            )
        return problems

    def inspect(self, entry: ListedShard, file: SourceFile, deep: bool) -> Iterator[Problem]:
        """Also sets `entry.rows` where no index states it."""
        raise NotImplementedError

    def count(self, entry: ListedShard) -> int:
        """The rows of a shard whose index does not state them."""
        raise NotImplementedError

    def read(self, entry: ListedShard, start: int, stop: int) -> Iterator[Sample]:
        raise NotImplementedError

    def find(self, entry: ListedShard, key: str) -> Iterator[int]:
        raise NotImplementedError

    def search(self, entries: list[ListedShard], key: str) -> tuple[ListedShard, int] | None:
        """The first row with this key."""
        for entry in entries:
            try:
                for row in self.find(entry, key):
                    return entry, row
            except (DataError, OutputError) as error:
                log.warning("%s cannot be searched to its end: %s", entry.url, error)
        return None

    def beneath(self, decoding: bool) -> ShardSet | None:
        """The shards that these refer to. :param decoding: their rows will be decoded"""
        return None


def undecodable(entry: ListedShard, sample: Sample) -> Iterator[Problem]:
    key = "" if sample.key is None else f"key {sample.key!r}, "
    for name, found in sample.fields.items():
        if found.error:
            yield entry.problem(BAD_SAMPLE, f"{key}field {name!r}: {found.error}", sample.row, sample.row)
