"""
Runs a `Batched` step in a worker. It gets a window of rows, sorts them by length, calls the function on runs of them
while a thread prepares the next, and puts the results back in order.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..audio.value import AudioValue, files_noted
from ..bisection import Spoiled, bisect
from ..columns import buffers
from ..columns.digests import no_digests
from ..columns.rows import BadRow, Rows
from ..columns.sift import with_bad
from ..errors import BadValue, SpecError, TypeConflict
from ..threads import in_order, read_ahead
from ..traits import CallSize, TakesBatches
from . import lengths, results
from .base import Reply, Request
from .call_log import CallLog, CallRecord
from .failures import RowFailure, conflict_in, failure_of, failure_of_setup, is_out_of_memory
from .inputs import Asked, Inputs, keys_of
from .results import Given
from .values import Lazy

if TYPE_CHECKING:
    from .map import MapStep

log = logging.getLogger("sis_datasets")

_WINDOW_CALLS = 8, 32  # fewer leave much padding, and more leave workers without rows
_USUAL_SECONDS = 10  # of a row whose duration is not stated, for the size of a window


class BatchSetting(NamedTuple):
    """What the engine tells such a step."""

    folder: Path  # for the logs of calls. It outlives a kill
    has_repeats: bool
    processes: int
    threads: int  # of each
    gpus: int


class _OutOfMemory(Exception):
    """A call of several rows has run out of memory."""

    def __init__(self, numbers: np.ndarray) -> None:
        self.numbers = numbers


@dataclass
class _Call:
    given: Given
    batch: Lazy
    handed: dict[str, list[Any]]  # the lists that the function has got copies of
    files_before: int  # the count of clips that had been read by path when it was made
    prepared: Any = None
    error: Exception | None = None  # in preparing it


@dataclass
class _SortedWindow:
    """A request's rows, of which some have their results."""

    request: Request
    given: Given
    step: MapStep
    is_left: np.ndarray
    done: list[tuple[np.ndarray, Rows]] = field(default_factory=list)  # each with its rows' numbers
    bad: list[BadRow] = field(default_factory=list)

    @cached_property
    def lengths(self) -> lengths.Lengths:
        return lengths.of_rows(self.given, self.step.roles)

    def keys(self, inputs: Inputs) -> np.ndarray:
        columns = inputs.columns(self.given.features, self.step.roles)
        return keys_of(columns, self.given.digests, self.request.stamps_of(self.request.rows))

    def add(self, numbers: np.ndarray, record: CallRecord, in_record: np.ndarray) -> None:
        given = self.given.take(numbers)
        columns: results.Columns = {name: None for name in given.features if name not in record.deleted}
        for name, (array, feature) in record.columns.items():
            columns[name] = array.take(buffers.numbers(in_record)), feature
        self.done.append((numbers, self.step.stored(given, columns, aligned=True)))
        self.step.asked.add(record.inputs.asked)
        self.is_left[numbers] = False

    def result(self) -> Rows:
        if not self.done:
            return with_bad(Rows.empty(), self.bad)
        numbers, parts = zip(*self.done)
        return with_bad(self.step.joined(parts).take(np.argsort(np.concatenate(numbers))), self.bad)


class BatchCalls:
    """:param number: of the step, among those of its pass"""

    def __init__(self, step: MapStep, function: TakesBatches, setting: BatchSetting, number: int) -> None:
        self._step, self._function, self._setting = step, function, setting
        self._size = function._call_size(setting.gpus)
        (folder := setting.folder / str(number)).mkdir(parents=True, exist_ok=True)
        self.log = CallLog(folder, setting.has_repeats)
        self._is_set_up = False
        self._decodes: dict[str, bool] = {}  # the columns that calls have read, and whether they took samples from them

    def edges(self, unit: Rows) -> list[int]:
        """Of the windows."""
        size, rows = self._size, len(unit)
        seconds = self._step.seconds(unit, self._step.roles.get("duration", ())) if size.seconds else None
        median = 0.0 if seconds is None else float(np.median(seconds))
        usual = median if median > 0 else _USUAL_SECONDS
        call = max(min(size.rows or math.inf, (size.seconds or math.inf) / usual), 1)
        fewest, most = (count * call for count in _WINDOW_CALLS)
        windows = max(round(rows / min(max(rows / self._setting.processes, fewest), most)), 1)
        return sorted({rows * number // windows for number in range(windows + 1)})

    def run(self, request: Request, rank: int) -> Reply:
        rows = request.rows
        window = _SortedWindow(request, self._step.given(rows), self._step, np.ones(len(rows), bool))
        self.log.begin(rows.places)
        try:
            while self._recall(window):
                if self.log.has_repeats:
                    self._compute_each_once(window, rank)
                else:
                    self._compute(window, np.flatnonzero(window.is_left), rank)
            return Reply(window.result(), len(rows))
        except RowFailure as failure:
            return Reply(None, 0, failure)
        except (TypeConflict, BadValue) as error:
            return Reply(None, 0, conflict_in(self._step.name, rows, error))

    # What is known already

    def _fitting(self, window: _SortedWindow) -> list[Inputs]:
        return [inputs for inputs in self.log.refresh() if inputs.fit(window.given.features)]

    def _recall(self, window: _SortedWindow) -> bool:
        """Take what the log has. True if rows are left."""
        for inputs in self._fitting(window) if window.is_left.any() else ():
            left = np.flatnonzero(window.is_left)
            for record, here, there in self.log.find(inputs, window.keys(inputs)[left]):
                window.add(left[here], record, there)
                files_noted().extend(record.opened)
        return bool(window.is_left.any())

    def _compute_each_once(self, window: _SortedWindow, rank: int) -> None:
        """Some of the rows that are left, without their repeats and without those that another worker is at."""
        left, asked, known = np.flatnonzero(window.is_left), Asked(), self._fitting(window)
        for inputs in known:
            asked.add(inputs.asked)
        # Only a call shows what the function reads, and so which rows are equal for it. Until then all are.
        keys = window.keys(Inputs.of(asked, window.given.features))[left] if known else no_digests(1)
        firsts = np.sort(np.unique(keys, axis=0, return_index=True)[1])
        with self.log.claiming(keys[firsts]) as is_ours:
            self._recall(window)
            ours = left[firsts[is_ours]]
            if known or not self._fitting(window):
                self._compute(window, ours[window.is_left[ours]], rank)

    # Calls

    def _compute(self, window: _SortedWindow, numbers: np.ndarray, rank: int) -> None:
        if not len(numbers):
            return
        self._set_up(window, rank)
        order = numbers[np.argsort(-window.lengths.values[numbers], kind="stable")]
        while len(order := order[window.is_left[order]]):
            calls = ((own, self._prepared(window, own)) for own in self._cut(window, order))
            try:
                with closing(read_ahead(calls)) as coming:
                    for own, call in coming:
                        self._sift(window, own, call, rank)
            except _OutOfMemory as error:
                self._halve(window, error.numbers)

    def _set_up(self, window: _SortedWindow, rank: int) -> None:
        try:
            if self._size.seconds and not window.lengths.are_seconds:
                raise SpecError(f"seconds= needs audio or durations, and there are {list(window.given.features)}")
            if not self._is_set_up:
                self._function._set_up(rank, self._setting.gpus)
        except Exception as error:
            raise failure_of_setup(self._step.name, window.request.rows, error) from None
        self._is_set_up = True

    def _cut(self, window: _SortedWindow, order: np.ndarray) -> Iterator[np.ndarray]:
        """:param order: the longest first, so that a lack of memory shows at once"""
        size, at = self._size, 0
        while at < len(order):
            longest = max(window.lengths.values[order[at]], 0.01)
            fitting = min(size.rows or len(order), size.seconds / longest if size.seconds else math.inf)
            count = max(int(fitting) >> window.request.halvings, 1)
            yield order[at : at + count]
            at += count

    def _halve(self, window: _SortedWindow, failed: np.ndarray) -> None:
        """For this worker's later calls too."""
        if self._size.seconds:
            self._size = CallSize(max(window.lengths.values[failed[0]], 0.01) * len(failed) / 2, self._size.rows)
        else:
            self._size = CallSize(None, len(failed) // 2)
        now = f"{self._size.seconds:g} seconds" if self._size.seconds else f"{self._size.rows} rows"
        log.warning("%s ran out of memory on %d rows, and goes on with calls of %s", self._step.name, len(failed), now)

    def _prepared(self, window: _SortedWindow, numbers: np.ndarray) -> _Call:
        given, early, handed = window.given.take(numbers), dict[str, list[Any]](), dict[str, list[Any]]()

        def fetch(name: str) -> list[Any]:
            handed[name] = early.pop(name) if name in early else given.values(name)
            return list(handed[name])

        call = _Call(given, Lazy(given.features, fetch, Asked(), self._step.roles), handed, len(files_noted()))
        try:
            for name, decodes in list(self._decodes.items()):
                if name in given.features:
                    early[name] = given.values(name)
                    self._in_threads(_decode, early[name] if decodes else ())
            call.prepared = self._function._prepare(call.batch, self._in_threads)
        except Exception as error:
            call.error = error
        return call

    def _in_threads(self, work: Any, values: Sequence[Any]) -> list[Any]:
        return list(in_order(work, values, self._setting.threads))

    def _sift(self, window: _SortedWindow, numbers: np.ndarray, first: _Call, rank: int) -> None:
        """One call. If it fails, halving finds the guilty rows."""
        request, ready = window.request, [first]

        def attempt(part: range) -> None:
            own = numbers[part.start : part.stop]
            for _ in range(2 if request.skip and len(own) == 1 else 1):
                try:
                    record = self._called(window, ready.pop() if ready else self._prepared(window, own), rank)
                    window.add(own, record, np.arange(len(own)))
                    break
                except Exception as error:
                    lacks_memory = len(own) > 1 and is_out_of_memory(error)
                    failure = failure_of(self._step.name, request.rows, int(own[0]), error)
                if lacks_memory:  # outside the handler, whose traceback holds the call's memory
                    raise _OutOfMemory(own)
                if not failure.skippable:
                    raise failure
            else:
                raise Spoiled(failure)
            self.log.add(record)

        def blame(at: int, failure: RowFailure) -> None:
            if not request.skip:
                raise failure
            window.bad.append(failure.row)
            window.is_left[numbers[at]] = False

        bisect(range(len(numbers)), attempt, blame, lambda *_: None)

    def _called(self, window: _SortedWindow, call: _Call, rank: int) -> CallRecord:
        if call.error:
            raise call.error
        given, batch, step = call.given, call.batch, self._step
        extra = [rank] if step.options.with_rank else []
        result = self._function._run(batch, call.prepared, *extra, **step.options.fn_kwargs)
        batch = batch.merged(batch if result is None else result, step.options.remove_columns)
        inputs = Inputs.of(batch.asked, given.features)
        self._note_reads(batch, call.handed)
        columns = results.of_batch(given, batch, call.handed, step.typing)[0]
        made = {name: built for name, built in columns.items() if built}
        if wrong := {name: len(array) for name, (array, _) in made.items() if len(array) != len(given.rows)}:
            raise SpecError(f"it must return one value for each of the {len(given.rows)} rows, but it gave {wrong}")
        keys = keys_of(inputs.columns(given.features, step.roles), given.digests, window.request.stamps_of(given.rows))
        deleted = tuple(name for name in given.features if name not in columns)
        return CallRecord(inputs, keys, made, deleted, tuple(files_noted()[call.files_before :]))

    def _note_reads(self, batch: Lazy, handed: dict[str, list[Any]]) -> None:
        """So that the next calls' thread knows what to read and decode."""
        self._step.note_picked(batch.features, handed)
        for name in batch.asked.columns & handed.keys():
            is_decoded = any(isinstance(value, AudioValue) and value.is_decoded for value in handed[name])
            self._decodes[name] = is_decoded or self._decodes.get(name, False)


def _decode(value: Any) -> None:
    """The function meets the error itself, if it wants the samples."""
    with suppress(Exception):
        value["array"]
