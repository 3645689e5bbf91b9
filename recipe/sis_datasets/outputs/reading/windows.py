"""A view's rows in their order, a window at a time."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from math import inf
from pathlib import Path

import numpy as np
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

    def edges(self, start: int, stop: int) -> np.ndarray:
        """Where the batches of these rows begin, and `stop`."""
        return np.append(np.arange(start, stop, self.batch), stop)

    def windows(self, edges: np.ndarray) -> list[np.ndarray]:
        """The edges of each window's batches."""
        found, first = [], 0
        while first < len(edges) - 1:
            last = max(int(np.searchsorted(edges, edges[first] + self.window, "right")) - 1, first + 1)
            found.append(edges[first : last + 1])
            first = last
        return found


def range_of(window: np.ndarray) -> Range:
    return int(window[0]), int(window[-1])


def even_edges(rows: int, count: int) -> list[int]:
    """Of `count` consecutive parts whose sizes differ by at most one, the larger ones first."""
    size, larger = divmod(rows, count)
    return [number * size + min(number, larger) for number in range(count + 1)]


def batches_of(rows: Referring, columns: Sequence[str], start: int = 0) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each batch with its first row's number, from the one that holds row `start`."""
    cuts = Cuts(rows.resolver.row_bytes(columns))
    return batches_between(rows, columns, cuts.edges(start - start % cuts.batch, rows.rows))


def batches_between(
    rows: Referring, columns: Sequence[str], edges: np.ndarray, row_bytes: int | None = None
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """A batch from each of these rows up to the next."""
    row_bytes = row_bytes or rows.resolver.row_bytes(columns)
    windows = Cuts(row_bytes).windows(edges)
    ranges = list(map(range_of, windows))
    if not sorting.pays(rows, ranges, row_bytes):
        for window in windows:
            yield from _direct(rows, columns, window)
        return
    with tempfile.TemporaryDirectory(prefix="sis-datasets-") as scratch:
        sorting.write(rows, rows.resolver.outer(columns), ranges, row_bytes, Path(scratch))
        for number, window in enumerate(windows):
            yield from cut(rows, columns, window, list(sorting.read(Path(scratch), number)))


def _direct(rows: Referring, columns: Sequence[str], window: np.ndarray) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Reads the rows where they lie. A window that turns out too large is read in halves."""
    waiting = [window]
    while waiting:
        window = waiting.pop()
        limit = _OVERSIZE * WINDOW_BYTES if len(window) > 2 else inf
        references = rows.references(*range_of(window))
        try:
            fragments = list(rows.resolver.fragments(references, rows.resolver.outer(columns), limit))
        except TooLarge:
            middle = (len(window) - 1) // 2
            waiting += [window[middle:], window[: middle + 1]]
        else:
            yield from cut(rows, columns, window, fragments)


def cut(
    rows: Referring, columns: Sequence[str], window: np.ndarray, fragments: list[Fragment]
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """A window's batches. `fragments` is emptied, to free its memory."""
    (start, stop), edges = range_of(window), window.tolist()
    gathered = rows.resolver.window(fragments, stop - start, columns)
    fragments.clear()
    for first, end in zip(edges, edges[1:]):
        yield first, gathered.batch(first - start, end - start)
