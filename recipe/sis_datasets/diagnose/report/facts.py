"""What one reading of all rows keeps: 54 bytes of each row, and a few tallies."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xxhash

# The bits of `RowFacts.marks`.
BLANK, UPPER, LOWER, COMPOSED, DECOMPOSED = (1 << bit for bit in range(5))
NO_AUDIO, UNREADABLE, SILENT, CLIPPED, MISTIMED, REPEAT = (1 << bit for bit in range(5, 11))
Group = tuple[str, int]  # a split, and a corpus's number


class Numbering:
    """Small numbers for the few values that a column has. 0 stands for None."""

    def __init__(self) -> None:
        self.values: list[Any] = [None]
        self._numbers: dict[Any, int] = {None: 0}
        self._lock = threading.Lock()

    def __call__(self, value: Any) -> int:
        if value not in self._numbers:
            with self._lock:
                if value not in self._numbers:
                    self.values.append(value)
                    self._numbers[value] = len(self.values) - 1
        return self._numbers[value]


class RowFacts:
    """An array for each fact, by row number. Values are kept as 64-bit hashes, where 0 stands for none."""

    def __init__(self, rows: int, rate_types: Mapping[str, str]) -> None:
        self.rates = {name: np.full(rows, np.nan, dtype) for name, dtype in rate_types.items()}
        self.name, self.text, self.speaker, self.audio = (np.zeros(rows, np.uint64) for _ in range(4))
        self.seconds = np.full(rows, np.nan)
        self.characters = np.zeros(rows, np.int32)
        self.marks = np.zeros(rows, np.uint16)
        self.corpus, self.corpora = np.zeros(rows, np.int32), Numbering()
        self.form, self.forms = np.zeros(rows, np.int32), Numbering()

        self.lock = threading.Lock()  # for the tallies
        self.alphabets: dict[Group, Counter[str]] = defaultdict(Counter)
        self.words: dict[Group, Counter[str]] = defaultdict(Counter)  # of the held-out splits
        self.unseen: set[str] = set()  # those of them that no training row has had yet
        self.blanks: set[str | None] = set()

    def marked(self, mark: int) -> np.ndarray:
        return (self.marks & mark) != 0

    def grouped(self, rows: range) -> dict[int, np.ndarray]:
        """These rows' numbers, by corpus."""
        corpus = self.corpus[rows.start : rows.stop]
        counts = np.bincount(corpus)
        groups = np.split(np.argsort(corpus, kind="stable") + rows.start, np.cumsum(counts)[:-1])
        return {number: group for number, group in enumerate(groups) if len(group)}


def hashes(values: Sequence[Any], seed: int = 0) -> np.ndarray:
    """A number and its text are equal here, as they are as names in an export."""
    digest = xxhash.xxh3_64_intdigest
    encoded = (0 if value is None else digest(str(value).encode(), seed) for value in values)
    return np.fromiter(encoded, np.uint64, len(values))
