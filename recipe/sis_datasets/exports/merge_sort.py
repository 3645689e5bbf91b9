"""Sorts more tuples than memory holds."""

from __future__ import annotations

import heapq
import marshal
import os
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

RUN_ROWS = 50_000  # are sorted in memory
_BLOCK_ROWS = 500  # of each run are in memory while they are merged


def merge_sorted(rows: Iterable[tuple[Any, ...]], scratch: Path) -> Iterator[tuple[Any, ...]]:
    """
    As `sorted`, for plain tuples of plain values. All rows are taken before this returns.

    :param scratch: a folder for a file that has no name
    """
    coming = iter(rows)
    run = sorted(islice(coming, RUN_ROWS))
    if len(run) < RUN_ROWS:
        return iter(run)
    file, runs = tempfile.TemporaryFile(dir=scratch), []
    try:
        while run:
            runs.append([_append(file, run[at : at + _BLOCK_ROWS]) for at in range(0, len(run), _BLOCK_ROWS)])
            run.clear()
            run = sorted(islice(coming, RUN_ROWS))
        file.flush()
    except BaseException:
        file.close()
        raise
    return _merged(file, runs)


def _append(file: IO[bytes], rows: list[tuple[Any, ...]]) -> tuple[int, int]:
    return file.tell(), file.write(marshal.dumps(rows, 2))


def _merged(file: IO[bytes], runs: list[list[tuple[int, int]]]) -> Iterator[tuple[Any, ...]]:
    def rows_of(blocks: list[tuple[int, int]]) -> Iterator[tuple[Any, ...]]:
        for offset, size in blocks:
            yield from marshal.loads(os.pread(file.fileno(), size, offset))

    with file:
        yield from heapq.merge(*map(rows_of, runs))
