"""One item's rows in the form that the engine takes, whatever its source."""

from __future__ import annotations

import lzma
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from ..columns import conditions
from ..columns.rows import ROW_BITS, BadRow, Rows
from ..errors import Ambiguous, CutOff, DataError, SisDatasetsError, SourceError, SpecError, TypeConflict
from ..plan.found import weight_of
from .base import Builder, Reading

_DAMAGE = (pa.ArrowException, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, UnicodeError, OSError)


@contextmanager
def as_damage(url: str) -> Iterator[None]:
    """What parsers and decompressors raise becomes a `DataError`. A failing disk or network is no damage."""
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, MemoryError | SisDatasetsError):
            raise
        if isinstance(error, OSError) and error.errno:
            raise SourceError(f"{url}: cannot be read: {error.strerror}") from None
        if isinstance(error, EOFError):
            raise CutOff(f"the file is cut off: {error}") from None
        raise DataError(str(error)) from None


def read_item(source: Builder, reading: Reading, usual_size: int = 0) -> Generator[Rows, None, None]:
    """The item's pieces, with its number in their places. Damage ends them with a bad row of the kind ``file``."""
    base, url = reading.file.number << ROW_BITS, reading.file.url
    first = reading.file.facts.get("first", 0)  # of a range
    next_row, filters = max(reading.start, first), reading.options.get("filters")
    try:
        with as_damage(url):
            for rows in source.read(reading):
                next_row = max(next_row, rows.last_place + 1)
                if filters is not None and len(rows):
                    rows = replace(rows.take(conditions.matching(rows.table, filters)), bad=rows.bad)
                bad = tuple(replace(bad, place=bad.place + base) for bad in rows.bad)
                yield Rows(rows.table, rows.features, rows.places + base, None, bad, rows.keys)
    except (Ambiguous, TypeConflict, SpecError) as error:
        raise error if url in str(error) else error.within(url) from None
    except DataError as error:
        unread = _unread(reading, usual_size, cut=isinstance(error, CutOff) and next_row > first)
        yield Rows.empty(bad=[BadRow(base + next_row, str(error), kind="file", unread=unread)])


def _unread(reading: Reading, usual_size: int, *, cut: bool) -> int:
    """The source bytes that damage has cost. Of a file that is cut or empty, its siblings tell how large it was."""
    item = reading.file
    if item.facts.get("samples") == 1:
        return 0
    size = weight_of(item) or usual_size
    return max((max(size, usual_size) if cut else size) - (reading.reached or 0), 0)
