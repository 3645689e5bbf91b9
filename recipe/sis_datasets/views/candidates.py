"""The rows that a step of `choose` chooses from. Only a column that is sorted by is in memory as a whole."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import xxhash

from ..columns import buffers, roles
from ..columns.cast import cast_exactly
from ..columns.features import FLOAT64, MEDIA, Feature, Features, kind
from ..errors import DataError, SpecError
from ..outputs.role_columns import RoleColumns

TRAIN = "train"


class RowPool(Protocol):
    """Rows by their numbers."""

    features: Features
    roles: RoleColumns
    size: int

    def read(self, numbers: np.ndarray, columns: Sequence[str]) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        """These distinct rows in any order, each batch with its rows' numbers."""

    def origins(self, numbers: np.ndarray) -> np.ndarray:
        """Equal for a row and its repeats."""

    def corpus_names(self) -> set[str]:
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

    pool: RowPool
    numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    def at(self, positions: np.ndarray) -> Candidates:
        return Candidates(self.pool, self.numbers[positions])

    def require(self, column: str) -> str:
        """The column that a user means, who may have named a role."""
        found = self.pool.roles.resolve(column)
        if not self.pool.roles.has(found):
            raise SpecError(f"there is no column {column!r}, only {list(self.pool.features)}")
        return found

    def feature(self, column: str) -> Feature:
        return self.pool.roles.feature(self.require(column))

    def _distinct(self) -> np.ndarray:
        present = np.zeros(self.pool.size, bool)
        present[self.numbers] = True
        return np.flatnonzero(present)

    def mapped(
        self, columns: Sequence[str], function: Callable[[pa.RecordBatch], np.ndarray], dtype: Any
    ) -> np.ndarray:
        """One value for each row, which `function` computes a batch at a time."""
        values = np.empty(self.pool.size, dtype)
        meant = {name: self.require(name) for name in columns}
        for numbers, batch in self.pool.read(self._distinct(), list(dict.fromkeys(meant.values()))):
            values[numbers] = function(pa.record_batch({name: batch[found] for name, found in meant.items()}))
        return values[self.numbers]

    def values(self, column: str) -> pa.Array:
        arrays, where, count = [], np.empty(self.pool.size, np.int64), 0
        for numbers, batch in self.pool.read(self._distinct(), [self.require(column)]):
            array = batch[0]
            arrays.append(array.cast(pa.large_string()) if pa.types.is_string(array.type) else array)
            where[numbers] = np.arange(count, count + len(numbers))
            count += len(numbers)
        joined = pa.concat_arrays(arrays) if arrays else pa.nulls(0)
        arrays.clear()
        return joined.take(buffers.numbers(where[self.numbers]))

    def hashes(self, column: str) -> Hashes:
        feature = self.feature(column)
        found = self.mapped([column], lambda batch: hashes_of(batch[column], feature), (np.uint64, 2))
        return Hashes(found[:, 0], found[:, 1])

    def name_hashes(self, column: str | None = None) -> np.ndarray:
        """Zero for a row without a name."""
        name = column or self.pool.roles.find("name")
        if not name:
            return np.zeros(len(self), np.uint64)
        feature = self.feature(name)
        return self.mapped([name], lambda batch: hashes_of(batch[0], feature)[:, 0], np.uint64)

    def microseconds(self, column: str | None = None) -> np.ndarray | None:
        """-1 for a row without a duration. None if no column has any."""
        name = column or self.pool.roles.find("duration")
        if not name:
            return None
        if not roles.is_number(self.feature(name)):
            raise SpecError(f"the column {name!r} holds no numbers, so it cannot be the duration")

        def rounded(batch: pa.RecordBatch) -> np.ndarray:
            array = cast_exactly(batch[0], FLOAT64, name)
            seconds, valid = buffers.values_of(array, np.float64), buffers.valid_mask(array)
            usable = (seconds >= 0) & (seconds < 1e12) & (True if valid is None else valid)
            return np.where(usable, np.rint(np.where(usable, seconds, 0) * 1e6), -1)

        return self.mapped([name], rounded, np.int64)

    def durations(self, column: str | None = None) -> np.ndarray:
        """As `microseconds`, where each row must have one."""
        found = self.microseconds(column)
        if found is None:
            raise SpecError(
                f"hours need durations, and none of these {len(self):,} rows has one. The columns are"
                f" {list(self.pool.features)}. Name one with duration_column=, or add one with"
                " Transcode(duration_column=)"
            )
        if lacking := np.count_nonzero(found < 0):
            columns = [column] if column else self.pool.roles.columns("duration")
            raise DataError(
                f"hours need durations, and {lacking:,} of {len(self):,} rows have none in"
                f" {' or '.join(map(repr, columns))}. Add them, or filter them out"
            )
        return found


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
