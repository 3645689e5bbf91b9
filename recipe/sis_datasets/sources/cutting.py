"""One item's pieces as chunks: shaped as the spec asks, from a cursor on, and within a slice of the split."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..columns.features import Features
from ..columns.rows import ROW_BITS, ROW_MASK, Rows
from ..plan.found import Item
from ..store.model import Cursor
from .base import LOAD, WEIGHT
from .files.formats import MediaFolder
from .shaping import Shape
from .units import Chunk, subdivided

_NO_SLICE: list[Any] = [0, 0, 0, None]  # first file, end file, first row, end row
_NO_ROWS = Rows.empty()


class ChunkCutter:
    """Each chunk is held back until the next is cut, so that the last can end the item."""

    def __init__(self, shape: Shape, item: Item, at: Cursor) -> None:
        self._shape, self._item, self._at = shape, item, at
        own = (each for each in shape.slices or () if each[0] <= item.number < each[1])
        _, self._end_file, self._first, self._last = next(own, _NO_SLICE)
        self._held = Chunk(_NO_ROWS, 0, at, at)
        self.has_slice_ended = False

    def add(self, piece: Rows) -> list[Chunk]:
        shape, item, at, chunks = self._shape, self._item, self._at, []
        names = with_names(at.names, piece.features) if len(piece) else at.names
        for rows in subdivided(shape.apply(piece, item, len(names)), shape.unit_bytes):
            rows = _from(rows, (item.number << ROW_BITS) + at.row)
            ordinal = at.ordinal + len(rows) if shape.slices else 0
            after = rows.last_place
            end = Cursor(item.number, at.row if after < 0 else (after & ROW_MASK) + 1, ordinal, names)
            if shape.slices:
                rows, at = _within(rows, at, self._first, self._last)
            chunk = Chunk.of(rows, at, end, by_values=isinstance(shape.source, MediaFolder))
            at = self._at = end
            if self._held.is_empty:
                self._held = chunk  # also an empty one, for the columns of an item without rows
            elif chunk.is_empty:
                self._held = self._held._replace(end=end)
            else:
                chunks.append(self._held)
                self._held = chunk
            if self._last is not None and at.ordinal >= self._last:
                self.has_slice_ended = True
                break
        return chunks

    def last(self) -> Chunk:
        following = self._end_file if self.has_slice_ended else self._item.number + 1
        ordinal = 0 if following == self._end_file else self._at.ordinal
        return self._held._replace(end=Cursor(following, 0, ordinal, self._at.names))


def with_names(names: tuple[str, ...], features: Features) -> tuple[str, ...]:
    if tuple(features) == names:
        return names
    return tuple(name for name in dict.fromkeys([*names, *features]) if name not in (WEIGHT, LOAD))


def _from(rows: Rows, place: int) -> Rows:
    if (not len(rows) or rows.places[0] >= place) and not (rows.bad and rows.bad[0].place < place):
        return rows
    kept = rows.slice(int(rows.places.searchsorted(place)), len(rows))
    return replace(kept, bad=tuple(bad for bad in rows.bad if bad.place >= place))


def _within(rows: Rows, at: Cursor, first: int, last: int | None) -> tuple[Rows, Cursor]:
    """The rows inside a slice of the split, and the cursor moved past those before it."""
    if last is not None and last - at.ordinal < len(rows):
        rows = rows.split(max(last - at.ordinal, 0))[0]
    skipped = min(max(first - at.ordinal, 0), len(rows))
    return replace(rows.slice(skipped, len(rows)), bad=rows.bad), at._replace(ordinal=at.ordinal + skipped)
