"""Millions of records on disk, with a few numbers for each in memory."""

from __future__ import annotations

import marshal
import tempfile
from array import array
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

_WINDOW = 4096  # records


def digest(key: str) -> int:
    return xxh3_64_intdigest(key.encode())


class RecordFile:
    """Tuples of plain values by their number or their key, which is their first value. All are added, then read."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._file = tempfile.TemporaryFile(buffering=1 << 16, dir=folder)
        self._ends, self._digests = array("q", [0]), array("Q")

    def close(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._digests)

    def add(self, record: tuple[Any, ...]) -> None:
        self._ends.append(self._ends[-1] + self._file.write(marshal.dumps(record)))
        self._digests.append(xxh3_64_intdigest(record[0].encode()))

    def __getitem__(self, number: int) -> Any:
        start = self._file.seek(self._ends[number])
        return marshal.loads(self._file.read(self._ends[number + 1] - start))

    def take(self, numbers: np.ndarray) -> Iterator[Any]:
        for at in range(0, len(numbers), _WINDOW):
            yield from map(self.__getitem__, numbers[at : at + _WINDOW].tolist())

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        digests = np.frombuffer(self._digests, np.uint64)
        order = np.argsort(digests, kind="stable")
        return digests[order], order

    def find(self, keys: Sequence[str]) -> list[Any]:
        """The first record with each key, or None."""
        if not len(self):
            return [None] * len(keys)
        digests, order = self._index
        wanted = np.fromiter(map(digest, keys), np.uint64, len(keys))
        places = np.minimum(digests.searchsorted(wanted), len(self) - 1)
        numbers = np.where(digests[places] == wanted, order[places], -1)
        read = {number: self[number] for number in sorted(set(numbers.tolist()) - {-1})}
        records = map(read.get, numbers.tolist())
        return [record if record and record[0] == key else None for key, record in zip(keys, records)]

    def firsts(self) -> np.ndarray:
        """For each record, the number of the first one whose key has the same digest."""
        digests, order = self._index
        firsts = np.empty(len(self), np.int64)
        firsts[order] = order[digests.searchsorted(digests)]
        return firsts

    def repeats(self) -> Iterator[tuple[Any, Any]]:
        """Each record whose key an earlier one has, with that one."""
        firsts = self.firsts()
        later = np.flatnonzero(firsts != np.arange(len(self)))
        return (pair for pair in zip(self.take(later), self.take(firsts[later])) if pair[0][0] == pair[1][0])
