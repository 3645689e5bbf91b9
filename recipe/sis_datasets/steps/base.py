"""What a transform or a map does with a run of rows in a worker, and which failures are a row's fault."""

from __future__ import annotations

import errno
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..columns.features import Features
from ..columns.rows import LOST, BadRow, Rows, concat
from ..errors import BadValue, DataError, FunctionError, SisDatasetsError, SourceError, SpecError, TypeConflict
from ..redact import redact

SLICE_SECONDS = 2  # a worker hands back what it has after this long, so that it can be checkpointed
_NETWORK_MODULES = ("httpx", "httpcore", "requests", "urllib", "aiohttp", "botocore", "socket", "ssl", "http")
_RESOURCE_ERRORS = (
    errno.ENOSPC,
    errno.EDQUOT,
    errno.ENOMEM,
    errno.EMFILE,
    errno.ESTALE,
    errno.EIO,
    errno.ENETUNREACH,
    errno.EHOSTUNREACH,
    errno.EFBIG,
)


class Request(NamedTuple):
    stage: int
    rows: Rows
    edges: Sequence[int]  # of the calls
    first_index: int


class Reply(NamedTuple):
    rows: Rows | None
    consumed: int  # the input rows that `rows` accounts for
    failure: RowFailure | None = None


class RowFailure(Exception):
    """Ends the bucket. `kind` is the error to raise once the row's file is known."""

    def __init__(self, row: BadRow, kind: type[SisDatasetsError], skippable: bool) -> None:
        super().__init__(row, kind, skippable)
        self.row, self.kind, self.skippable = row, kind, skippable


class Restage(Exception):
    """The bucket's work so far cannot stand. `staged` says whether the next try must stage the source."""

    def __init__(self, reason: str, staged: bool = False) -> None:
        super().__init__(reason)
        self.staged = staged


def bad_row(rows: Rows, index: int, error: str, kind: str, trace: str | None = None) -> BadRow:
    lost = rows.spans is not None and rows.spans[index] == LOST
    return BadRow(
        LOST if lost else int(rows.places[index]), redact(error), rows.key(index), trace and redact(trace), kind
    )


def is_rows_fault(error: BaseException | None) -> bool:
    """Network faults, a full disk, exhausted memory and wrong options would fail good rows just as well."""
    for _ in range(20):
        if error is None:
            break
        kinds = (MemoryError, ImportError, ConnectionError, TimeoutError, SourceError, SpecError)
        networked = any(
            kind.__module__.partition(".")[0].rstrip("2345") in _NETWORK_MODULES for kind in type(error).__mro__
        )
        exhausted = "OutOfMemory" in type(error).__name__ or "can't allocate memory" in str(error)
        if isinstance(error, kinds) or networked or exhausted or getattr(error, "errno", None) in _RESOURCE_ERRORS:
            return False
        error = error.__cause__ or error.__context__
    return True


@dataclass
class Stage:
    """By default a stage works in calls of `batch_size` rows that stop at each file's end."""

    name: str
    skip: bool
    batch_size: int
    across_files: bool
    fills_batches: bool = False  # whether units should be cut so that calls get `batch_size` rows

    def admit(self, rows: Rows) -> None:
        """May refuse a unit before any of it is worked on."""

    def completed(self, rows: Rows, given: Features, saw: Callable[[str, Any], None]) -> Rows:
        """A unit's joined result in its final form. `saw` is told which columns went in and came out."""
        return rows

    def edges(self, rows: Rows) -> Sequence[int]:
        if self.batch_size == 1:
            return range(len(rows) + 1)
        runs = [0, len(rows)] if self.across_files else rows.file_cuts()
        return [*(at for start, stop in zip(runs, runs[1:]) for at in range(start, stop, self.batch_size)), len(rows)]

    def call(self, rows: Rows, first_index: int, rank: int) -> Rows:
        raise NotImplementedError

    def run(self, request: Request, rank: int) -> Reply:
        parts, count, failure = [], 0, None
        deadline = time.monotonic() + SLICE_SECONDS
        for start, stop in zip(request.edges, request.edges[1:]):
            try:
                parts.append(self._sifted(request.rows.slice(start, stop), request.first_index + start, rank))
            except RowFailure as error:
                failure = error
                break
            count = stop
            if time.monotonic() > deadline:
                break
        try:
            return Reply(concat(parts) if parts else None, count, failure)
        except (TypeConflict, BadValue) as error:
            return Reply(None, 0, self.conflict(request.rows, error))

    def _sifted(self, rows: Rows, first_index: int, rank: int) -> Rows:
        """One call. If it fails, halving finds the guilty rows."""
        for _ in range(2 if self.skip else 1):
            try:
                return self.call(rows, first_index, rank)
            except Exception as error:
                failure = self.failure(rows, 0, error)
            if not failure.skippable:
                raise failure
        if len(rows) == 1 and self.skip:
            return Rows.empty(bad=[failure.row])
        if len(rows) > 1:
            middle = len(rows) // 2
            halves = [
                self._sifted(rows.slice(a, b), first_index + a, rank) for a, b in ((0, middle), (middle, len(rows)))
            ]
            if self.skip:
                try:
                    return concat(halves)
                except (TypeConflict, BadValue) as error:
                    raise self.conflict(rows, error) from None
        raise failure

    def failure(self, rows: Rows, index: int, error: Exception, count: int | None = None) -> RowFailure:
        count = len(rows) if count is None else count
        text = str(error) if isinstance(error, SisDatasetsError) else f"{type(error).__name__}: {error}"
        cause = f"{self.name} failed{f' on the {count} rows from here on' if count > 1 else ''}: {text}"
        trace = None if isinstance(error, SpecError) else "".join(traceback.format_exception(error))
        kind = SpecError if isinstance(error, SpecError) else FunctionError
        return RowFailure(bad_row(rows, index, cause, "function", trace), kind, is_rows_fault(error))

    def conflict(self, rows: Rows, error: Exception) -> RowFailure:
        cause = f"in what {self.name} returned from here on, {error}. Declare map_opts['features']"
        return RowFailure(bad_row(rows, 0, cause, "function"), DataError, False)
