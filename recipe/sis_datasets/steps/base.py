"""What a step does with rows in a worker, and which failures are a row's fault."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ..bisection import Spoiled, bisect
from ..columns.digests import no_digests
from ..columns.features import Features
from ..columns.rows import Rows, concat
from ..errors import BadValue, TypeConflict
from ..sources.units import FileStamps
from ..store.versions import FileVersion
from .dropping import Dropped, missing_from, seconds_of
from .failures import RowFailure, conflict_in, failure_of
from .inputs import InputNotes

SLICE_SECONDS = 2  # a worker hands back what it has after this long, so that it can be checkpointed


@dataclass(frozen=True)
class Observed:
    """What steps have met in their rows."""

    columns: frozenset[tuple[str, str]] = frozenset()  # each with the option that may name it
    silent: frozenset[str] = frozenset()  # the functions that have returned None
    answering: frozenset[str] = frozenset()  # and those that have returned a dict
    reads_url: bool = False  # a function has picked `__url__`, so its result may depend on where the file lies

    def __or__(self, other: Observed) -> Observed:
        return Observed(*(ours | theirs for ours, theirs in zip(vars(self).values(), vars(other).values())))

    @classmethod
    def of_columns(cls, option: str, names: Iterable[str]) -> Observed:
        return cls(frozenset((option, name) for name in names))


class Request(NamedTuple):
    """Some whole calls of one step."""

    rows: Rows
    edges: Sequence[int]  # of the calls
    first_index: int  # of the first row, in its bucket and split
    skip: bool  # whether bad rows are set aside
    duration_columns: tuple[str, ...] = ()  # those to prefer to the usual names
    stamps: FileStamps | None = None
    halvings: int = 0  # of the calls' size, since workers were killed for their memory

    def stamps_of(self, rows: Rows) -> np.ndarray:
        return self.stamps.of(rows) if self.stamps else no_digests(len(rows))


class Reply(NamedTuple):
    rows: Rows | None
    consumed: int  # the input rows that `rows` accounts for
    failure: RowFailure | None = None
    dropped: tuple[Dropped, ...] = ()
    observed: Observed = Observed()
    opened: tuple[FileVersion, ...] = ()  # the clips that were read by path
    inputs: InputNotes | None = None
    recalled: tuple[Rows, ...] = ()  # final results from an earlier output. They are not among `rows`


class WorkerStep(Protocol):
    """What the workers run: rows in, rows out."""

    name: str = "a step"
    call_rows: int = 1000
    across_items: bool = False  # whether a call may hold rows of several items
    fills_calls: bool = False  # whether units must be cut so that calls get `call_rows` rows
    numbers_rows: bool = False  # whether it needs `first_index`
    whole_items: bool = False  # whether one worker should get all of a unit's rows of one item
    sizes_its_calls: bool = False  # whether `edges` are those of windows, and its calls may be smaller at will
    keys_rows: bool = False  # whether it needs `Request.stamps`
    cuts: bool = False  # whether it is a `CutStep`

    def __call__(self, rows: Rows, first_index: int, rank: int) -> Rows:
        """One call. `Rows.derive` and `Rows.take` make a result that remembers where its rows came from."""

    def committed(self, place: int) -> None:
        """Called in the task, once the rows before this place are stored for good."""
        return None

    def wanted_columns(self) -> dict[str, Sequence[str]]:
        """By option, the columns that must turn up. `run` reports those that did."""
        return {}

    def passes(self, rows: Rows) -> bool:
        """Whether these rows would come back as they are, so that no worker need get them."""
        return False

    def edges(self, rows: Rows) -> Sequence[int]:
        """Where the calls of a unit begin, and its length."""
        if self.call_rows == 1:
            return range(len(rows) + 1)
        runs = [0, len(rows)] if self.across_items else rows.file_cuts()
        return [*(at for start, stop in zip(runs, runs[1:]) for at in range(start, stop, self.call_rows)), len(rows)]

    def run(self, request: Request, rank: int) -> Reply:
        """Call after call, until one fails or the time for a slice is up."""
        parts, count, failure = [], 0, None
        deadline = time.monotonic() + SLICE_SECONDS
        try:
            for start, stop in zip(request.edges, request.edges[1:]):
                parts.append(_sifted(self, request, start, stop, rank))
                count = stop
                if time.monotonic() > deadline:
                    break
        except RowFailure as error:
            failure = error
        if not parts:
            return Reply(None, 0, failure)
        try:
            result = self.joined(parts)
        except (TypeConflict, BadValue) as error:
            return Reply(None, 0, conflict_in(self.name, request.rows, error))
        dropped = missing_from(result, request.rows.slice(0, count), self.name, request.duration_columns)
        return Reply(result, count, failure, dropped)

    def joined(self, parts: Sequence[Rows]) -> Rows:
        """Consecutive results as one."""
        return concat(parts)

    def completed(self, rows: Rows, written: Features | None) -> Rows:
        """A unit's result in its final form. `written` are the columns of the units before it."""
        return rows

    def seconds(self, rows: Rows, preferred: Sequence[str]) -> np.ndarray | None:
        """The durations of a result's rows, if they have any."""
        return seconds_of(rows, preferred)

    def replaced_late(self, rows: Rows, written: Features | None) -> tuple[str, ...]:
        """Columns of this unit's result that the units before it would have had to store too."""
        return ()

    def features_without_rows(self, before: Features) -> Features:
        """The columns that it gives if it is never called."""
        return before


def _sifted(step: WorkerStep, request: Request, start: int, stop: int, rank: int) -> Rows:
    """One call. If it fails, halving finds the guilty rows."""

    def attempt(part: range) -> Rows:
        rows = request.rows.slice(part.start, part.stop)
        for _ in range(2 if request.skip else 1):
            try:
                return step(rows, request.first_index + part.start, rank)
            except Exception as error:
                failure = failure_of(step.name, rows, 0, error, len(rows))
            if not failure.skippable:
                raise failure
        raise Spoiled(failure)

    def join(part: range, failure: RowFailure, halves: list[Rows]) -> Rows:
        if not any(half.bad for half in halves):  # no row is guilty, and smaller calls may well give other results
            raise RowFailure(failure.row, failure.kind, skippable=False)
        return join_halves(step, request.rows.slice(part.start, part.stop), halves)

    return bisect(range(start, stop), attempt, lambda _, failure: skipped(request, failure), join)


def skipped(request: Request, failure: RowFailure) -> Rows:
    """The result of a row that fails on its own: a bad row, if those are allowed."""
    if not request.skip:
        raise failure
    return Rows.empty(bad=[failure.row])


def join_halves(step: WorkerStep, given: Rows, halves: list[Rows]) -> Rows:
    try:
        return step.joined(halves)
    except (TypeConflict, BadValue) as error:
        raise conflict_in(step.name, given, error) from None
