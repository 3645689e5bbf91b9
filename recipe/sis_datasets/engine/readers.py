"""The processes that read a pass's small files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager

from ..sources.files.base import MAX_PARSERS
from .run import BucketRun, Pass
from .workers import SpareWorkers


@contextmanager
def readers(task: BucketRun, one: Pass) -> Iterator[None]:
    count = min(task.job.workers.processes, MAX_PARSERS)
    if count < 2 or not one.source or not one.source.chunker.gains_by_readers(one.source.items):
        yield
        return
    chunker = one.source.chunker
    with task.reporter.paused():
        pool = SpareWorkers(chunker.packed, count)
    chunker.reader = pool.call
    try:
        with closing(pool):
            yield
    finally:
        chunker.reader = None
