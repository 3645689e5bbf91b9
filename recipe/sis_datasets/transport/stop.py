"""Ends the waits of other threads."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..errors import SourceError


class Stop:
    """An event that also breaks waits which cannot watch one, such as the read of a silent socket."""

    def __init__(self) -> None:
        self._event, self._lock = threading.Event(), threading.RLock()
        self._actions: list[Callable[[], object]] = []
        self.is_set, self.wait = self._event.is_set, self._event.wait

    def set(self) -> None:
        with self._lock:
            self._event.set()
            for action in list(self._actions):
                action()

    def check(self, name: str) -> None:
        if self.is_set():
            raise SourceError(f"{name}: cancelled")

    @contextmanager
    def calling(self, action: Callable[[], object]) -> Iterator[None]:
        """`action` is called if this is set before the block ends, and never later."""
        with self._lock:
            self._actions.append(action)
            if self.is_set():
                action()
        try:
            yield
        finally:
            with self._lock:
                self._actions.remove(action)
