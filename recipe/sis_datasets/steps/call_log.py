"""
The results of a `Batched` step's calls, each written as soon as it is there. They are found by the keys of their rows'
inputs. So a killed task repeats no call that has ended, and a row's repeats take its result.
"""

from __future__ import annotations

import fcntl
import pickle
import struct
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import xxhash

from .. import files
from ..columns.build import Built
from ..columns.digests import as_keys
from ..store.versions import FileVersion, look_at
from .inputs import Inputs

_HEAD = struct.Struct("<QQ")  # a record's size and hash. It is not synced, so a node's crash may leave anything


class CallRecord(NamedTuple):
    inputs: Inputs
    keys: np.ndarray
    columns: dict[str, Built]  # that the function has set
    deleted: tuple[str, ...]
    opened: tuple[FileVersion, ...]  # the clips that were read by path


class CallLog:
    """
    A folder with a file for each request, named by the places of its rows. Make it before the workers are forked.

    :param has_repeats: then any row may have its result in any file
    """

    def __init__(self, folder: Path, has_repeats: bool) -> None:
        self._folder, self.has_repeats = folder, has_repeats
        self._locks = tempfile.TemporaryFile() if has_repeats else None
        self._sizes: dict[Path, int] = {}  # as far as they are read
        self._known: dict[Inputs, dict[bytes, tuple[Path, int, int]]] = defaultdict(dict)  # the file, offset and row
        self._places, self._own = (0, 0), folder

    def begin(self, places: np.ndarray) -> None:
        self._places = int(places.min()), int(places.max())
        self._own = self._folder / "{}_{}_{}".format(*self._places, files.unique())
        if not self.has_repeats:
            self._sizes.clear()
            self._known.clear()

    def add(self, record: CallRecord) -> None:
        data = pickle.dumps(record, 5)
        with open(self._own, "ab") as file:
            file.write(_HEAD.pack(len(data), xxhash.xxh3_64_intdigest(data)) + data)

    def refresh(self) -> list[Inputs]:
        """Read what has been added, and give the kinds of inputs that are on record."""
        for path in self._folder.iterdir():
            first, last = _places_of(path)
            if self.has_repeats or (first <= self._places[1] and self._places[0] <= last):
                with suppress(FileNotFoundError):
                    self._read_on(path)
        return list(self._known)

    def _read_on(self, path: Path) -> None:
        if path.stat().st_size == self._sizes.setdefault(path, 0):
            return
        with open(path, "rb") as file:
            while record := _record_at(file, offset := self._sizes[path]):
                self._sizes[path] = file.tell()
                if all(look_at(version.url)[:4] == version[:4] for version in record.opened):
                    places = ((path, offset, row) for row in range(len(record.keys)))
                    self._known[record.inputs].update(zip(as_keys(record.keys), places))

    def find(self, inputs: Inputs, keys: np.ndarray) -> Iterator[tuple[CallRecord, np.ndarray, np.ndarray]]:
        """Each record that has some of these rows, with their numbers here and there."""
        pairs, known = defaultdict(list), self._known[inputs]
        for number, key in enumerate(as_keys(keys)):
            if found := known.get(key):
                pairs[found[:2]].append((number, found[2]))
        for (path, offset), rows in pairs.items():
            with suppress(FileNotFoundError), open(path, "rb") as file:
                if record := _record_at(file, offset):
                    here, there = np.array(rows).T
                    yield record, here, there

    @contextmanager
    def claiming(self, keys: np.ndarray) -> Iterator[np.ndarray]:
        """
        Tells which of these rows no other worker is at. If there is none, it waits for the first. The claims are locks
        on bytes, which end with a worker that dies.
        """
        assert self._locks
        offsets = (keys[:, 0] >> np.uint64(2)).tolist()
        is_ours = np.zeros(len(offsets), bool)
        try:
            for number, offset in enumerate(offsets):
                with suppress(BlockingIOError, PermissionError):
                    fcntl.lockf(self._locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
                    is_ours[number] = True
            if not is_ours.any():
                fcntl.lockf(self._locks, fcntl.LOCK_EX, 1, offsets[0])
                is_ours[0] = True
            yield is_ours
        finally:
            fcntl.lockf(self._locks, fcntl.LOCK_UN)

    def forget_before(self, place: int) -> None:
        """Once the rows before `place` are committed."""
        for path in () if self.has_repeats else self._folder.iterdir():
            if _places_of(path)[1] < place:
                path.unlink(missing_ok=True)


def _places_of(path: Path) -> tuple[int, int]:
    """A file that NFS keeps for a reader has none."""
    first, last, *_ = ("-1", "-1") if path.name.startswith(".") else path.name.split("_")
    return int(first), int(last)


def _record_at(file: IO[bytes], offset: int) -> CallRecord | None:
    end = file.seek(0, 2)
    file.seek(offset)
    size, digest = _HEAD.unpack(file.read(_HEAD.size).ljust(_HEAD.size, b"\xff"))
    data = file.read(size) if size <= end else b""
    return pickle.loads(data) if xxhash.xxh3_64_intdigest(data) == digest else None
