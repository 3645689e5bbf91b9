"""The processes that read a pass's small files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from queue import SimpleQueue

from ..plan.found import Item
from ..sources.files.base import MAX_PARSERS
from ..sources.packing import Packed
from .run import BucketRun, Pass
from .workers import ProcessPool, WorkerDied


@contextmanager
def readers(task: BucketRun, one: Pass) -> Iterator[None]:
    """They are only a shortcut: what fails in one is read again by the task, which then tells what is wrong."""
    count = min(task.job.workers.processes, MAX_PARSERS)
    if count < 2 or not one.source or not one.source.chunker.gains_by_readers(one.source.items):
        yield
        return
    chunker, idle = one.source.chunker, SimpleQueue[int]()

    def serve(items: list[Item], rank: int) -> Packed | None:
        with suppress(Exception):
            return chunker.packed(items)
        return None

    def ask(items: list[Item]) -> Packed | None:
        rank = idle.get()
        try:
            return pool.call(rank, items)
        except WorkerDied:
            return None
        finally:
            idle.put(rank)

    with task.reporter.paused():
        pool = ProcessPool(serve, 1)
    for rank in range(count):
        idle.put(rank)
    chunker.reader = ask
    try:
        with closing(pool):
            yield
    finally:
        chunker.reader = None
