"""Cuts a bucket's rows into units. The cuts follow from the source and the spec alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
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


class Unit(NamedTuple):
    rows: Rows
    size: int
    end: Cursor
    fraction: float  # of its feed, roughly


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


def whole_batches(chunks: Iterable[Chunk], batch_size: int) -> Iterator[list[Chunk]]:
    """Groups of a multiple of `batch_size` rows, except at a file's end or the byte limit."""
    group: list[Chunk] = []
    rows = size = 0
    for chunk in chunks:
        group.append(chunk)
        rows, size = rows + len(chunk.rows), size + chunk.size
        if rows >= batch_size and rows % batch_size and not chunk.ends_item:
            group[-1], rest = chunk.split(len(chunk.rows) - rows % batch_size)
            yield group
            group, rows, size = [rest], len(rest.rows), rest.size
        elif not rows % batch_size or chunk.ends_item or size >= CALL_BYTES:
            yield group
            group, rows, size = [], 0, 0
    if group:
        yield group


def gathered(groups: Iterable[list[Chunk]], limit: int) -> Iterator[list[Chunk]]:
    """Small groups share a unit, as long as their types can be widened into one."""
    unit: list[Chunk] = []
    features: Features = {}
    rows = size = 0
    for group in groups:
        more = sum(chunk.size for chunk in group)
        if unit and unit[-1].ends_item and size + more > limit:  # so that a shard seldom needs its neighbour's file
            yield unit
            unit, features, rows, size = [], {}, 0, 0
        try:
            features = _widened(features, group)
        except TypeConflict:  # the writer names both files, unless a function removes the conflict
            if unit:
                yield unit
            unit, rows, size = [], 0, 0
            with suppress(TypeConflict):  # within one file: joining the unit reports it
                features = _widened({}, group)
        unit += group
        rows, size = rows + sum(len(chunk.rows) for chunk in group), size + more
        if 2 * size >= limit or len(unit) >= _MAX_FILES or rows >= _MAX_ROWS:
            yield unit
            unit, features, rows, size = [], {}, 0, 0
    if unit:
        yield unit


def _widened(features: Features, group: list[Chunk]) -> Features:
    for chunk in group:
        if len(chunk.rows) and chunk.rows.features != features:
            features = widen_all(features, chunk.rows.features)
    return features
