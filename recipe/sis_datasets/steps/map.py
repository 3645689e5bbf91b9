"""`map_func` with the semantics of `Dataset.map`. Columns that it leaves alone stay in Arrow."""

from __future__ import annotations

import operator
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import buffers
from ..columns.build import Built, interleave
from ..columns.cast import conform
from ..columns.features import NULL, Features, declared, feature_of, features_of, kind, same
from ..columns.rows import BadRow, Rows, concat
from ..columns.widen import widen_all
from ..describe import name_of
from ..errors import BadValue, SpecError, TypeConflict
from ..spec import MapOptions, Spec
from .base import SLICE_SECONDS, Reply, Request, Restage, RowFailure, Stage
from .values import Lazy, from_python, to_python, unchanged

_ALL_ROWS = 1 << 62


def _identity(row: Any) -> Any:
    return row


class MapStage(Stage):
    def __init__(
        self, spec: Spec, options: MapOptions, bucket: int, across_files: bool, promised: Features | None
    ) -> None:
        """:param promised: the columns that a `map_opts` function was shown, if it has not seen all rows"""
        self._promised = promised
        self._functions: Sequence[Callable[..., Any]] = spec.map_funcs or (_identity,)
        batch_size = (options.batch_size or _ALL_ROWS) if options.batched else 1
        super().__init__(
            f"map_func {', '.join(map(name_of, spec.map_funcs))}".strip(),
            spec.skip_bad_rows,
            batch_size,
            across_files,
            True,
        )
        self.options, self.features = options, declared(options.features)
        self._bucket, self._buckets = bucket, spec.buckets
        # Our own callables know the types of what they add, which counts where all values are null.
        self._stated: Features = {}
        for function in self._functions:
            self._stated |= getattr(function, "_column_types", dict)()

    def admit(self, rows: Rows) -> None:
        if self._promised is None or not len(rows):
            return
        with suppress(TypeConflict):
            if same(widen_all(self._promised, rows.features), self._promised):
                return
        raise Restage("later rows have wider types than the map_opts function was shown", staged=True)

    def _arguments(self, inputs: Any, indices: Any, rank: int) -> list[Any]:
        options = self.options
        arguments = [inputs] if options.input_columns is None else [inputs[name] for name in options.input_columns]
        if options.with_indices:
            arguments.append(indices)
        return [*arguments, rank] if options.with_rank else arguments

    def run(self, request: Request, rank: int) -> Reply:
        if self.options.batched or self.options.format or request.rows.format:
            return super().run(request, rank)
        rows, cache = request.rows, {}
        done: dict[int, Lazy] = {}
        bad: list[BadRow] = []
        failure, count, deadline = None, 0, time.monotonic() + SLICE_SECONDS

        def cached(index: int, name: str) -> Any:
            if name not in cache:
                cache[name] = self._column_values(rows, name)
            values = cache[name]
            return values[index] if values else fresh(index, name)

        def fresh(index: int, name: str) -> Any:
            return to_python(rows.table[name].slice(index, 1), rows.features[name])[0]

        for index in range(len(rows)):
            for fetch in (cached, fresh) if self.skip else (cached,):
                try:
                    done[index], failure = (
                        self._map_row(rows, partial(fetch, index), request.first_index + index, rank),
                        None,
                    )
                    break
                except Exception as error:
                    failure = self.failure(rows, index, error, 1)
            if failure and not (self.skip and failure.skippable):
                break
            if failure:
                bad.append(failure.row)
            failure, count = None, index + 1
            if time.monotonic() > deadline:
                break
        try:
            result = self._collect(rows, list(done), done)
        except RowFailure as error:
            return Reply(None, 0, error)
        return Reply(concat([result, Rows.empty(bad=bad)]) if bad else result, count, failure)

    def _column_values(self, rows: Rows, name: str) -> list[Any] | None:
        """None for columns whose decoding may fail, so that it fails for the guilty row alone."""
        try:
            return to_python(rows.table[name], rows.features[name])
        except Exception:
            return None

    def _map_row(self, rows: Rows, fetch: Callable[[str], Any], index: int, rank: int) -> Lazy:
        row, options, single = Lazy(rows.features, fetch), self.options, len(self._functions) == 1
        for function in self._functions:
            result = function(*self._arguments(row, index * self._buckets + self._bucket, rank), **options.fn_kwargs)
            row = row.merged(row if result is None else result, options.remove_columns if single else ())
        return row if single else row.merged(row, options.remove_columns)

    def _collect(self, rows: Rows, indices: list[int], done: dict[int, Lazy]) -> Rows:
        """The results as columns. A value that cannot be stored makes a bad row."""
        if not indices:
            return Rows.empty()
        try:
            parents = np.array(indices)
            source = rows.slice(0, len(indices)) if indices[-1] == len(indices) - 1 else rows.take(parents)
            results = [done[index] for index in indices]
            return self._finished(
                rows, {name: self._row_column(source, name, results) for name in _names(rows, results)}, parents
            )
        except Exception as error:
            failure = self.failure(rows, indices[0], error, len(indices))
            if not failure.skippable or (len(indices) == 1 and not self.skip):
                raise failure from None
            if len(indices) == 1:
                return Rows.empty(bad=[failure.row])
        middle = len(indices) // 2
        halves = [self._collect(rows, part, done) for part in (indices[:middle], indices[middle:])]
        try:
            return concat(halves)
        except (TypeConflict, BadValue) as error:
            raise self.conflict(rows.slice(indices[0], len(rows)), error) from None

    def _row_column(self, source: Rows, name: str, results: list[Lazy]) -> Built:
        before = source.features.get(name)
        changed = {i: row.assigned[name] for i, row in enumerate(results) if name in row.assigned}
        changed |= {i: None for i, row in enumerate(results) if name not in row}
        read = [i for i, row in enumerate(results) if name in row.read]
        if (
            before
            and kind(before) not in ("Value", "ClassLabel")
            and (suspects := [i for i in read if i not in changed])
        ):
            fresh = to_python(source.table[name], before)
            changed |= {i: results[i].read[name] for i in suspects if not unchanged(results[i].read[name], fresh[i])}
        if len(changed) == len(results):
            return self._built(name, [changed[i] for i in range(len(results))], before)
        kept = [i for i in range(len(results)) if i not in changed]
        column = buffers.one_chunk(source.table[name])
        passed = self._passed(
            name, column.take(buffers.numbers(np.array(kept))) if changed else column, source, bool(read)
        )
        if not changed:
            return passed
        return interleave(
            [passed, self._built(name, list(changed.values()), before)], [kept, list(changed)], len(results), name
        )

    def _passed(self, name: str, array: pa.Array, source: Rows, read: bool) -> Built:
        if self.features and name in self.features:
            return conform(array, self.features[name], name, declared=True), self.features[name]
        if read and array.null_count == len(array):
            # The function may give this column's other rows another type, which nulls must not stand against.
            return pa.nulls(len(array)), NULL
        return array, source.features[name]

    def _built(self, name: str, values: Any, before: Any) -> Built:
        stated = self._stated.get(name)
        before = stated or (before if self.options.try_original_type else None)
        array, feature = from_python(values, name, self.features and self.features.get(name), before)
        return (conform(array, stated, name), stated) if stated and feature == NULL else (array, feature)

    def _finished(self, rows: Rows, columns: dict[str, Built], parents: np.ndarray | None) -> Rows:
        if self.features is not None and (extra := [name for name in columns if name not in self.features]):
            raise SpecError(
                f"the columns {extra} are not in map_opts['features']. Add them there, or to remove_columns"
            )
        if not columns:
            raise SpecError("no column is left")
        lengths = {name: len(array) for name, (array, _) in columns.items()}
        if len(set(lengths.values())) > 1:
            raise SpecError(f"the columns differ in length: {lengths}. Name those that no longer fit in remove_columns")
        table = pa.Table.from_arrays([array for array, _ in columns.values()], names=list(columns))
        return rows.derive(table, {name: feature for name, (_, feature) in columns.items()}, parents)

    def call(self, rows: Rows, first_index: int, rank: int) -> Rows:
        """One call with a batch, or with a row in a format."""
        options, form = self.options, self.options.format or rows.format
        first = first_index * self._buckets + self._bucket
        indices = list(range(first, first + len(rows) * self._buckets, self._buckets)) if options.with_indices else []
        given: dict[str, list[Any]] = {}

        def fetch(name: str) -> list[Any]:
            given[name] = to_python(rows.table[name], rows.features[name])
            return list(given[name])

        batch = Lazy(rows.features, fetch)
        inputs = _formatted(rows, form, options.batched) if form else batch
        arguments = self._arguments(inputs, indices if options.batched else first, rank)
        result = self._functions[0](*arguments, **options.fn_kwargs)
        if type(result).__name__ == "DataFrame":
            result = pa.Table.from_pandas(result, preserve_index=False)
        if isinstance(result, pa.Table | pa.RecordBatch):
            return self._from_table(rows, pa.table(result))
        if isinstance(result, Mapping) and not options.batched and form not in ("arrow", "pandas"):
            result = {name: [value] for name, value in result.items()}
        batch = batch.merged(batch if result is None else result, options.remove_columns)
        columns = {name: self._batch_column(rows, name, batch, given) for name in _names(rows, [batch])}
        # A column that was left alone ties each output row to its input row.
        aligned = any(passed for _, passed in columns.values())
        return self._finished(
            rows, {name: built for name, (built, _) in columns.items()}, np.arange(len(rows)) if aligned else None
        )

    def _batch_column(self, rows: Rows, name: str, batch: Lazy, given: dict[str, list[Any]]) -> tuple[Built, bool]:
        before = rows.features.get(name)
        if name not in batch.assigned and (
            name not in batch.read or _intact(batch.read[name], given[name], rows, name)
        ):
            return self._passed(name, buffers.one_chunk(rows.table[name]), rows, name in batch.read), True
        values = batch[name]
        if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__len__"):
            raise SpecError(
                f"a batched function returns a list for each column, but {name!r} is a {type(values).__name__}"
            )
        return self._built(name, values, before), False

    def _from_table(self, rows: Rows, table: pa.Table) -> Rows:
        columns, stated, aligned = {}, features_of(table.schema), False
        for name, column in zip(table.column_names, table.columns):
            if name not in self.options.remove_columns:
                array = buffers.one_chunk(column)
                wanted = (self.features or {}).get(name)
                feature = feature_of(array.type, rows.features.get(name) or stated[name])
                columns[name] = (conform(array, wanted, name, declared=True), wanted) if wanted else (array, feature)
                aligned = aligned or (name in rows.features and _same_memory(column, rows.table[name]))
        return self._finished(rows, columns, np.arange(len(rows)) if aligned else None)

    def features_without_rows(self, before: Features) -> Features:
        return self.features or {name: f for name, f in before.items() if name not in self.options.remove_columns}

    def completed(self, rows: Rows, given: Features, saw: Callable[[str, Any], None]) -> Rows:
        saw("remove_columns", given)
        saw("map_features", rows.features)
        if self.features is None or list(rows.features) == list(self.features):
            return rows
        return concat([rows], self.features)


def _names(rows: Rows, results: list[Lazy]) -> list[str]:
    """The output's columns: the input's that are left, then the new ones."""
    names: dict[str, Any] = {}
    shape = None
    for row in results:
        if (row.deleted, row.assigned.keys()) != shape:
            shape = row.deleted, row.assigned.keys()
            names |= dict.fromkeys(row)
    return list(names)


def _intact(values: list[Any], given: list[Any], rows: Rows, name: str) -> bool:
    """Whether a function has left a list that it read as it was."""
    if kind(rows.features[name]) in ("Value", "ClassLabel"):
        return len(values) == len(given) and all(map(operator.is_, values, given))
    fresh = to_python(rows.table[name], rows.features[name])
    return len(values) == len(fresh) and all(map(unchanged, values, fresh))


def _formatted(rows: Rows, form: str, batched: bool) -> Any:
    if form == "arrow":
        return rows.table
    from ..hf.convert import formatted

    return formatted(rows.table, rows.features, form, batched)


def _same_memory(first: pa.ChunkedArray, second: pa.ChunkedArray) -> bool:
    def where(column: pa.ChunkedArray) -> list[Any]:
        return [(c.offset, len(c), [buffer and buffer.address for buffer in c.buffers()]) for c in column.chunks]

    return not pa.types.is_null(first.type) and where(first) == where(second)
