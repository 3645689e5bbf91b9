"""The native formats, their options, and one file's rows in the form that the pipeline takes."""

from __future__ import annotations

import codecs
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...columns import buffers
from ...columns.rows import ROW_BITS, BadRow, Rows
from ...errors import Ambiguous, DataError, SisDatasetsError, SourceError, SpecError, TypeConflict
from ...spec import check_choice
from . import arrow, csv, folder, jsonl, mds, parquet, text, webdataset
from .base import Reading

Reader = Callable[[Reading], Iterator[Rows]]


class Format(NamedTuple):
    read: Reader
    unit: str  # what a place in such a file counts
    options: tuple[str, ...] = ()


_TEXT = ("encoding", "encoding_errors")
_CSV = (
    *_TEXT,
    "delimiter",
    "sep",
    "quoting",
    "quotechar",
    "escapechar",
    "doublequote",
    "skipinitialspace",
    "decimal",
    "thousands",
    "na_values",
    "keep_default_na",
    "na_filter",
    "header",
    "names",
    "column_names",
    "skiprows",
    "usecols",
)
_FOLDER = Format(folder.read, "row", (*_TEXT, "delimiter", "quoting", "na_values", "drop_labels", "drop_metadata"))

MEDIA_FOLDERS = {"audiofolder": "Audio", "imagefolder": "Image", "videofolder": "Video"}
FORMATS = {
    "webdataset": Format(webdataset.read, "sample"),
    "parquet": Format(parquet.read, "row"),
    "arrow": Format(arrow.read, "row"),
    "json": Format(jsonl.read, "line", (*_TEXT, "field")),
    "csv": Format(csv.read, "line", _CSV),
    "text": Format(text.read, "line", (*_TEXT, "keep_linebreaks", "sample_by")),
    "mds": Format(mds.read, "sample"),
    **dict.fromkeys(MEDIA_FOLDERS, _FOLDER),
}
# Read sizes of the builders of `datasets`. They never change the rows.
_TUNING = ("batch_size", "chunksize", "block_size", "use_threads", "writer_batch_size")
_DAMAGE = (pa.ArrowException, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, UnicodeError, OSError)


def position(builder: str, url: str, row: int) -> str:
    if builder == "json" and ".jsonl" not in url.lower():
        return f"line or item {row}"
    return f"{FORMATS[builder].unit if builder in FORMATS else 'row'} {row}"


def check_options(builder: str, options: Mapping[str, Any]) -> None:
    known = (*FORMATS[builder].options, "filters")
    if unknown := sorted(options.keys() - {*known, *_TUNING}):
        raise SpecError(
            f"load_dataset_opts: {', '.join(unknown)} cannot be honoured for {builder} files."
            f" Their options are columns, features, {', '.join(known)}"
        )
    check_choice("sample_by", options.get("sample_by", "line"), "line", "paragraph", "document")
    check_choice("quoting", options.get("quoting", 0), 0, 1, 3)
    check_choice("decimal", options.get("decimal", "."), ".", ",")
    check_choice("thousands", options.get("thousands", ""), "", ",", ".", " ", "'")
    if options.get("thousands") == options.get("decimal", "."):
        raise SpecError("thousands and decimal must differ")
    for key in options.keys() & {"delimiter", "sep", "quotechar", "escapechar"}:
        if not isinstance(options[key], str) or len(options[key]) != 1:
            raise SpecError(f"{key} must be one character, not {options[key]!r}")
    if not isinstance(options.get("skiprows", 0), int) or not isinstance(options.get("header") or 0, int | str):
        raise SpecError("skiprows and header must be single numbers")
    try:
        codecs.lookup(options.get("encoding", "utf-8"))
        codecs.lookup_error(options.get("encoding_errors", "strict"))
    except LookupError as error:
        raise SpecError(str(error)) from None


def filter_columns(filters: Any) -> list[str] | None:
    """The columns that `filters` reads. None for an expression, which does not tell."""
    if not isinstance(filters, list | tuple):
        return None if filters is not None else []
    return (
        [filters[0]]
        if filters and isinstance(filters[0], str)
        else [n for f in filters for n in filter_columns(f) or ()]
    )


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
        raise DataError(f"the file is cut off: {error}" if isinstance(error, EOFError) else str(error)) from None


def read_file(read: Reader, reading: Reading) -> Iterator[Rows]:
    """The file's pieces, with its number in their places. Damage ends them with a bad row of the kind ``file``."""
    base, url = reading.file.number << ROW_BITS, reading.file.url
    next_row, filters = reading.start, reading.options.get("filters")
    try:
        with as_damage(url):
            for rows in read(reading):
                next_row = max([next_row, *(rows.places[-1:] + 1).tolist(), *(bad.place + 1 for bad in rows.bad[-1:])])
                if filters is not None and len(rows):
                    rows = _filtered(rows, filters, url)
                bad = tuple(replace(bad, place=bad.place + base) for bad in rows.bad)
                yield Rows(rows.table, rows.features, rows.places + base, None, bad, rows.keys)
    except (Ambiguous, TypeConflict) as error:
        raise error.within(url) from None
    except DataError as error:
        yield Rows.empty(bad=[BadRow(base + next_row, str(error), kind="file")])


def _filtered(rows: Rows, filters: Any, url: str) -> Rows:
    import pyarrow.parquet as pq

    numbered = rows.table.append_column("\0", buffers.numbers(np.arange(len(rows))))
    try:
        kept = numbered.filter(pq.filters_to_expression(filters))["\0"]
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise SpecError(f"{url}: filters={filters!r} cannot be applied: {error}") from None
    return replace(rows.take(np.sort(buffers.values_of(buffers.one_chunk(kept), np.int64))), bad=rows.bad)
