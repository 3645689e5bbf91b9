"""Cuts a bucket's rows into units. The cuts follow from the source and the spec alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ..columns import buffers
from ..columns.features import Features
from ..columns.rows import ROW_BITS, ROW_MASK, Rows
from ..columns.widen import widen_all
from ..errors import TypeConflict
from ..store.model import Cursor
from .base import WEIGHT

CALL_BYTES = 16 << 20  # the byte limit of a batched function's batch
_MAX_FILES = 128
_MAX_ROWS = 65_536
_BAD_ROW_BYTES = 256


class Chunk(NamedTuple):
    """Consecutive rows of one item."""

    rows: Rows
    size: int
    start: Cursor  # reading from here gives these rows first
    end: Cursor
    sliced: tuple[Rows, int] | None = None  # the rows of many small items, and where these begin among them

    @classmethod
    def of(cls, rows: Rows, start: Cursor, end: Cursor, *, by_values: bool = False) -> Chunk:
        """:param by_values: for rows whose buffers depend on which others were read along with them"""
        size = int((buffers.row_bytes(rows.table) + _weights(rows)).sum()) if by_values else _size(rows)
        return cls(rows, size + _BAD_ROW_BYTES * len(rows.bad), start, end)

    @property
    def is_empty(self) -> bool:
        return not len(self.rows) and not self.rows.bad

    def split(self, at: int) -> tuple[Chunk, Chunk]:
        first, rest = self.rows.split(at)
        place = int(rest.places[0])
        middle = Cursor(place >> ROW_BITS, place & ROW_MASK, self.start.ordinal + at, self.end.names)
        return Chunk.of(first, self.start, middle), Chunk.of(rest, middle, self.end)

    @property
    def ends_item(self) -> bool:
        return self.end.file != self.start.file


class ItemRows(NamedTuple):
    """What a unit has of one item."""

    number: int
    good: int
    bad: int
    features: Features | None  # of those rows alone. None if they conflict


class FileStamps(NamedTuple):
    """Stand for the files that a unit's rows name, since a function's result may depend on those."""

    places: np.ndarray  # of all rows
    stamps: np.ndarray  # as digests
    paths: frozenset[str] = frozenset()

    def of(self, rows: Rows) -> np.ndarray:
        """A row whose origin is hidden may depend on any of the files."""
        own = self.stamps[np.searchsorted(self.places, rows.places)]
        return own if rows.spans is None else np.where(rows.spans[:, None] == 0, own, self.stamps.sum(axis=0))


class Unit(NamedTuple):
    rows: Rows
    size: int
    end: Cursor
    fraction: float  # of its feed, roughly
    items: Sequence[ItemRows] = ()
    reused: Any = None  # a `Reused` result, where the unit has no rows to work on
    stamps: FileStamps | None = None


def items_in(chunks: list[Chunk]) -> list[ItemRows]:
    found: dict[int, ItemRows] = {}
    for chunk in chunks:
        number, rows = chunk.start.file, chunk.rows
        _, good, bad, features = found.get(number) or (0, 0, 0, {})
        try:
            if features is not None and len(rows):
                features = _widened(features, [chunk]) if good else rows.features
        except TypeConflict:
            features = None
        found[number] = ItemRows(number, good + len(rows), bad + len(rows.bad), features)
    return list(found.values())


def rows_in(chunks: list[Chunk]) -> Iterator[Rows]:
    """Neighbouring slices come as one, which saves copying them together."""
    for _, run in groupby(chunks, lambda chunk: id(chunk.sliced[0] if chunk.sliced else chunk)):
        first, *others = run
        if first.sliced and others:
            whole, start = first.sliced
            yield whole.slice(start, start + sum(len(chunk.rows) for chunk in (first, *others)))
        else:
            yield first.rows


def _weights(rows: Rows) -> Any:
    return buffers.values_of(buffers.one_chunk(rows.table[WEIGHT]), np.int64) if WEIGHT in rows.features else 0


def _size(rows: Rows) -> int:
    return rows.table.nbytes + (int(_weights(rows).sum()) if WEIGHT in rows.features else 0)


def subdivided(rows: Rows, limit: int) -> Iterator[Rows]:
    """A piece in chunks of at most about `limit` bytes."""
    if len(rows) > 1 and 2 * _size(rows) > 3 * limit:
        edges = buffers.cuts(buffers.row_bytes(rows.table) + _weights(rows), limit)
        for start, stop in zip(edges, edges[1:-1]):
            first, rows = rows.split(stop - start)
            yield first
    yield rows


class UnitCutter:
    """
    Collects chunks into units. Chunks are first put into groups of a multiple of `batch_size` rows, except at a file's
    end or the byte limit. Small groups then share a unit, as long as their types can be widened into one.

    :param scale: how many times the usual size a unit has
    """

    def __init__(self, batch_size: int, unit_bytes: int, scale: int = 1) -> None:
        self._batch_size, self._limit, self._most_files = batch_size, scale * unit_bytes, scale * _MAX_FILES
        self._group, self._unit = _Chunks(), _Chunks()
        self._features: Features = {}
        self._finished: list[list[Chunk]] = []

    def add(self, chunk: Chunk) -> list[list[Chunk]]:
        """The chunks of each unit that is now whole."""
        rows = self._group.rows + len(chunk.rows)
        spare = rows % self._batch_size
        if rows >= self._batch_size and spare and not chunk.ends_item:
            first, rest = chunk.split(len(chunk.rows) - spare)
            self._group.add(first)
            self._end_group()
            self._group.add(rest)
        else:
            self._group.add(chunk)
            if not spare or chunk.ends_item or self._group.size >= CALL_BYTES:
                self._end_group()
        finished, self._finished = self._finished, []
        return finished

    def rest(self) -> list[list[Chunk]]:
        if self._group.chunks:
            self._end_group()
        self._end_unit()
        return self._finished

    def _end_group(self) -> None:
        group, self._group, last = self._group, _Chunks(), self._unit.chunks[-1:]
        if last and last[0].ends_item and self._unit.size + group.size > self._limit:
            self._end_unit()  # so that a shard seldom needs its neighbour's file
        try:
            self._features = _widened(self._features, group.chunks)
        except TypeConflict:  # the writer names both files, unless a function removes the conflict
            before = self._features
            self._end_unit()
            try:
                self._features = _widened({}, group.chunks)
            except TypeConflict:  # within one file: joining the unit reports it
                self._features = before
        unit = self._unit
        for chunk in group.chunks:
            unit.add(chunk)
        if 2 * unit.size >= self._limit or len(unit.chunks) >= self._most_files or unit.rows >= _MAX_ROWS:
            self._end_unit()

    def _end_unit(self) -> None:
        if self._unit.chunks:
            self._finished.append(self._unit.chunks)
        self._unit, self._features = _Chunks(), {}


class _Chunks:
    def __init__(self) -> None:
        self.chunks: list[Chunk] = []
        self.rows = self.size = 0

    def add(self, chunk: Chunk) -> None:
        self.chunks.append(chunk)
        self.rows += len(chunk.rows)
        self.size += chunk.size


def _widened(features: Features, group: list[Chunk]) -> Features:
    for chunk in group:
        if len(chunk.rows) and chunk.rows.features != features:
            features = widen_all(features, chunk.rows.features)
    return features
