"""The commit log. Record N+1 is made by `link()`, which succeeds for one writer only; there is no lock."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import files, formats
from ..errors import OutputError
from .entries import Entry
from .layout import STORE
from .manifest import read_manifest
from .model import State


class TakenOver(Exception):
    """Another process has claimed the bucket, or has finished it."""


class Log:
    """Replays a bucket's records, and can go on from where it stopped."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.store = folder, folder / STORE
        self.state, self.length = State(), 0

    def record_path(self, number: int) -> Path:
        return self.store / "log" / f"{number:08d}.json"

    def refresh(self) -> bool:
        """Read the new records. True if there were any."""
        before = self.length
        while True:
            path = self.record_path(self.length + 1)
            try:
                record = files.read_json(path)
            except ValueError as error:
                raise OutputError(f"{path}: this record is damaged ({error}). Restart the bucket") from None
            if record is None:
                return self.length > before
            formats.check_readable(record["format"], path)
            self.length += 1
            self.state.apply(record, self.length)

    def entries(self, state: State, kind: str) -> Iterator[tuple[str, Entry]]:
        """All tracks' entries of one kind, each with its track's name. One record is in memory at a time."""
        for name, track in state.tracks.items():
            for run in track.entries[kind].runs:
                record = json.loads(self.record_path(run.record).read_bytes())
                yield from ((name, entry) for entry in record["tracks"][name][kind]["add"][: run.length])
            yield from ((name, entry) for entry in track.entries[kind].pending)


class Attempt:
    """One process's claim on a bucket. It changes `state` freely, and `commit` makes that visible."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.id = folder, files.unique()
        self._log = Log(folder)
        self.store = self._log.store
        self.home = self.store / f"attempt-{self.id}"
        self._files = 0
        self.claimed = 0  # the number of our claim's record
        self._lock = threading.Lock()
        self.state = State()

    def claim(self) -> None:
        """Take the bucket from whoever had it, and go on from their state."""
        try:
            (self.store / "log").mkdir(parents=True, exist_ok=True)
            self.home.mkdir(exist_ok=True)
            for folder in (self.store, self.folder, self.folder.parent):
                files.sync(folder)
        except FileNotFoundError:
            raise TakenOver from None
        while True:
            self._log.refresh()
            # A manifest without a log is a finished bucket that `repair` or `resume` has opened again.
            reopened = None if self._log.length else read_manifest(self.folder)
            if reopened:
                whole = all(shard.state != "void" for track in reopened.tracks.values() for shard in track.shards)
                reopened.notes.sealed, reopened.notes.repaired = whole, True
            self.state = reopened or self._log.state.copy()
            self.state.notes.generation = self.state.notes.generation or files.unique()
            try:
                self.commit()
                self.claimed = self._log.length
                return
            except TakenOver:
                if not self.home.exists():
                    raise

    @property
    def committed(self) -> State:
        return self._log.state

    @property
    def replaced(self) -> bool:
        with self._lock:  # the heartbeat asks too, and must not take our own new record for a rival's
            return self._log.record_path(self._log.length + 1).exists() or not self.home.exists()

    def entries(self, kind: str) -> Iterator[tuple[str, Entry]]:
        return self._log.entries(self.state, kind)

    def roll_back(self) -> None:
        """Forget what is not committed."""
        self.state = self._log.state.copy()

    def new_file(self, suffix: str) -> Path:
        self._files += 1
        return self.home / f"{self._files:06d}{suffix}"

    def relative(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def commit(self) -> None:
        """The files that `state` names must be synced."""
        with self._lock:
            self._commit()

    def _commit(self) -> None:
        by = {**files.this_process(), "attempt": self.id}
        record: dict[str, Any] = {"format": formats.CURRENT, "by": by, **self.state.changes_since(self._log.state)}
        try:
            files.sync(self.home)
            # The draft starts in our own folder, which is gone if the store was removed and made anew.
            path = self._log.record_path(self._log.length + 1)
            won = files.publish_once(path, [json.dumps(record).encode()], self.home)
        except FileNotFoundError:
            won = False
        if not won:
            raise TakenOver
        dropped = _named_files(self._log.state) - _named_files(self.state)
        self._log.length += 1
        for name, changes in record["tracks"].items():
            entries = self.state.tracks[name].entries
            entries |= {kind: entries[kind].after(changes[kind], self._log.length) for kind in entries.keys() & changes}
        self._log.state = self.state.copy()
        for name in dropped:
            if name.startswith(STORE):
                (self.folder / name).unlink(missing_ok=True)

    def sweep(self) -> None:
        """Remove what earlier attempts wrote and never committed."""
        found = [path for home in self.store.glob("attempt-*") if home != self.home for path in home.iterdir()]
        if self.replaced:  # then some of these may be our successor's
            raise TakenOver
        named = _named_files(self.committed)
        for path in found:
            if path.suffix in (".arrow", ".partial") and self.relative(path) not in named:
                path.unlink(missing_ok=True)


def _named_files(state: State) -> set[str]:
    names = {shard.file for track in state.tracks.values() for shard in track.shards}
    return names | {state.notes.partial or ""} - {""}
