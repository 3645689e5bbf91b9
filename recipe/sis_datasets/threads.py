"""Work in threads, with the results in order. Arrow and NumPy release the GIL, and so does waiting for a file."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_SLOW_SECONDS = 0.0004
_SLOW_IN_A_ROW = 4
_WAITING_THREADS = 32
_CALLS_BETWEEN_TRIES = 4096


class OrderedPool(Generic[T, R]):
    """Runs `work` on a few values at once. With fewer than two threads, it runs in the caller's."""

    def __init__(self, work: Callable[[T], R], threads: int) -> None:
        self._work, self._threads = work, threads
        self._pool = ThreadPoolExecutor(threads) if threads > 1 else None
        self._pending: deque[Future[R]] = deque()

    def __enter__(self) -> OrderedPool[T, R]:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def submit(self, value: T) -> list[R]:
        """Start on `value`. Once all threads are busy, this waits for the oldest result and returns it."""
        if not self._pool:
            return [self._work(value)]
        self._pending.append(self._pool.submit(self._work, value))
        return [self._pending.popleft().result()] if len(self._pending) > self._threads else []

    def rest(self) -> Iterator[R]:
        while self._pending:
            yield self._pending.popleft().result()


def in_order(work: Callable[[T], R], values: Iterable[T], threads: int) -> Generator[R, None, None]:
    """As `map`. An error of `values` comes after the results of all before it, and no thread outlives the generator."""
    coming = iter(values)
    with OrderedPool(work, threads) as pool:
        while True:
            try:
                value = next(coming)
            except StopIteration:
                break
            except Exception:
                yield from pool.rest()
                raise
            yield from pool.submit(value)
        yield from pool.rest()


def threaded_where_slow(
    work: Callable[[T], R], values: Iterable[T], was_slow: Callable[[R], bool] | None = None
) -> Iterator[R]:
    """
    As `map`, for looks at files. Threads cost more than a cached file does, and far less than a shared file system.

    :param was_slow: tells that from a result, where the time of the whole call does not
    """
    coming, slow_calls = iter(values), 0
    for value in coming:
        began = time.perf_counter()
        result = work(value)
        is_slow = was_slow(result) if was_slow else time.perf_counter() - began > _SLOW_SECONDS
        slow_calls = slow_calls + 1 if is_slow else 0
        yield result
        if slow_calls == _SLOW_IN_A_ROW:
            yield from in_order(work, islice(coming, _CALLS_BETWEEN_TRIES), _WAITING_THREADS)
            slow_calls = 0


def read_ahead(values: Iterator[T]) -> Generator[T, None, None]:
    """The same values. A thread gets the next one while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, values, None)
        while (value := coming.result()) is not None:
            coming = pool.submit(next, values, None)
            yield value
