"""`map_func` with the semantics of `Dataset.map`."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

import numpy as np
import pyarrow as pa

from .. import extend
from ..bisection import Spoiled, bisect
from ..columns import buffers
from ..columns.build import detached
from ..columns.features import Features, declared
from ..columns.rows import BadRow, Rows, concat
from ..describe import is_ours, name_of
from ..errors import SpecError
from ..sources.base import LOAD
from ..spec import MapOptions
from ..traits import StatesTypes, TakesBatches
from . import dropping, results
from .base import SLICE_SECONDS, Observed, Reply, Request, WorkerStep, join_halves, skipped
from .batch_calls import BatchCalls, BatchSetting
from .failures import RowFailure, failure_of, failure_of_setup
from .filter import Filter, value_at
from .inputs import Asked, RoleNames
from .loading import Loading
from .results import Columns, Given, Typing
from .values import Lazy, to_python

REMOVED, DECLARED = "remove_columns", "map_features"  # options that name columns, as `Observed` has them
_ALL_ROWS = 1 << 62


class MapStep(WorkerStep):
    """Functions that run in turn on each row, with `Filter`s among them; or one function of a batch."""

    def __init__(
        self,
        functions: Sequence[Callable[..., Any]],
        options: MapOptions,
        bucket: int = 0,
        buckets: int = 1,
        roles: RoleNames | None = None,
    ) -> None:
        self.roles, self.asked = roles or {}, Asked()
        self._batches: BatchCalls | None = None
        self.options, self._functions, self._bucket, self._buckets = options, functions, bucket, buckets
        self._own = [function for function in functions if not isinstance(function, Filter | Loading)]
        names = (str(f) if isinstance(f, TakesBatches) else name_of(f) for f in functions if not isinstance(f, Loading))
        self.name = f"map_func {', '.join(names)}".strip()
        self._are_ours = [is_ours(type(function)) for function in functions]  # these take the row alone
        self.call_rows = (options.batch_size or _ALL_ROWS) if options.batched else 1
        self.fills_calls, self.numbers_rows = options.batched, options.with_indices
        self.whole_items = any(isinstance(function, Loading) for function in functions)
        stated = [function._column_types() for function in list[object](functions) if isinstance(function, StatesTypes)]
        merged = {name: feature for types in stated for name, feature in types.items()}
        self.typing = Typing(declared(options.features), merged, options.try_original_type)
        self._seen: set[tuple[str, str]] = set()  # in this worker, for this request
        self._reads_url = False
        self._expands = any(isinstance(function, extend.Step) for function in functions)  # which then stands alone
        self._is_set_up = False
        self._answers: set[tuple[bool, int]] = set()  # whether a function, by its number, has returned None
        self._filters = {str(f): f.columns or [] for f in functions if isinstance(f, Filter)}

    def call_in_batches(self, setting: BatchSetting, number: int) -> None:
        """For a step whose one function `TakesBatches`."""
        self._batches = BatchCalls(self, cast(TakesBatches, self._functions[0]), setting, number)
        self.sizes_its_calls = self.keys_rows = True

    def edges(self, rows: Rows) -> Sequence[int]:
        return self._batches.edges(rows) if self._batches else super().edges(rows)

    def committed(self, place: int) -> None:
        if self._batches:
            self._batches.log.forget_before(place)

    def wanted_columns(self) -> dict[str, Sequence[str]]:
        return {REMOVED: self.options.remove_columns, DECLARED: list(self.typing.declared or ()), **self._filters}

    def passes(self, rows: Rows) -> bool:
        only_loads = self.whole_items and len(self._functions) == 1 and self.options == MapOptions()
        return only_loads and LOAD not in rows.features

    def given(self, rows: Rows) -> Given:
        return Given(rows, rows.features)

    def run(self, request: Request, rank: int) -> Reply:
        self._seen, self._reads_url, self.asked = set(), False, Asked()
        reply = self._reply(request, rank)
        columns = self._seen | {(REMOVED, name) for name in self.given(request.rows).features}
        columns |= {(DECLARED, name) for name in (reply.rows.features if reply.rows else ())}
        silent = frozenset(name_of(self._functions[at]) for is_none, at in self._answers if is_none)
        answering = frozenset(name_of(self._functions[at]) for is_none, at in self._answers if not is_none)
        return reply._replace(observed=Observed(frozenset(columns), silent, answering, self._reads_url))

    def _reply(self, request: Request, rank: int) -> Reply:
        if self._batches:
            return self._batches.run(request, rank)
        by_calls = self.options.batched or self.options.format or request.rows.format
        return super().run(request, rank) if by_calls and not self._expands else self._run_rows(request, rank)

    def note_picked(self, features: Features, read: Mapping[str, Any]) -> None:
        """A function that reads all columns most likely just copies the row."""
        if "__url__" in read and len(read) < len(features):
            self._reads_url = True

    def _arguments(self, inputs: Any, indices: Any, rank: int) -> list[Any]:
        options, arguments = self.options, [inputs]
        if options.input_columns is not None:
            try:
                arguments = [inputs[name] for name in options.input_columns]
            except KeyError:
                there = inputs.column_names if isinstance(inputs, pa.Table) else list(inputs)
                raise SpecError(f"input_columns names {list(options.input_columns)}, but there are {there}") from None
        if options.with_indices:
            arguments.append(indices)
        return [*arguments, rank] if options.with_rank else arguments

    # Row by row

    def _run_rows(self, request: Request, rank: int) -> Reply:
        rows, given, cache = request.rows, self.given(request.rows), {}
        done: dict[int, list[Lazy]] = {}
        dropped: dict[str, dict[int, float]] = {}  # by step and row, the duration
        bad: list[BadRow] = []
        failure, count, deadline = None, 0, time.monotonic() + SLICE_SECONDS

        def cached(index: int, name: str) -> Any:
            if name not in cache:
                cache[name] = _all_values(given, name)
            values = cache[name]
            return values[index] if values else fresh(index, name)

        def fresh(index: int, name: str) -> Any:
            return to_python(given.column(name).slice(index, 1), given.features[name])[0]

        if failure := self._set_up(rows, rank):
            return Reply(None, 0, failure)
        apply = self._expand_row if self._expands else self._map_row
        for index in range(len(rows)):
            number = (request.first_index + index) * self._buckets + self._bucket
            for fetch in (cached, fresh) if request.skip else (cached,):
                try:
                    row = Lazy(given.features, partial(fetch, index), self.asked, self.roles)
                    made, dropped_by = apply(row, given.features, number, rank)
                except Exception as error:
                    failure = failure_of(self.name, rows, index, error)
                    continue
                if dropped_by:
                    dropped.setdefault(dropped_by, {})[index] = _seconds(made[0], request.duration_columns)
                else:
                    done[index] = made
                failure = None
                break
            if failure and not (request.skip and failure.skippable):
                break
            if failure:
                bad.append(failure.row)
            failure, count = None, index + 1
            if time.monotonic() > deadline:
                break
        try:
            result = self._collect(request, given, done)
        except RowFailure as error:
            return Reply(None, 0, error)
        self.note_picked(given.features, cache)
        records = tuple(record for step, gone in dropped.items() for record in self._recorded(step, rows, gone))
        return Reply(concat([result, Rows.empty(bad=bad)]) if bad else result, count, failure, records)

    def _map_row(self, row: Lazy, features: Features, number: int, rank: int) -> tuple[list[Lazy], str | None]:
        """The result, and the name of the step that has dropped it, if one has."""
        options = self.options
        early = len(self._own) == 1 and self._own[0] is self._functions[-1]  # as in `datasets`, it may add them again
        for at, function in enumerate(self._functions):
            if isinstance(function, Filter):
                self._note_columns(function, row)
                if not function.keeps(row, features):
                    return [row], str(function)
            elif isinstance(function, Loading):
                if reason := function(row):
                    return [row], reason
            else:
                if self._are_ours[at] and options.input_columns is None:
                    result = function(row)
                else:
                    result = function(*self._arguments(row, number, rank), **options.fn_kwargs)
                self._answers.add((result is None, at))
                row = row.merged(row if result is None else result, options.remove_columns if early else ())
        if options.remove_columns and not early:
            self._seen.update((REMOVED, name) for name in options.remove_columns if row.has(name) or name in row.read)
            row = row.merged(row, options.remove_columns)
        return [row], None

    def _recorded(self, step: str, rows: Rows, gone: dict[int, float]) -> tuple[dropping.Dropped, ...]:
        """:param gone: the dropped rows' seconds, by their numbers"""
        seconds = np.array(list(gone.values()))
        return dropping.record(step, rows, np.array(list(gone)), None if np.isnan(seconds).all() else seconds)

    def _set_up(self, rows: Rows, rank: int) -> RowFailure | None:
        """Once in each worker."""
        if self._expands and not self._is_set_up:
            try:
                cast(extend.Step, self._functions[0]).setup(rank)
            except Exception as error:
                return failure_of_setup(self.name, rows, error)
        self._is_set_up = True
        return None

    def _expand_row(self, row: Lazy, features: Features, number: int, rank: int) -> tuple[list[Lazy], str | None]:
        """As `_map_row`, for an `extend.Step`."""
        results = self._functions[0](row)
        if results is None or isinstance(results, Mapping):
            raise SpecError(f"a Step yields its rows, or returns a list of them, not {type(results).__name__}")
        made = [row.copy().merged(each.copy() if isinstance(each, Lazy) else detached(each), ()) for each in results]
        return (made, None) if made else ([row], name_of(self._functions[0]))

    def _note_columns(self, keep: Filter, row: Lazy) -> None:
        step = str(keep)
        if any((step, name) not in self._seen for name in keep.columns or ()):
            self._seen.update((step, name) for name in row.names())
            for name in keep.columns or ():
                with suppress(KeyError):
                    value_at(row, name)
                    self._seen.add((step, name))

    def _collect(self, request: Request, whole: Given, done: dict[int, list[Lazy]]) -> Rows:
        """The results as columns. A value that cannot be stored makes a bad row."""
        rows, indices = request.rows, list(done)

        def attempt(part: range) -> Rows:
            some = indices[part.start : part.stop]
            try:
                made = [row for index in some for row in done[index]]
                given = whole
                if not len(made) == len(some) == len(rows):
                    given = whole.take(np.repeat(some, [len(done[index]) for index in some]))
                return self.stored(given, results.of_rows(given, made, self.typing), aligned=True)
            except Exception as error:
                failure = failure_of(self.name, rows, some[0], error, len(some))
                raise (Spoiled(failure) if failure.skippable else failure) from None

        def join(part: range, _: RowFailure, halves: list[Rows]) -> Rows:
            return join_halves(self, rows.slice(indices[part.start], len(rows)), halves)

        if not indices:
            return Rows.empty()
        return bisect(range(len(indices)), attempt, lambda _, failure: skipped(request, failure), join)

    # Call by call

    def __call__(self, rows: Rows, first_index: int, rank: int) -> Rows:
        """One call with a batch, or with a row in a format."""
        options, form, given = self.options, self.options.format or rows.format, self.given(rows)
        if len(self._functions) > 1:
            raise SpecError(f"a transform has set the format {form}, which a list of functions cannot take")
        first = first_index * self._buckets + self._bucket
        indices = list(range(first, first + len(rows) * self._buckets, self._buckets)) if options.with_indices else []
        handed: dict[str, list[Any]] = {}

        def fetch(name: str) -> list[Any]:
            handed[name] = given.values(name)
            return list(handed[name])

        batch = Lazy(given.features, fetch, self.asked, self.roles)
        self.asked.all_names |= bool(form)
        table = pa.Table.from_arrays(
            [given.column(name) for name in given.features if form], [*given.features] if form else []
        )
        inputs = _formatted(table, given.features, form, options.batched) if form else batch
        arguments = self._arguments(inputs, indices if options.batched else first, rank)
        result = self._functions[0](*arguments, **options.fn_kwargs) if self._functions else None
        if type(result).__name__ == "DataFrame":
            result = pa.Table.from_pandas(result, preserve_index=False)
        if isinstance(result, pa.Table | pa.RecordBatch):
            kept = pa.table(result).select([name for name in result.schema.names if name not in options.remove_columns])
            return self.stored(given, *results.of_table(given, table, kept, self.typing))
        if isinstance(result, Mapping) and not options.batched and form not in ("arrow", "pandas"):
            result = {name: [value] for name, value in result.items()}
        self.note_picked(given.features, handed)
        batch = batch.merged(batch if result is None else result, options.remove_columns)
        return self.stored(given, *results.of_batch(given, batch, handed, self.typing))

    # The result

    def stored(self, given: Given, columns: Columns, aligned: bool) -> Rows:
        wanted = self.typing.declared
        if wanted is not None and (extra := [name for name in columns if name not in wanted]):
            raise SpecError(
                f"the columns {extra} are not in map_opts['features']. Add them there, or to remove_columns"
            )
        if not columns:
            raise SpecError("no column is left")
        built = {
            name: made or self.typing.passed(name, buffers.one_chunk(given.column(name)), given.features[name], False)
            for name, made in columns.items()
        }
        lengths = {name: len(array) for name, (array, _) in built.items()}
        if len(set(lengths.values())) > 1:
            raise SpecError(f"the columns differ in length: {lengths}. Name those that no longer fit in remove_columns")
        table = pa.Table.from_arrays([array for array, _ in built.values()], names=list(built))
        features = {name: feature for name, (_, feature) in built.items()}
        return given.rows.derive(table, features, np.arange(len(given.rows)) if aligned else None)

    def completed(self, rows: Rows, written: Features | None) -> Rows:
        wanted = self.typing.declared
        return rows if wanted is None or list(rows.features) == list(wanted) else concat([rows], wanted)

    def features_without_rows(self, before: Features) -> Features:
        return self.typing.declared or {n: f for n, f in before.items() if n not in self.options.remove_columns}


def _all_values(given: Given, name: str) -> list[Any] | None:
    """None for a column whose decoding fails, so that it fails for the guilty row alone."""
    try:
        return given.values(name)
    except Exception:
        return None


def _seconds(row: Lazy, preferred: Sequence[str]) -> float:
    row.asked.roles.add("duration")
    values = (row.role_value(name) for name in (*preferred, *dropping.USUAL_DURATIONS) if row.has(name))
    return next((float(value) for value in values if isinstance(value, int | float)), np.nan)


def _formatted(table: pa.Table, features: Features, form: str, batched: bool) -> Any:
    if form == "arrow":
        return table
    from ..hf.convert import formatted

    return formatted(table, features, form, batched)
