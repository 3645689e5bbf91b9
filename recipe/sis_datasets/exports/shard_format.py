"""What a format must answer that is a folder of shards with a card."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ..columns.features import Features
from ..outputs import BucketSplit
from ..outputs.corpus import ROLES
from .file_format import NamedBatch
from .names import Naming


class ShardRun(NamedTuple):
    """The rows of one split of one bucket, which fill shards of their own."""

    bucket: int
    split: str  # as it is stored
    published: str  # as the Hub accepts it
    rows: int
    size: int
    fingerprint: str


class ShardPlan(NamedTuple):
    """What all tasks must agree on."""

    identity: str
    features: Features  # of all runs
    runs: list[ShardRun]
    joined: Sequence[str] = ()  # the roles that get one column for all corpora


class ShardMark(NamedTuple):
    """A finished shard's mark."""

    name: str
    split: str
    rows: int
    size: int
    data_size: int  # of its rows in memory
    chunk: int  # the first row of the chunk that the next shard starts in
    fields: Features | None = None  # what a reader finds in it, where that varies with the rows


class ShardFeed:
    """A run's chunks from any row on. A shard takes of each as much as it has room for."""

    def __init__(self, chunks: Iterator[NamedBatch], row: int) -> None:
        self._chunks, self.row, self.data_size = chunks, row, 0
        self._chunk = next(chunks)

    @property
    def chunk_start(self) -> int:
        return self._chunk.first

    def peek(self) -> NamedBatch | None:
        """The rest of the current chunk, or None at the end."""
        while self.row >= self._chunk.first + self._chunk.rows:
            following = next(self._chunks, None)
            if following is None:
                return None
            self._chunk = following
        skip = self.row - self._chunk.first
        return NamedBatch(self.row, self._chunk.batch.slice(skip), self._chunk.names[skip:], self._chunk.fraction)

    def take(self, rows: int) -> None:
        self.data_size += self._chunk.batch.slice(self.row - self._chunk.first, rows).nbytes
        self.row += rows


class ShardFormat(Protocol):
    """A format of shards, with its options. It writes one bucket's chunks, and joins the finished shards."""

    @property
    def identity(self) -> str:
        """The format and the options that decide the bytes. Cards hold its digest, so its wording must stay."""

    def folder(self, split: str) -> str:
        """Where the split's shards lie."""

    def naming(self, source: BucketSplit) -> Naming | None:
        """The names, if they must be unique. Raises `SpecError` if a column is missing."""

    def roles(self) -> Sequence[str]:
        """Those for which no option names a column."""
        return ROLES

    def name(self, plan: ShardPlan, run: ShardRun, number: int) -> str:
        """Of this run's shard with that number."""

    def write(
        self, path: Path, feed: ShardFeed, source: BucketSplit, plan: ShardPlan, run: ShardRun, number: int
    ) -> Features | None:
        """Write one shard, with at least one row. Returns its `ShardMark.fields`."""

    def fields(
        self, chunks: Iterator[NamedBatch], source: BucketSplit, plan: ShardPlan, run: ShardRun
    ) -> Features | None:
        """What `write` returns for these rows. Release 0.2.0 has left shards without it."""
        return None

    def indexes(self, split: str) -> list[str]:
        """The names of the other files that `join` gives for it."""
        return []

    def join(self, plan: ShardPlan, splits: dict[str, list[ShardMark]]) -> tuple[dict[str, Any], dict[str, bytes]]:
        """The card's header, and any other files by name."""
