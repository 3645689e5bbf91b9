"""Work in threads, with the results in order. Arrow and NumPy release the GIL, and so does waiting for a file."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

MAX_PARSERS = 8  # more would wait for the one thread that reads, and hold a block each


def in_order(work: Callable[[T], R], values: Iterable[T], threads: int) -> Generator[R, None, None]:
    """`map`. An error of `values` comes after the results of all before it, and no thread outlives the generator."""
    if threads < 2:
        yield from map(work, values)
        return
    pool, coming = ThreadPoolExecutor(threads), iter(values)
    pending: deque[Future[R]] = deque()
    failure: Exception | None = None
    try:
        while True:
            try:
                pending.append(pool.submit(work, next(coming)))
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
    if failure:
        raise failure
