"""Finds the buckets of an output, and what each has committed."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ..errors import OutputError, SpecError
from . import layout
from .header import Header, read_header
from .log import Log
from .manifest import read_manifest
from .model import State

T = TypeVar("T")


@dataclass(frozen=True)
class Output:
    root: Path
    buckets: dict[int, Path]
    header: Header | None  # of the plan, if it is there


def find_output(path: str | os.PathLike[str]) -> Output | None:
    """`path` is an output folder, a Sisyphus job's folder or one bucket's folder."""
    path = Path(os.path.realpath(path))
    for root in (path, path / "output"):
        if header := read_header(root):
            concurrent = header.concurrent
            return Output(root, {i: root / layout.bucket_name(i, concurrent) for i in range(concurrent or 1)}, header)
    named = layout.BUCKET_NAME.fullmatch(path.name)
    header = read_header(path.parent) if named else None
    if header or is_bucket(path):
        return Output(path.parent, {int(named[1] or 0) if named else 0: path}, header)
    for root in (path, path / "output"):
        names = filter(None, map(layout.BUCKET_NAME.fullmatch, os.listdir(root) if root.is_dir() else ()))
        if buckets := {int(name[1] or 0): root / name[0] for name in names if is_bucket(root / name[0])}:
            # Without the plan, a finished bucket tells how many there are.
            concurrent = next((s.notes.concurrent for s in map(_manifest_or_none, buckets.values()) if s), None)
            buckets |= {i: root / layout.bucket_name(i, concurrent) for i in range(concurrent or 0)}
            return Output(root, dict(sorted(buckets.items())), None)
    return None


def _manifest_or_none(folder: Path) -> State | None:
    try:
        return read_manifest(folder)
    except OutputError:
        return None


def is_bucket(folder: Path) -> bool:
    if (folder / layout.STORE).is_dir():
        return True
    try:
        with open(folder / layout.MANIFEST, "rb") as stream:
            return b'"notes"' in stream.read(64)  # corpora have files of that name too
    except OSError:
        return False


def open_output(path: str | os.PathLike[str]) -> Output:
    if found := find_output(path):
        return found
    raise OutputError(f"{os.fspath(path)}: no output of sis-datasets is here, or it has not been planned yet")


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


def one_split(split: str | None, available: list[str], where: Path) -> str:
    if split in available or (split is None and len(available) == 1):
        return split or available[0]
    problem = "choose a split" if split is None else f"there is no split {split!r}"
    raise SpecError(f"{where}: {problem}. The splits are {available}")
