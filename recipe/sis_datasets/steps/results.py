"""What a function returned, as columns with the types of `Dataset.map`. Those that it left alone stay in Arrow."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import buffers
from ..columns.build import Built, interleave
from ..columns.cast import cast_exactly
from ..columns.digests import digests_of
from ..columns.features import NULL, Features, feature_of, features_of, kind
from ..columns.rows import Rows
from ..errors import SpecError
from .values import Lazy, from_python, to_python, unchanged

Columns = dict[str, "Built | None"]  # None for one that is as it came


@dataclass
class Given:
    """The rows of a call, as its function sees them."""

    rows: Rows
    features: Features
    _digests: dict[str, np.ndarray] = field(default_factory=dict, kw_only=True)

    def column(self, name: str) -> pa.ChunkedArray:
        return self.rows.table[name]

    def digests(self, name: str) -> np.ndarray:
        if name not in self._digests:
            self._digests[name] = digests_of(name, self.column(name), self.features[name])
        return self._digests[name]

    def take(self, indices: np.ndarray) -> Given:
        """A column is copied only once it is read. So a recording is not, for each of the rows that are made of it."""
        return _Taken(self.rows.derive(self.rows.table.select([]), {}, indices), self.features, self, indices)

    def values(self, name: str) -> list[Any]:
        return to_python(self.column(name), self.features[name])


@dataclass
class _Taken(Given):
    whole: Given
    indices: np.ndarray
    read: dict[str, pa.ChunkedArray] = field(default_factory=dict)

    def column(self, name: str) -> pa.ChunkedArray:
        if name not in self.read:
            self.read[name] = buffers.taken(self.whole.column(name), self.indices)
        return self.read[name]


@dataclass
class Typing:
    """
    :param declared: ``map_opts["features"]``
    :param stated: the types of what our own functions add, which count where all values are null
    :param original: whether a replaced column keeps its type where that loses nothing
    """

    declared: Features | None
    stated: Features
    original: bool

    def built(self, name: str, values: Any, before: Any) -> Built:
        stated = self.stated.get(name)
        before = stated or (before if self.original else None)
        array, feature = from_python(values, name, self.declared and self.declared.get(name), before)
        return (cast_exactly(array, stated, name), stated) if stated and feature == NULL else (array, feature)

    def passed(self, name: str, array: pa.Array, feature: Any, read: bool) -> Built:
        if self.declared and name in self.declared:
            return cast_exactly(array, self.declared[name], name, declared=True), self.declared[name]
        if read and array.null_count == len(array):
            # The function may give this column's other rows another type, which nulls must not stand against.
            return pa.nulls(len(array)), NULL
        return array, feature


def of_rows(given: Given, results: list[Lazy], typing: Typing) -> Columns:
    """`results` holds a row for each of those given."""
    names, shape, touched = dict[str, None](), None, set[str]()
    for row in results:
        if (row.deleted, row.assigned.keys()) != shape:
            shape = row.deleted, row.assigned.keys()
            names |= dict.fromkeys(row.names())
            touched.update(row.assigned, row.deleted or ())
    read = set().union(*(row.read for row in results))
    return {
        name: _row_column(given, name, results, typing, name in read) if name in touched or name in read else None
        for name in names
    }


def _row_column(given: Given, name: str, results: list[Lazy], typing: Typing, read: bool) -> Built | None:
    before = given.features.get(name)
    changed = {i: row.assigned[name] for i, row in enumerate(results) if name in row.assigned}
    if len(changed) < len(results):
        changed |= {i: None for i, row in enumerate(results) if (row.deleted or not before) and not row.has(name)}
    if read and before and kind(before) not in ("Value", "ClassLabel") and len(changed) < len(results):
        fresh = given.values(name)
        suspects = ((i, row.read[name]) for i, row in enumerate(results) if name in row.read and i not in changed)
        changed |= {i: value for i, value in suspects if not unchanged(value, fresh[i])}
    if len(changed) == len(results):
        return typing.built(name, [changed[i] for i in range(len(results))], before)
    column = given.column(name)
    if not changed:
        return _unless_null(name, column, before, typing, read)
    kept = [i for i in range(len(results)) if i not in changed]
    passed = typing.passed(name, buffers.one_chunk(column).take(buffers.numbers(np.array(kept))), before, read)
    built = typing.built(name, list(changed.values()), before)
    return interleave([passed, built], [kept, list(changed)], len(results), name)


def _unless_null(name: str, column: pa.ChunkedArray, feature: Any, typing: Typing, read: bool) -> Built | None:
    return typing.passed(name, buffers.one_chunk(column), feature, read) if column.null_count == len(column) else None


def of_batch(given: Given, batch: Lazy, handed: dict[str, list[Any]], typing: Typing) -> tuple[Columns, bool]:
    """
    The columns, and whether one was left alone, which ties each output row to its input row.

    :param handed: the lists that the function has got copies of
    """
    columns: Columns = {}
    aligned = False
    for name in batch.names():
        before = given.features.get(name)
        if name not in batch.assigned and name not in batch.read:
            columns[name], aligned = None, True
        elif name not in batch.assigned and _intact(batch.read[name], handed[name], given, name):
            columns[name], aligned = _unless_null(name, given.column(name), before, typing, True), True
        elif not _is_list(batch[name]):
            found = type(batch[name]).__name__
            raise SpecError(f"a batched function returns a list for each column, but {name!r} is a {found}")
        else:
            columns[name] = typing.built(name, batch[name], before)
    return columns, aligned


def _is_list(values: Any) -> bool:
    """An array that was squeezed to one number is none."""
    is_sized = hasattr(values, "__len__") and getattr(values, "ndim", None) != 0
    return is_sized and not isinstance(values, str | bytes | Mapping)


def _intact(values: list[Any], handed: list[Any], given: Given, name: str) -> bool:
    """Whether a function has left a list that it read as it was."""
    if kind(given.features[name]) in ("Value", "ClassLabel"):
        return len(values) == len(handed) and all(map(operator.is_, values, handed))
    fresh = given.values(name)
    return len(values) == len(fresh) and all(map(unchanged, values, fresh))


def of_table(given: Given, handed: pa.Table, table: pa.Table, typing: Typing) -> tuple[Columns, bool]:
    """As `of_batch`, for a function that has got the table `handed` in some format, and returned `table`."""
    columns: Columns = {}
    stated = features_of(table.schema)
    for name, column in zip(table.column_names, table.columns):
        if name in handed.column_names and _same_memory(column, handed[name]):
            columns[name] = None
        else:
            array = buffers.one_chunk(column)
            feature = feature_of(array.type, given.features.get(name) or stated[name])
            columns[name] = typing.passed(name, array, feature, False)
    return columns, None in columns.values()


def _same_memory(first: pa.ChunkedArray, second: pa.ChunkedArray) -> bool:
    def where(column: pa.ChunkedArray) -> list[Any]:
        return [(c.offset, len(c), [buffer and buffer.address for buffer in c.buffers()]) for c in column.chunks]

    return first.type == second.type and not pa.types.is_null(first.type) and where(first) == where(second)
