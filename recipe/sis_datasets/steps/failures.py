"""Whose fault a failure in a step is."""

from __future__ import annotations

import errno
import re
import traceback
from collections.abc import Iterator

from ..columns.rows import LOST, BadRow, Rows
from ..errors import DataError, FunctionError, SisDatasetsError, SourceError, SpecError
from ..redact import redact

_NETWORK_MODULES = ("httpx", "httpcore", "requests", "urllib", "aiohttp", "botocore", "socket", "ssl", "http")
_RESOURCES = ("ENOSPC", "EDQUOT", "ENOMEM", "EMFILE", "ESTALE", "EIO", "ENETUNREACH", "EHOSTUNREACH", "EFBIG")
_NO_MEMORY = re.compile(
    r"OutOfMemory|out of memory|can't allocate memory|Failed to allocate memory|_ALLOC_FAILED|ResourceExhaustedError"
    r"|RESOURCE_EXHAUSTED: Out"
)


class RowFailure(Exception):
    """Ends the bucket. `kind` is the error to raise once the row's file is known."""

    def __init__(self, row: BadRow, kind: type[SisDatasetsError], skippable: bool) -> None:
        super().__init__(row, kind, skippable)
        self.row, self.kind, self.skippable = row, kind, skippable


class Unloadable(DataError):
    """Our own loader or `Segment` has refused a row, so no function of the user's is to blame."""


def bad_row(rows: Rows, index: int, error: str, kind: str, trace: str | None = None) -> BadRow:
    lost = rows.spans is not None and rows.spans[index] == LOST
    place = LOST if lost else int(rows.places[index])
    return BadRow(place, redact(error), rows.key(index), trace and redact(trace), kind)


def failure_of(step: str, rows: Rows, index: int, error: Exception, count: int = 1) -> RowFailure:
    """For an error in a call with the `count` rows from `index` on."""
    if isinstance(error, Unloadable):
        cause_kind = SourceError if isinstance(error.__cause__, SourceError) else DataError
        return RowFailure(bad_row(rows, index, str(error), "data"), cause_kind, is_rows_fault(error))
    text = str(error) if isinstance(error, SisDatasetsError) else f"{type(error).__name__}: {error}"
    if isinstance(error, KeyError) and not any(key in rows.features for key in map(str, error.args)):
        text += f". The columns are {list(rows.features)}"
    cause = f"{step} failed{f' on the {count} rows from here on' if count > 1 else ''}: {text}"
    if isinstance(error, SpecError):
        return RowFailure(bad_row(rows, index, cause, "function"), SpecError, False)
    trace = "".join(traceback.format_exception(error))
    return RowFailure(bad_row(rows, index, cause, "function", trace), FunctionError, is_rows_fault(error))


def failure_of_setup(step: str, rows: Rows, error: Exception) -> RowFailure:
    """No row is to blame."""
    failure = failure_of(f"the setup of {step}", rows, 0, error)
    return RowFailure(failure.row, failure.kind, skippable=False)


def conflict_in(step: str, rows: Rows, error: Exception) -> RowFailure:
    cause = f"in what {step} returned from here on, {error}. Declare map_opts['features']"
    return RowFailure(bad_row(rows, 0, cause, "function"), DataError, False)


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def is_out_of_memory(error: BaseException) -> bool:
    """By the words of torch, CUDA, TensorFlow, JAX and ONNX Runtime, which raise no `MemoryError`."""
    told = (f"{type(each).__name__} {each}" for each in _with_causes(error))
    return any(isinstance(each, MemoryError) for each in _with_causes(error)) or any(map(_NO_MEMORY.search, told))


def is_rows_fault(failure: BaseException) -> bool:
    """Network faults, a full disk, a broken GPU, exhausted memory and wrong options would fail good rows as well."""
    for error in _with_causes(failure):
        kinds = (ImportError, ConnectionError, TimeoutError, SourceError, SpecError)
        modules = (kind.__module__.partition(".")[0].rstrip("2345") for kind in type(error).__mro__)
        networked = any(module in _NETWORK_MODULES for module in modules)
        starved = isinstance(error, OSError) and errno.errorcode.get(error.errno or 0) in _RESOURCES
        if isinstance(error, kinds) or networked or starved or str(error).startswith("CUDA error"):
            return False
    return not is_out_of_memory(failure)
