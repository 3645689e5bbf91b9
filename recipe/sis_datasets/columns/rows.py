"""A run of rows with their types, their places in the source, and the bad rows between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from . import buffers
from .cast import cast_table
from .features import Features, same
from .widen import widen_all

# A place is one int64: the file's number in its split, then the row, sample or line in that file.
ROW_BITS = 40
ROW_MASK = (1 << ROW_BITS) - 1
LOST = -1  # as a span: a function has hidden where the row came from
_MANY_PARTS = 8


@dataclass(frozen=True)
class BadRow:
    """A row that was left out. `file` and `position` are filled in where the source is known."""

    place: int
    error: str
    key: str | None = None
    traceback: str | None = None
    kind: str = "data"  # data, function, crash, or file for the unread rest of a damaged file
    file: str = ""
    position: str = ""
    unread: int = 0  # for the kind `file`: the source bytes that are lost with it

    def __str__(self) -> str:
        key = "" if self.key is None else f", key {self.key!r}"
        return f"{self.file}, {self.position}{key}: {self.error}"


@dataclass(frozen=True)
class Rows:
    table: pa.Table
    features: Features
    places: np.ndarray
    spans: np.ndarray | None = None  # a row came from somewhere in places[i] .. places[i] + spans[i]
    bad: tuple[BadRow, ...] = ()
    keys: list[str] | None = field(default=None, repr=False)  # of tar samples
    format: str | None = None  # as a transform set it for map_func

    def __len__(self) -> int:
        return len(self.places)

    @property
    def last_place(self) -> int:
        """Of a good or a bad row; -1 if there is none."""
        return max(int(self.places[-1]) if len(self.places) else -1, self.bad[-1].place if self.bad else -1)

    @classmethod
    def empty(cls, features: Features | None = None, bad: Sequence[BadRow] = ()) -> Rows:
        table = cast_table(pa.Table.from_arrays([], names=[]), features or {})
        return cls(table, features or {}, np.empty(0, np.int64), bad=tuple(bad))

    def slice(self, start: int, stop: int) -> Rows:
        """These rows, without the bad ones."""
        part = slice(start, stop)
        spans = None if self.spans is None else self.spans[part]
        table = self.table.slice(start, stop - start)
        return Rows(table, self.features, self.places[part], spans, (), self.keys and self.keys[part], self.format)

    def split(self, at: int) -> tuple[Rows, Rows]:
        """The rows before `at` and the rest, each with the bad rows that lie among them."""
        border = self.places[at] if at < len(self) else np.iinfo(np.int64).max
        first = replace(self.slice(0, at), bad=tuple(bad for bad in self.bad if bad.place < border))
        return first, replace(self.slice(at, len(self)), bad=self.bad[len(first.bad) :])

    def derive(self, table: pa.Table, features: Features, parents: np.ndarray | None) -> Rows:
        """New rows, each made of the row `parents[i]` of these. With None, of any of them."""
        if parents is not None:
            keys = self.keys and [self.keys[i] for i in parents]
            return Rows(
                table, features, self.places[parents], None if self.spans is None else self.spans[parents], keys=keys
            )
        count = table.num_rows
        if len(self) == 1 or not count:
            return self.derive(table, features, np.zeros(count, np.int64))
        first, last = self.places.min(), (self.places + (0 if self.spans is None else self.spans)).max()
        lost = first >> ROW_BITS != last >> ROW_BITS or (self.spans is not None and (self.spans == LOST).any())
        return Rows(table, features, np.full(count, first), np.full(count, LOST if lost else last - first))

    def take(self, indices: np.ndarray) -> Rows:
        return self.derive(self.table.take(buffers.numbers(indices)), self.features, indices)

    def file_cuts(self) -> list[int]:
        """0, each row at which another file begins, and the length."""
        return [0, *(np.flatnonzero(np.diff(self.places >> ROW_BITS)) + 1).tolist(), len(self)]

    def file_with(self, place: str) -> int:
        """The number of the first file that has a value in a column, or in a field such as ``meta.age``."""
        cuts = self.file_cuts()
        for start, stop in zip(cuts, cuts[1:-1]):
            part = self.table.slice(start, stop - start)
            if any(_filled(chunk, name, place) for name in part.column_names for chunk in part[name].chunks):
                return int(self.places[start]) >> ROW_BITS
        return int(self.places[-1]) >> ROW_BITS

    def key(self, index: int) -> str | None:
        """What a person would call this row."""
        if self.keys:
            return self.keys[index]
        for name in ("__key__", "id", "key", "path"):
            if name in self.features and isinstance(found := self.table[name][index].as_py(), str | int):
                return str(found)
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        # Arrow's own pickling would copy the whole buffers behind a slice.
        # Measured first, since a growing buffer is copied again and again.
        _write(self.table, measure := pa.MockOutputStream())
        _write(self.table, pa.FixedSizeBufferWriter(data := pa.allocate_buffer(measure.size())))
        rest = (self.features, self.places, self.spans, self.bad, self.keys, self.format)
        return _restore, (data, rest)


def _filled(array: pa.Array, name: str, place: str) -> bool:
    if not f"{place}.".startswith(f"{name}."):
        return False
    if buffers.is_list(array.type):
        return _filled(array.flatten(), name, place)
    if name == place or not pa.types.is_struct(array.type):
        return array.null_count < len(array)
    return any(_filled(child, f"{name}.{field.name}", place) for field, child in zip(array.type, array.flatten()))


def _write(table: pa.Table, sink: pa.NativeFile) -> None:
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)


def _restore(data: pa.Buffer, rest: tuple[Any, ...]) -> Rows:
    return Rows(pa.ipc.open_stream(data).read_all(), *rest)


def concat(parts: Sequence[Rows], features: Features | None = None) -> Rows:
    """All rows in order, with their types widened unless `features` gives the result of that."""
    if len(parts) == 1 and features is None:
        return parts[0]
    full = [part for part in parts if len(part)]
    if features is None:
        features = {}
        for part in full or parts:
            features = features if part.features == features else widen_all(features, part.features)
    bad = tuple(sorted((bad for part in parts for bad in part.bad), key=lambda row: row.place))
    if not full:
        return Rows.empty(features, bad)
    tables = [p.table if same(p.features, features) else _widened(p, features) for p in full]
    try:
        table = pa.concat_tables(tables)
    except pa.ArrowInvalid:  # one feature in several Arrow types
        table = pa.concat_tables([cast_table(table, features) for table in tables])
    if len(tables) > _MANY_PARTS and table.num_rows < _MANY_PARTS * len(tables):
        table = table.combine_chunks()  # or every later step would loop over them
    spans = None
    if any(part.spans is not None for part in full):
        spans = np.concatenate([np.zeros(len(p), np.int64) if p.spans is None else p.spans for p in full])
    keys = [key for part in full for key in part.keys or ()] if all(part.keys for part in full) else None
    places = np.concatenate([part.places for part in full])
    return Rows(table, features, places, spans, bad, keys, full[0].format)


def _widened(rows: Rows, features: Features) -> pa.Table:
    # A table without columns has no length of its own.
    table = rows.table if rows.features else pa.Table.from_arrays([pa.nulls(len(rows))], names=["\0"])
    return cast_table(table, features)
