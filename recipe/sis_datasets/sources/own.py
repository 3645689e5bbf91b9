"""A user's `extend.Source` as a builder."""

from __future__ import annotations

import os
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

from ..columns.build import detached
from ..columns.rows import Rows
from ..columns.sift import grouped
from ..errors import FunctionError, SisDatasetsError, SpecError
from ..extend import Source
from ..plan.found import Found
from ..plan.listing import join
from ..plan.patterns import is_glob
from ..redact import redact
from .base import Builder, Planning, Reading
from .files.base import bounded_pieces
from .opened_files import noting_opened_files

BUILDER = "own"


@dataclass
class Patterns(Source):
    """Lists a source's files again where its class is not at hand."""

    by_split: dict[str, list[str]]

    def files(self) -> dict[str, list[str]]:
        return self.by_split

    def read(self, path: str) -> NoReturn:
        raise SpecError("only the source's own class can read its files")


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
        has_globs = any(is_glob(pattern) for own in patterns.values() for pattern in own)
        return Found(BUILDER, lister.find_all(pinned), patterns=patterns if has_globs else None)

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
        with _as_users_code(what), noting_opened_files(note):
            rows = rows or iter(source.read(reading.path))
            row = next(rows, _END)
        if row is _END:
            return
        if not isinstance(row, Mapping):
            raise SpecError(f"{what} must yield dicts, not {type(row).__name__}")
        yield detached(dict(row))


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
