"""The one retry loop behind every source."""

from __future__ import annotations

import logging
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from ..errors import SourceError
from ..redact import redact
from ..spec import RetryPolicy
from .stop import Stop

T = TypeVar("T")
log = logging.getLogger("sis_datasets")
_FIRST_WAIT = 0.1
_jitter = random.Random()  # the user's seeded stream of numbers stays untouched


class Transient(Exception):
    """A fault that may pass. `wait` is the pause that the server asked for, and `throttled` means: ask less."""

    def __init__(self, cause: str, wait: float = 0, *, throttled: bool = False) -> None:
        super().__init__(redact(cause))
        self.wait, self.throttled = wait, throttled


@dataclass
class NetworkCost:
    """What the network cost, summed over threads."""

    retries: int = 0
    seconds_lost: float = 0.0
    bytes_fetched: int = 0
    _lost_until: float = 0.0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, retries: int = 0, bytes_fetched: int = 0) -> None:
        with self._lock:
            self.retries += retries
            self.bytes_fetched += bytes_fetched

    def lose(self, since: float, until: float) -> None:
        """Count a retry. Time that several connections lose together counts once."""
        with self._lock:
            self.retries += 1
            self.seconds_lost += max(until - max(since, self._lost_until), 0)
            self._lost_until = max(self._lost_until, until)


class Backoff:
    """Capped exponential pauses with jitter, on a budget that starts again at each sign of progress."""

    def __init__(self, policy: RetryPolicy, meter: NetworkCost, name: str, stop: Stop) -> None:
        self._policy, self._meter, self._name, self._stop = policy, meter, name, stop
        self.progress()

    def progress(self) -> None:
        self._failures = 0
        self._counted = self._first_failure = time.monotonic()

    def pause(self, fault: Transient) -> None:
        """Wait for the next try, or raise `SourceError` if the budget is spent."""
        self._stop.check(self._name)
        now = time.monotonic()
        if not self._failures:
            self._first_failure = now
        if now - self._first_failure >= self._policy.give_up_after:
            raise SourceError(
                f"{self._name}: gave up after {self._failures + 1} tries in {now - self._first_failure:.0f} s"
                f" (RetryPolicy.give_up_after). The last fault: {fault}"
            ) from None
        ceiling = min(self._policy.max_wait, _FIRST_WAIT * 2 ** min(self._failures, 30))
        wait = fault.wait + ceiling * _jitter.uniform(0.5, 1)
        self._failures += 1
        log.warning("%s: %s. Trying again in %.1f s", self._name, fault, wait)
        self._meter.lose(self._counted, now + wait)
        self._counted = now + wait
        self._stop.wait(wait)
        self._stop.check(self._name)

    def run(self, action: Callable[[], T]) -> T:
        while True:
            try:
                return action()
            except Transient as fault:
                self.pause(fault)
