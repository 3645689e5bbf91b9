"""A file that is fetched by a thread of its own, as the thread that reads it sees it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import NamedTuple

from .part import PartialDownload
from .source import Arriving, Withdrawn
from .stop import Stop


class Fetched(NamedTuple):
    path: str
    version: str | None = None  # of a remote file without a listed checksum
    arriving: Arriving | None = None  # if `path` is not there yet


class Arrival:
    """
    Implements `Arriving`.

    :param rank: of files that wait for a connection, the lowest goes first
    :param early: whether the reader takes bytes that are not checked yet
    """

    def __init__(self, rank: int = 0, *, early: bool = False) -> None:
        self.rank, self.stop, self._early = rank, Stop(), early
        self.thread: threading.Thread | None = None
        self._changed = threading.Condition()
        self._outcome: Fetched | BaseException | None = None
        self._offer: tuple[Fetched, PartialDownload, int] | None = None
        self._handed_out = False

    def start(self, fetch: Callable[[], Fetched]) -> None:
        def run() -> None:
            outcome: Fetched | BaseException
            try:
                outcome = fetch()
            except BaseException as error:
                outcome = error
            with self._changed:
                self._outcome = outcome
                self._changed.notify_all()

        # A daemon, so that a stalled download never holds up an exit.
        self.thread = threading.Thread(target=run, name="sis-datasets file", daemon=True)
        self.thread.start()

    def offer(self, fetched: Fetched, part: PartialDownload, size: int) -> None:
        """The bytes in `part` may be read from now on."""
        with self._changed:
            self._offer = (fetched, part, size) if self._early else None
            self._changed.notify_all()

    def withdraw(self, problem: Exception) -> None:
        """The bytes that were offered are wrong. Raises `Withdrawn` if the reader has taken them."""
        with self._changed:
            if self._handed_out:
                raise Withdrawn(str(problem)) from None
            self._offer = None

    def wait(self) -> Fetched:
        with self._changed:
            self._changed.wait_for(lambda: self._outcome is not None or self._offer)
            if self._outcome is None and self._offer:
                self._handed_out = True
                return self._offer[0]._replace(arriving=self)
        return self._result()

    def _result(self) -> Fetched:
        with self._changed:
            self._changed.wait_for(lambda: self._outcome is not None)
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        assert self._outcome
        return self._outcome

    @property
    def checked(self) -> bool:
        return isinstance(self._outcome, Fetched)

    def read_at(self, offset: int, size: int) -> bytes:
        assert self._offer
        _, part, end = self._offer
        data = part.read(min(offset, end), min(offset + size, end))
        if data is None:
            self.confirm()  # raises what made it fail
        return data or b""

    def confirm(self) -> None:
        self._result()
