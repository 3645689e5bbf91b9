"""What a bucket has committed, while its writer may be at work."""

from __future__ import annotations

import errno
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ..errors import OutputError
from . import layout
from .log import Log
from .manifest import read_manifest
from .model import State

T = TypeVar("T")


class Watcher:
    """A bucket's committed state, kept up to date cheaply."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.finished = folder, False
        self._log, self._first_record = Log(folder), b""

    def state(self) -> State:
        while True:
            if layout.is_finished(self.folder):
                if state := read_manifest(self.folder):
                    self.finished = True
                    return state
                if layout.is_finished(self.folder):
                    raise OutputError(f"{self.folder / layout.MANIFEST} is missing. `sis-datasets repair` rebuilds it")
            self.finished = False
            if (first := self._read_first_record()) != self._first_record:
                self._log, self._first_record = Log(self.folder), first
            self._log.refresh()
            # The log may have been removed under us, at a finish or a restart.
            if self._read_first_record() == first and not layout.is_finished(self.folder):
                return self._log.state if first else read_manifest(self.folder) or State()

    def _read_first_record(self) -> bytes:
        try:
            return self._log.record_path(1).read_bytes()
        except FileNotFoundError:
            return b""


def looking_again(action: Callable[[], T]) -> T:
    """Run a live read. Writers rename and remove files as they commit, so a vanished file means: look again."""
    for pause in (0, 0, 0.01, 0.05, 0.1, 0.2, 0.5, 1):
        try:
            return action()
        except OSError as error:
            if not isinstance(error, FileNotFoundError) and error.errno != errno.ESTALE:
                raise
            time.sleep(pause)
    try:
        return action()
    except FileNotFoundError as error:
        raise OutputError(f"a committed shard is missing: {error}. Run `sis-datasets verify`") from None
