"""A view's rows in their order, a window at a time."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from math import inf
from pathlib import Path

import pyarrow as pa

from ...store.writer import BATCH_BYTES
from . import sorting
from .gathering import TooLarge
from .picking import Fragment
from .references import Referring

WINDOW_BYTES = 64 << 20
_MAX_BATCH_ROWS = 65_536
_MAX_WINDOW_ROWS = 1 << 18
_OVERSIZE = 3  # times `WINDOW_BYTES`: rows can be far above the mean, as after a sort by duration

Range = tuple[int, int]


class Cuts:
    """Where batches and windows end, for rows of about `row_bytes`."""

    def __init__(self, row_bytes: int) -> None:
        self.row_bytes = row_bytes
        self.batch = min(max(BATCH_BYTES // row_bytes, 1), _MAX_BATCH_ROWS)
        self.window = self.batch * max(min(WINDOW_BYTES // row_bytes, _MAX_WINDOW_ROWS) // self.batch, 1)

    def windows(self, start: int, stop: int) -> list[Range]:
        return [(first, min(first + self.window, stop)) for first in range(start, stop, self.window)]


def even_edges(rows: int, count: int) -> list[int]:
    """Of `count` consecutive parts whose sizes differ by at most one, the larger ones first."""
    size, larger = divmod(rows, count)
    return [number * size + min(number, larger) for number in range(count + 1)]


def batches_of(rows: Referring, columns: Sequence[str], start: int = 0) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each batch with its first row's number, from the one that holds row `start`."""
    cuts = Cuts(rows.resolver.row_bytes(columns))
    windows = [window for window in cuts.windows(0, rows.rows) if window[1] > start]
    yield from in_windows(rows, columns, windows, cuts)


def in_windows(
    rows: Referring, columns: Sequence[str], windows: list[Range], cuts: Cuts
) -> Iterator[tuple[int, pa.RecordBatch]]:
    if not sorting.pays(rows, windows, cuts.row_bytes):
        for window in windows:
            yield from _direct(rows, columns, window, cuts.batch)
        return
    with tempfile.TemporaryDirectory(prefix="sis-datasets-") as scratch:
        sorting.write(rows, rows.resolver.outer(columns), windows, cuts.row_bytes, Path(scratch))
        for number, window in enumerate(windows):
            yield from cut(rows, columns, window, cuts.batch, list(sorting.read(Path(scratch), number)))


def _direct(rows: Referring, columns: Sequence[str], window: Range, step: int) -> Iterator[tuple[int, pa.RecordBatch]]:
    start, stop = window
    limit = _OVERSIZE * WINDOW_BYTES if stop - start > step else inf
    try:
        fragments = list(rows.resolver.fragments(rows.references(start, stop), rows.resolver.outer(columns), limit))
    except TooLarge:
        pass
    else:
        yield from cut(rows, columns, window, step, fragments)
        return
    middle = start + step * max((stop - start) // step // 2, 1)
    yield from _direct(rows, columns, (start, middle), step)
    yield from _direct(rows, columns, (middle, stop), step)


def cut(
    rows: Referring, columns: Sequence[str], window: Range, step: int, fragments: list[Fragment]
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """A window's batches. `fragments` is emptied, to free its memory."""
    start, stop = window
    gathered = rows.resolver.window(fragments, stop - start, columns)
    fragments.clear()
    for first in range(start, stop, step):
        yield first, gathered.batch(first - start, min(first + step, stop) - start)
