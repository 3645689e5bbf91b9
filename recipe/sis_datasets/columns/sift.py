"""Values in runs of bounded size, and the search for the rows that spoil a run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ..bisection import Spoiled, bisect
from ..errors import BadValue, TypeConflict
from .rows import BadRow, Rows, concat
from .widen import TooWide

T = TypeVar("T")

PIECE_BYTES = 2 << 20
PIECE_ROWS = 65_536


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

    def attempt(rows: range) -> Rows:
        try:
            return make(rows.start, rows.stop)
        except (BadValue, TypeConflict) as error:
            raise Spoiled(error) from None

    def blame(row: int, error: Exception) -> Rows:
        return Rows.empty(bad=[BadRow(int(places[row]), str(error), key(row))])

    def join(rows: range, _: Exception, halves: list[Rows]) -> Rows:
        try:
            return concat(halves)
        except TooWide:
            raise
        except TypeConflict as error:
            where = f"between positions {places[rows[0]]} and {places[rows[-1]]}"
            raise TypeConflict(f"{error} {where}. No type holds both; declare `features`", error.column) from None

    return bisect(range(len(places)), attempt, blame, join) if len(places) else Rows.empty()


def with_bad(rows: Rows, bad: Sequence[BadRow]) -> Rows:
    return replace(rows, bad=tuple(sorted([*rows.bad, *bad], key=lambda row: row.place))) if bad else rows
