"""The rows that a step of `choose` chooses from. Only a column that is sorted by is in memory as a whole."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import xxhash

from ..columns import buffers, roles
from ..columns.cast import conform
from ..columns.features import FLOAT64, MEDIA, Features, kind
from ..errors import DataError, SpecError

TRAIN = "train"


class Pool(Protocol):
    """Rows by their numbers."""

    features: Features
    durations: list[str]  # a row's seconds are in the first of these columns that is not null
    size: int

    def read(self, numbers: np.ndarray, columns: Sequence[str]) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        """These distinct rows in any order, each batch with its rows' numbers."""

    def identities(self, numbers: np.ndarray) -> np.ndarray:
        """Equal for the repeats of one stored row."""

    def corpora(self) -> set[str]:
        """The values that the column ``corpus`` can have."""


class Hashes(NamedTuple):
    high: np.ndarray
    low: np.ndarray  # both together are the 128 bits by which values are compared

    @property
    def valid(self) -> np.ndarray:
        """False for a null."""
        return (self.high | self.low) != 0


@dataclass
class Candidates:
    """Rows of a pool in an order, possibly repeated."""

    pool: Pool
    numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    def at(self, positions: np.ndarray) -> Candidates:
        return Candidates(self.pool, self.numbers[positions])

    def require(self, column: str) -> str:
        if not roles.path_of(column, self.pool.features):
            raise SpecError(f"there is no column {column!r}, only {list(self.pool.features)}")
        return column

    def _distinct(self) -> np.ndarray:
        present = np.zeros(self.pool.size, bool)
        present[self.numbers] = True
        return np.flatnonzero(present)

    def mapped(
        self, columns: Sequence[str], function: Callable[[pa.RecordBatch], np.ndarray], dtype: Any
    ) -> np.ndarray:
        """One value for each row, which `function` computes a batch at a time."""
        values = np.empty(self.pool.size, dtype)
        for numbers, batch in self.pool.read(self._distinct(), list(map(self.require, columns))):
            values[numbers] = function(batch)
        return values[self.numbers]

    def values(self, column: str) -> pa.Array:
        arrays, where, count = [], np.empty(self.pool.size, np.int64), 0
        for numbers, batch in self.pool.read(self._distinct(), [self.require(column)]):
            array = batch[column]
            arrays.append(array.cast(pa.large_string()) if pa.types.is_string(array.type) else array)
            where[numbers] = np.arange(count, count + len(numbers))
            count += len(numbers)
        joined = pa.concat_arrays(arrays) if arrays else pa.nulls(0)
        arrays.clear()
        return joined.take(buffers.numbers(where[self.numbers]))

    def hashes(self, column: str) -> Hashes:
        feature = roles.feature_at(self.require(column), self.pool.features)
        found = self.mapped([column], lambda batch: hashes_of(batch[column], feature), (np.uint64, 2))
        return Hashes(found[:, 0], found[:, 1])

    def name_hashes(self, column: str | None = None) -> np.ndarray:
        """Zero for a row without a name. Corpora may have their names in different columns."""
        features = self.pool.features
        names = [column] if column else [name for name in roles.USUAL_NAMES["name"] if name in features]
        names = names or list(filter(None, [roles.find("name", features, nested=True)]))

        def first_found(batch: pa.RecordBatch) -> np.ndarray:
            found = np.zeros(batch.num_rows, np.uint64)
            for name in names:
                if not found.all():
                    found = np.where(found, found, hashes_of(batch[name], roles.feature_at(name, features))[:, 0])
            return found

        return self.mapped(names, first_found, np.uint64) if names else np.zeros(len(self), np.uint64)

    def microseconds(self, column: str | None = None) -> np.ndarray | None:
        """-1 for a row without a duration. None if no column has any."""
        names = [self.require(column)] if column else self.pool.durations
        if wrong := [name for name in names if not roles.is_number(roles.feature_at(name, self.pool.features))]:
            raise SpecError(f"the column {wrong[0]!r} holds no numbers, so it cannot be the duration")

        def first_found(batch: pa.RecordBatch) -> np.ndarray:
            found = np.full(batch.num_rows, -1)
            for name in names:
                array = conform(batch[name], FLOAT64, name)
                seconds, valid = buffers.values_of(array, np.float64), buffers.valid_mask(array)
                usable = (found < 0) & (seconds >= 0) & (seconds < 1e12) & (True if valid is None else valid)
                found[usable] = np.rint(seconds[usable] * 1e6)
            return found

        return self.mapped(names, first_found, np.int64) if names else None


def hashes_of(array: pa.Array, feature: Any) -> np.ndarray:
    """128 bits for each value, and zeros for a null. Media counts by its bytes, and a whole number as its text."""
    if kind(feature) in MEDIA:
        array, paths = (array.flatten()[array.type.get_field_index(name)] for name in ("bytes", "path"))
        if array.null_count > 0 and np.any(~_valid(array) & _valid(paths)):
            raise DataError("some media is only a path, so its bytes cannot be compared")
    if pa.types.is_integer(array.type):
        array = array.cast(pa.string())
    if not buffers.is_bytes(array.type):
        values = [None if value is None else repr(value).encode() for value in array.to_pylist()]
        return _digests(values, _valid(array))
    if len(array) > 1024 and not array.null_count and kind(feature) not in MEDIA and _repeats(array):
        coded = array.dictionary_encode()
        return hashes_of(coded.dictionary, feature)[buffers.values_of(coded.indices, np.int32)]
    wide = buffers.offset_type(array.type).itemsize == 8
    return _digests(array.view(pa.large_binary() if wide else pa.binary()).to_pylist(), _valid(array))


def _repeats(array: pa.Array) -> bool:
    return len(set(array.slice(0, 1024).to_pylist())) < 1000  # `unique` would import pyarrow.compute


def _valid(array: pa.Array) -> np.ndarray:
    if array.null_count in (0, len(array)):
        return np.full(len(array), not array.null_count)
    return buffers.unpack(array, 0)


def _digests(values: list[Any], valid: np.ndarray) -> np.ndarray:
    found = np.zeros((len(values), 2), np.uint64)
    present = values if valid.all() else [value for value in values if value is not None]
    found[valid] = np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, present)), ">u8").reshape(-1, 2)
    return found


def occurrences(values: np.ndarray) -> np.ndarray | None:
    """For each value, how many equal ones come before it. None if all are distinct."""
    ascending = np.sort(values)
    begins = np.append(True, ascending[1:] != ascending[:-1])
    if begins.all():
        return None
    del ascending
    counts, steps = np.empty(len(values), np.int64), np.arange(len(values))
    counts[np.argsort(values, kind="stable")] = steps - np.maximum.accumulate(steps * begins)
    return counts
