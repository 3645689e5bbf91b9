"""Work in threads, with the results in order. Arrow and NumPy release the GIL, and so does waiting for a file."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

MAX_PARSERS = 8  # more would wait for the one thread that reads, and hold a block each
_SLOW_SECONDS, _SLOW_IN_A_ROW, _AT_ONCE, _BETWEEN_TRIES = 0.0004, 4, 16, 4096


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


def threaded_where_slow(work: Callable[[T], R], values: Iterable[T]) -> Iterator[R]:
    """`map` for looks at files. Threads cost more than a cached file does, and far less than a shared file system."""
    coming, slow = iter(values), 0
    for value in coming:
        began = time.perf_counter()
        result = work(value)
        slow = slow + 1 if time.perf_counter() - began > _SLOW_SECONDS else 0
        yield result
        if slow == _SLOW_IN_A_ROW:
            yield from in_order(work, islice(coming, _BETWEEN_TRIES), _AT_ONCE)
            slow = 0
