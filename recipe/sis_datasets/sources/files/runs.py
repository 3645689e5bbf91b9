"""Cuts a text file's rows into runs by their characters alone, and finds its way back to a run after a kill."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ...columns.sift import PIECE_BYTES, PIECE_ROWS
from ..base import Reading
from .blocks import Block, Mark
from .notes import ScanNotes

_MARK_BYTES = 8 << 20


class Sized(Protocol):
    """A block whose rows are told apart."""

    @property
    def block(self) -> Block: ...

    @property
    def places(self) -> np.ndarray:
        """The line on which each row starts."""

    @property
    def sizes(self) -> np.ndarray: ...


S = TypeVar("S", bound=Sized)


class RowRange(NamedTuple):
    start: int
    stop: int


class RowRun(Generic[S]):
    """Consecutive rows of one or more blocks."""

    def __init__(self) -> None:
        self.parts: list[tuple[S, RowRange]] = []
        self.size = self.rows = 0

    def fill(self, sized: S, totals: np.ndarray, start: int) -> int:
        """Take the block's rows from `start` on while there is room, and return the first that is left."""
        before = int(totals[start - 1]) if start else 0
        filling = int(totals.searchsorted(before + PIECE_BYTES - self.size)) + 1
        stop = min(filling, start + PIECE_ROWS - self.rows, len(totals))
        self.parts.append((sized, RowRange(start, stop)))
        self.size += int(totals[stop - 1]) - before
        self.rows += stop - start
        return stop

    @property
    def is_full(self) -> bool:
        return self.size >= PIECE_BYTES or self.rows >= PIECE_ROWS

    def places(self) -> np.ndarray:
        return np.concatenate([sized.places[start:stop] for sized, (start, stop) in self.parts])

    @property
    def last_line(self) -> int:
        sized, part = self.parts[-1]
        return int(sized.places[part.stop - 1])

    @property
    def reached(self) -> int:
        return self.parts[-1][0].block.reached(self.last_line + 1)


def runs(reading: Reading, sized_from: Callable[[Mark | None], Iterable[S]]) -> Iterator[RowRun[S]]:
    """
    The runs that `sift.grouped` would make, without those before `reading.start`. So they depend neither on the blocks
    nor on where a resume begins.

    :param sized_from: the blocks from a mark on, or from the item's start
    """
    notes = ScanNotes(reading, "runs", reading.options)
    marks = [note for note in notes.read() if note[0] <= reading.start] if reading.start else []
    first_line, *start = max(marks, default=[0])
    noted = start[0] if start else 0

    def is_wanted(run: RowRun[S]) -> bool:
        """Also leaves a mark now and then."""
        nonlocal noted
        sized, part = run.parts[0]
        if sized.block.start.offset >= noted + _MARK_BYTES:
            noted = sized.block.start.offset
            notes.add([int(sized.places[part.start]), *sized.block.start])
        if run.last_line < reading.start:
            reading.reached = run.reached
        return run.last_line >= reading.start

    run: RowRun[S] = RowRun()
    try:
        for sized in sized_from(Mark(*start) if start else None):
            at, totals = int(sized.places.searchsorted(first_line)), np.cumsum(sized.sizes)
            while at < len(totals):
                at = run.fill(sized, totals, at)
                if run.is_full:
                    full, run = run, RowRun()
                    if is_wanted(full):
                        yield full
    except Exception:  # the rows before the damage come first
        if run.parts and is_wanted(run):
            yield run
        raise
    if run.parts and is_wanted(run):
        yield run
