"""Cuts a bucket's rows into units. The cuts follow from the source and the spec alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from ..columns import buffers
from ..columns.features import Features
from ..columns.rows import ROW_BITS, ROW_MASK, Rows
from ..columns.widen import widen_all
from ..errors import TypeConflict
from ..store.model import Cursor

CALL_BYTES = 16 << 20  # the byte limit of a batched function's batch
_MAX_FILES = 128
_MAX_ROWS = 65_536
_BAD_ROW_BYTES = 256


class Part(NamedTuple):
    """Rows of one file."""

    rows: Rows
    size: int
    start: Cursor  # reading from here gives these rows first
    end: Cursor

    @classmethod
    def of(cls, rows: Rows, start: Cursor, end: Cursor) -> Part:
        return cls(rows, rows.table.nbytes + _BAD_ROW_BYTES * len(rows.bad), start, end)

    @property
    def is_empty(self) -> bool:
        return not len(self.rows) and not self.rows.bad

    def split(self, at: int) -> tuple[Part, Part]:
        first, rest = self.rows.split(at)
        place = int(rest.places[0])
        middle = Cursor(place >> ROW_BITS, place & ROW_MASK, self.start.ordinal + at, self.end.names)
        return Part.of(first, self.start, middle), Part.of(rest, middle, self.end)

    @property
    def ends_file(self) -> bool:
        return self.end.file != self.start.file


class Unit(NamedTuple):
    rows: Rows
    size: int
    end: Cursor
    fraction: float  # of its feed, roughly


def subdivided(rows: Rows, limit: int) -> Iterator[Rows]:
    """A piece in parts of at most about `limit` bytes."""
    if 2 * rows.table.nbytes > 3 * limit:
        edges = buffers.cuts(buffers.row_bytes(rows.table), limit)
        for start, stop in zip(edges, edges[1:-1]):
            first, rows = rows.split(stop - start)
            yield first
    yield rows


def whole_batches(parts: Iterable[Part], batch_size: int) -> Iterator[list[Part]]:
    """Groups of a multiple of `batch_size` rows, except at a file's end or the byte limit."""
    group: list[Part] = []
    rows = size = 0
    for part in parts:
        group.append(part)
        rows, size = rows + len(part.rows), size + part.size
        if rows >= batch_size and rows % batch_size and not part.ends_file:
            group[-1], rest = part.split(len(part.rows) - rows % batch_size)
            yield group
            group, rows, size = [rest], len(rest.rows), rest.size
        elif not rows % batch_size or part.ends_file or size >= CALL_BYTES:
            yield group
            group, rows, size = [], 0, 0
    if group:
        yield group


def gathered(groups: Iterable[list[Part]], limit: int) -> Iterator[list[Part]]:
    """Small groups share a unit, as long as their types can be widened into one."""
    unit: list[Part] = []
    features: Features = {}
    rows = size = 0
    for group in groups:
        more = sum(part.size for part in group)
        if unit and unit[-1].ends_file and size + more > limit:  # so that a shard seldom needs its neighbour's file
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
        rows, size = rows + sum(len(part.rows) for part in group), size + more
        if 2 * size >= limit or len(unit) >= _MAX_FILES or rows >= _MAX_ROWS:
            yield unit
            unit, features, rows, size = [], {}, 0, 0
    if unit:
        yield unit


def _widened(features: Features, group: list[Part]) -> Features:
    for part in group:
        if len(part.rows) and part.rows.features != features:
            features = widen_all(features, part.rows.features)
    return features
