"""What the readers share.

A reader yields `Rows` whose places count within the file. It must cut a file into the same pieces on every read,
and may leave out those that end before `Reading.start`. A damaged row is a `BadRow`; damage that ends the file
is raised as `DataError`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from ...columns.build import build_table
from ...columns.features import Features
from ...columns.rows import BadRow, Rows, concat
from ...errors import BadValue, TypeConflict
from ...transport.source import SourceFile

T = TypeVar("T")

PIECE_BYTES = 2 << 20
PIECE_ROWS = 65_536

# The limits that docs/formats.md states.
MAX_MEMBER = 2_000_000_000
MAX_UNPACKED_MEMBER = 256 << 20
MAX_LINE = 64 << 20
MAX_JSON_VALUE = 256 << 20
MAX_RATIO, RATIO_FREE_BYTES = 2000, 4 << 30


@dataclass
class Reading:
    path: str  # on local disk
    file: SourceFile
    options: Mapping[str, Any] = field(default_factory=dict)
    features: Features | None = None
    columns: Sequence[str] | None = None
    start: int = 0
    spellings: dict[str, str] = field(default_factory=dict)  # each column's name as first seen, by its lower case
    fetch: Callable[[SourceFile], str] = lambda file: file.url  # for files that this one refers to
    shared: dict[Any, Any] = field(default_factory=dict)  # lives from file to file
    piece_bytes: int = PIECE_BYTES  # for rows that are large

    def spelled(self, name: str) -> str:
        return self.spellings.setdefault(name.lower(), name)

    def wants(self, column: str) -> bool:
        return self.columns is None or column in self.columns


def grouped(items: Iterable[T], size: Callable[[T], int], limit: int = PIECE_BYTES) -> Iterator[list[T]]:
    """Items in runs of about `limit` bytes. What was read before an error comes out before that error."""
    run: list[T] = []
    total = 0
    try:
        for item in items:
            run.append(item)
            total += size(item)
            if total >= limit or len(run) >= PIECE_ROWS:
                full, run, total = run, [], 0
                yield full
    except Exception:
        if run:
            yield run
        raise
    if run:
        yield run


def sifted(
    make: Callable[[int, int], Rows], places: Sequence[int] | np.ndarray, key: Callable[[int], str | None]
) -> Rows:
    """`make(start, stop)` over all rows. Where it raises `BadValue`, halving finds the rows that are to blame."""

    def part(start: int, stop: int) -> Rows:
        try:
            return make(start, stop)
        except (BadValue, TypeConflict) as error:
            if stop - start == 1:
                return Rows.empty(bad=[BadRow(int(places[start]), str(error), key(start))])
        middle = (start + stop) // 2
        halves = part(start, middle), part(middle, stop)
        try:
            return concat(halves)
        except TypeConflict as error:
            where = f"between positions {places[start]} and {places[stop - 1]}"
            raise TypeConflict(f"{error} {where}. No type holds both; declare `features`", error.column) from None

    return part(0, len(places)) if len(places) else Rows.empty()


def from_records(
    reading: Reading, records: Sequence[Mapping[str, Any]], places: Sequence[int], bad: Sequence[BadRow] = ()
) -> Rows:
    if reading.columns is not None:
        records = [{name: item for name, item in record.items() if name in reading.columns} for record in records]

    def make(start: int, stop: int) -> Rows:
        return Rows(*build_table(records[start:stop], reading.features), np.array(places[start:stop], np.int64))

    return with_bad(sifted(make, places, lambda index: None), bad)


def with_bad(rows: Rows, bad: Sequence[BadRow]) -> Rows:
    return replace(rows, bad=tuple(sorted([*rows.bad, *bad], key=lambda row: row.place))) if bad else rows
