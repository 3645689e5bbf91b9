"""A user's `extend.Source` as a builder."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

from ..columns.rows import Rows
from ..columns.sift import grouped
from ..errors import FunctionError, SisDatasetsError, SpecError
from ..plan.found import Found
from ..plan.listing import join
from ..redact import redact
from .base import Builder, Planning, Reading
from .files.base import bounded_pieces

BUILDER = "own"

_watching = threading.local()


class OwnBuilder(Builder):
    def find(self, planning: Planning) -> Found | None:
        spec, lister = planning.spec, planning.lister
        if spec.source is None:
            return None
        allowed = {"split", "columns", "features", "streaming", "filters"}
        if unknown := sorted(spec.load_opts.keys() - allowed) or (["name"] if spec.name else []):
            raise SpecError(f"{unknown[0]} does not apply to {spec.path}. Make it an attribute of that class")
        with _as_users_code(f"{spec.path}.files"):
            given = spec.source.files()
            splits = given if isinstance(given, Mapping) else {"train": given}
            patterns = {name: _patterns(files) for name, files in splits.items()}
        if not patterns or not all(patterns.values()):
            raise SpecError(
                f"{spec.path}.files() gives no file for {[n for n in patterns if not patterns[n]] or 'any split'}"
            )
        pinned = {name: list(map(lister.pinned, own)) for name, own in patterns.items()}
        return Found(BUILDER, lister.find_all(pinned))

    def read(self, reading: Reading) -> Iterator[Rows]:
        for run in grouped(enumerate(_rows(reading)), lambda pair: _size(pair[1])):
            if run[-1][0] >= reading.start:
                yield from bounded_pieces(reading, [row for _, row in run], [place for place, _ in run])


def _patterns(files: Any) -> list[str]:
    listed = [files] if isinstance(files, str | os.PathLike) else files
    listed = sorted(listed, key=os.fspath) if isinstance(listed, set | frozenset) else listed
    return [join(os.getcwd(), os.fspath(file)) for file in listed]


def _rows(reading: Reading) -> Iterator[dict[str, Any]]:
    assert reading.spec and reading.spec.source
    source, what = reading.spec.source, f"{reading.file.url}: {reading.spec.path}.read"

    def note(path: str) -> None:
        if path != reading.path:
            reading.names([path])

    rows = None
    while True:
        with _as_users_code(what), _noting_opened_files(note):
            rows = rows or iter(source.read(reading.path))
            row = next(rows, _END)
        if row is _END:
            return
        if not isinstance(row, Mapping):
            raise SpecError(f"{what} must yield dicts, not {type(row).__name__}")
        yield dict(row)


_END: Any = object()


def _size(value: Any) -> int:
    if isinstance(value, str | bytes):
        return len(value) + 4
    if isinstance(value, dict | list):
        return 4 + sum(map(_size, value.values() if isinstance(value, dict) else value))
    return getattr(value, "nbytes", 8)


@contextmanager
def _as_users_code(what: str) -> Iterator[None]:
    """A `DataError` says that the file is damaged. Any other error would fail good files just as well."""
    try:
        yield
    except Exception as error:
        if isinstance(error, SisDatasetsError):
            raise
        trace = redact(traceback.format_exc())
        raise FunctionError(f"{what} failed: {type(error).__name__}: {redact(str(error))}\n{trace}") from error


@contextmanager
def _noting_opened_files(note: Callable[[str], None]) -> Iterator[None]:
    """The rows also depend on the other files that `read` opens, so a rerun must know of them."""
    _watch_opens()
    _watching.note = note
    try:
        yield
    finally:
        _watching.note = None


@cache
def _watch_opens() -> None:
    not_data = tuple({f"{sys.prefix}/lib", f"{sys.base_prefix}/lib", "/proc/", "/sys/", "/dev/", "/etc/"})

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        note = getattr(_watching, "note", None) if event == "open" else None
        if not note or isinstance(arguments[0], int) or arguments[2] & (os.O_WRONLY | os.O_RDWR):
            return
        path = os.path.abspath(os.fsdecode(arguments[0]))
        if not path.startswith(not_data) and not path.endswith((".py", ".pyc")):
            _watching.note = None  # since noting opens the file too
            try:
                note(path)
            finally:
                _watching.note = note

    sys.addaudithook(hook)
