"""A running bucket's heartbeat and progress display."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..console import Meter as Display
from ..console import size_text, time_text
from ..store import progress, totals
from ..store.log import Attempt
from ..transport.retry import NetworkCost

_TIMELINE_POINTS = 120


class Reporter:
    """Beats from its own thread, since a transform can hold the main one for hours."""

    def __init__(self, attempt: Attempt, title: str | None, network: NetworkCost) -> None:
        """:param title: None for no display"""
        self._attempt, self._network = attempt, network
        self._before = {**attempt.state.notes.history, **progress.read(attempt.folder)}
        self._started = time.time()
        self._timeline: list[list[float]] = list(self._before.get("timeline", []))
        self._first_fraction: float | None = None
        self._lock, self._stopped, self._resting = threading.Lock(), threading.Event(), threading.Event()
        self._display = Display(title) if title else None
        self.phase, self.fraction, self.files_done = "starting", 0.0, self._before.get("files_done", 0)
        self.where = ""  # the source row in hand, for the message of a full disk
        self.live = totals.of_bucket(attempt.state)  # including rows that are not committed yet
        self._committed = self._before.get("fraction", 0.0), self._before.get("commits", 0)
        self._counts = {key: self._before.get(key, count) for key, count in self.live.items()}
        self._first_live = dict(self.live)

    def __enter__(self) -> Reporter:
        self.beat()
        self._start()
        return self

    def _start(self) -> None:
        self._resting.clear()
        self._thread = threading.Thread(target=self._keep_beating, daemon=True)
        self._thread.start()

    def _rest(self) -> None:
        self._resting.set()
        self._thread.join()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Without its thread, for a fork."""
        self._rest()
        try:
            yield
        finally:
            self._start()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._stopped.set()
        self._rest()
        if error:
            self.beat(stopped=True, error=str(error) or type(error).__name__ if isinstance(error, Exception) else None)
        with self._lock:
            if self._display:
                self._display.__exit__()

    def _keep_beating(self) -> None:
        beaten = time.monotonic()
        while not self._resting.wait(0.25):
            with self._lock:
                if self._display and not self._stopped.is_set():
                    self._display.show(self.fraction, self._details())
            if time.monotonic() - beaten >= progress.BEAT_SECONDS:
                self.beat()
                beaten = time.monotonic()

    def advance(self, fraction: float, live: dict[str, Any]) -> None:
        if self._first_fraction is None:
            self._first_fraction = min(fraction, self._committed[0])
        self.fraction, self.live = fraction, live

    def committed(self) -> None:
        """Call after each commit that holds new work."""
        self._committed = max(self._committed[0], self.fraction), self._committed[1] + 1
        self._counts = dict(self.live)
        self._timeline.append([round(time.time(), 2), self.live["rows"], self.live["bytes"]])
        if len(self._timeline) > _TIMELINE_POINTS:
            self._timeline = self._timeline[::2]
        self.beat()

    def history(self) -> dict[str, Any]:
        """Summed over all attempts. It outlives the heartbeat in the manifest."""
        now = {"retries": self._network.retries, "seconds_lost": self._network.seconds_lost}
        now |= {"bytes_fetched": self._network.bytes_fetched, "seconds": time.time() - self._started}
        timeline = (
            self._timeline if self._before.get("timeline") else [[round(self._started, 2), 0, 0], *self._timeline]
        )
        return {key: round(count + self._before.get(key, 0), 2) for key, count in now.items()} | {"timeline": timeline}

    def _pace(self) -> dict[str, Any]:
        seconds = max(time.time() - self._started, 1e-3)
        gained = self.fraction - (self.fraction if self._first_fraction is None else self._first_fraction)
        return {
            "rows_per_second": max(self.live["rows"] - self._first_live["rows"], 0) / seconds,
            "bytes_per_second": max(self.live["bytes"] - self._first_live["bytes"], 0) / seconds,
            "seconds_left": (1 - self.fraction) * seconds / gained if gained > 0 else None,
        }

    def _details(self) -> str:
        pace, live = self._pace(), self.live
        parts = [
            self.phase,
            f"{live['rows']:,} rows",
            size_text(live["bytes"]),
            f"{size_text(pace['bytes_per_second'])}/s",
        ]
        parts += [f"{size_text(self._network.bytes_fetched)} fetched"] if self._network.bytes_fetched else []
        parts += [f"{live['bad_rows']:,} bad rows"] if live["bad_rows"] else []
        return ", ".join([*parts, f"{time_text(pace['seconds_left'])} left"])

    def beat(self, **more: Any) -> None:
        with self._lock:
            if self._attempt.replaced or (self._stopped.is_set() and not more):
                return
            fraction, commits = self._committed
            where = {"phase": self.phase, "fraction": fraction, "commits": commits, "files_done": self.files_done}
            progress.write(self._attempt.folder, {**self._counts, **self.history(), **self._pace(), **where, **more})
