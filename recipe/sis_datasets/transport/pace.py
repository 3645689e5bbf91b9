"""When a request may be sent: so many at once, fewer after a 429, and not by all tasks in the same second."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from .stop import Stop

CONNECTIONS = 16
_SECONDS_TO_RAISE = 5.0
_STARTS_PER_SECOND, _LONGEST_START = 20, 60


@dataclass
class _Start:
    delay: float = 0.0
    at: float | None = None  # set by the first request


_start = _Start()


def stagger(position: int) -> None:
    """Tell this process's place among tasks that may start together. It delays the first request to the Hub."""
    _start.delay = position / _STARTS_PER_SECOND % _LONGEST_START


def await_start(stop: Stop) -> None:
    # Counted from the first request, since tasks that waited for one plan all go on in the same moment.
    now = time.monotonic()
    _start.at = _start.at or now + _start.delay
    if _start.at > now:
        stop.wait(_start.at - now)


@dataclass(order=True)
class _Waiter:
    rank: tuple[int, int]
    arrival: int
    woken: threading.Event = field(default_factory=threading.Event, compare=False)


class Gate:
    """Admits a task's requests, the lowest rank first. A 429 halves their number, and successes raise it again."""

    def __init__(self, connections: int) -> None:
        self._most = self._limit = connections
        self._busy = 0
        self._closed_until = self._slowed_at = self._raised_at = 0.0
        self._waiting: list[_Waiter] = []
        self._lock, self._arrivals = threading.RLock(), itertools.count()

    @contextmanager
    def slot(self, name: str, rank: tuple[int, int], stop: Stop) -> Iterator[None]:
        waiter = _Waiter(rank, next(self._arrivals))
        with self._lock:
            self._waiting.append(waiter)
        try:
            with stop.calling(waiter.woken.set):
                self._wait(waiter, name, stop)
        finally:
            with self._lock:
                self._waiting.remove(waiter)
                self._wake_first()
        try:
            yield
        finally:
            with self._lock:
                self._busy -= 1
                self._wake_first()

    def _wait(self, waiter: _Waiter, name: str, stop: Stop) -> None:
        while True:
            waiter.woken.clear()
            stop.check(name)
            with self._lock:
                closed_for = self._closed_until - time.monotonic()
                if closed_for <= 0 and self._busy < self._limit and min(self._waiting) is waiter:
                    self._busy += 1
                    return
            waiter.woken.wait(closed_for if closed_for > 0 else None)

    def _wake_first(self) -> None:
        if self._waiting and self._busy < self._limit:
            min(self._waiting).woken.set()

    def slow_down(self, sent_at: float, pause: float) -> None:
        """Requests that were under way together count as one refusal."""
        with self._lock:
            now = time.monotonic()
            self._closed_until = max(self._closed_until, now + pause)
            if sent_at >= self._slowed_at:
                self._limit, self._slowed_at = max(self._limit // 2, 1), now

    def succeeded(self) -> None:
        """One more connection every few seconds. Faster, a server with a fixed limit would refuse all the time."""
        with self._lock:
            now = time.monotonic()
            if self._limit < self._most and now >= max(self._closed_until, self._raised_at) + _SECONDS_TO_RAISE:
                self._limit, self._raised_at = self._limit + 1, now
                self._wake_first()
