"""CSV and TSV. A first pass types each column over the whole file; a second makes the rows."""

from __future__ import annotations

import csv
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...columns import buffers
from ...columns.features import FLOAT64, INT64, NULL, STRING, Feature, Features, arrow_type, kind, value
from ...columns.rows import Rows
from ...columns.sift import grouped, sifted
from ...errors import Ambiguous, BadValue, DataError
from ..base import Reading
from .csv_layout import QUOTING_HINT, Layout, QuoteError, Record, find_layout, records
from .text import ENCODING_HINT, lines, open_text, text_array

BOOL = value("bool")
# Only what is written as a program writes numbers: 007, +49 and 12E3 are text, and so is what a float would round.
_WHOLE = r"-?(0|[1-9]\d{0,17})|-?[1-8]\d{18}"
_REAL = r"-?(0|[1-9]\d{0,14})|-?((0|[1-9]\d{0,15})?P\d{1,20}([eE][-+]?\d{1,2})?|\d(P\d{1,17})?[eE][-+]\d{1,3})"
_GROUPED = r"-?(0|[1-9]\d{{0,2}}({}\d{{3}})*)({}\d+)?"
_PATTERNS = {
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": _WHOLE,
    "point": _REAL.replace("P", r"\."),
    "comma": _REAL.replace("P", ","),
    "grouped by ,": _GROUPED.format(",", r"\."),
    "grouped by .": _GROUPED.format(r"\.", ","),
    "grouped by space": _GROUPED.format(" ", "[.,]"),
}
_SPACES = str.maketrans("\xa0\u202f", "  ")
_PANDAS_NA = ("#N/A", "N/A", "n/a", "NA", "<NA>", "NULL", "null", "NaN", "nan", "-nan", "-NaN", "None")


@dataclass
class Column:
    index: int
    name: str
    missing: frozenset[str]
    thousands: str
    fits: set[str] | None = None  # the patterns that all its cells match; None before the first

    def ungrouped(self, cells: list[str]) -> list[str]:
        """The cells as they would be read as numbers."""
        cells = [
            cell if cell.isascii() else cell.translate(_SPACES).encode("ascii", "replace").decode() for cell in cells
        ]
        return [cell.replace(self.thousands, "") for cell in cells] if self.thousands else cells

    def cells(self, run: list[Record]) -> tuple[list[str], np.ndarray]:
        """The cells that hold a value, and which rows those are."""
        index, missing = self.index, self.missing
        cells = [row[index] for _, row in run]
        if missing.isdisjoint(cells):
            return cells, np.ones(len(cells), bool)
        return [cell for cell in cells if cell not in missing], np.array([cell not in missing for cell in cells])


def read(reading: Reading) -> Iterator[Rows]:
    if not (surveyed := survey(reading)):
        return
    layout, columns, features = surveyed
    yield Rows.empty(features)
    for run in _runs(reading, layout):
        if run[-1][0] >= reading.start:
            yield _rows(run, layout, columns, features)


def _runs(reading: Reading, layout: Layout) -> Iterator[list[Record]]:
    with open_text(reading, newline="") as stream:
        yield from grouped(records(lines(stream), layout.dialect, layout.body_line), lambda r: sum(map(len, r[1])) + 16)


def survey(reading: Reading) -> tuple[Layout, list[Column], Features] | None:
    if not (layout := find_layout(reading)):
        return None
    if any("\udc80" <= char <= "\udcff" for char in "".join(layout.names)):
        raise DataError(f"the header: {ENCODING_HINT}")
    guessing = "quoting" not in reading.options
    try:
        columns, wrapped_line = _scan(reading, layout)
    except QuoteError:
        # Tab-separated corpora seldom quote. Elsewhere an open quote more likely means a cut.
        if not (guessing and layout.dialect["delimiter"] == "\t" and _is_regular(reading, layout.literal())):
            raise
        layout = layout.literal()
        columns, wrapped_line = _scan(reading, layout)
    if guessing and wrapped_line and _is_regular(reading, layout.literal()):
        raise Ambiguous(
            f"line {wrapped_line}: a quote joins several lines into one row, though each is a whole row by itself."
            f" {QUOTING_HINT}, or quoting=0 if they do quote"
        )
    # A separator at the end of every line makes no column.
    columns = [c for c in columns if c.fits is not None or c.name != f"Unnamed: {c.index}"]
    return layout, columns, {column.name: _feature(column, layout, reading) for column in columns}


def _scan(reading: Reading, layout: Layout) -> tuple[list[Column], int | None]:
    """The columns, and the first row that runs over several lines."""
    import pyarrow.compute as pc

    columns, wrapped_line = _columns(reading, layout), None
    quoted = layout.dialect.get("quoting") != csv.QUOTE_NONE and (
        len(layout.names) > 1 or layout.dialect["delimiter"] == "\t"
    )
    try:
        for run in _runs(reading, layout):
            if quoted and not wrapped_line:
                wrapped_line = next((line for line, cells in run if "\n" in "".join(cells)), None)
            run = [record for record in run if not _misfit(record[1], layout)]
            for column in columns:
                if column.fits != set() and (cells := column.cells(run)[0]):
                    array = text_array(column.ungrouped(cells), column.name)
                    fits = (n for n in column.fits or _PATTERNS)
                    column.fits = {
                        n for n in fits if pc.all(pc.match_substring_regex(array, f"^ *({_PATTERNS[n]}) *$")).as_py()
                    }
    except QuoteError:
        raise
    except (DataError, EOFError):
        pass  # the second pass gives the rows before the damage, and then reports it
    return columns, wrapped_line


def _columns(reading: Reading, layout: Layout) -> list[Column]:
    options = reading.options
    distinct = len({name.lower() for name in layout.names}) == len(layout.names)
    columns = []
    for index, name in enumerate(layout.names):
        name = reading.spelled(name) if distinct else name
        given = options.get("na_values", ())
        given = given.get(name, ()) if isinstance(given, dict) else given
        missing = {"", *map(str, [given] if isinstance(given, str | int | float) else given)}
        missing |= set(_PANDAS_NA) if options.get("keep_default_na") else set()
        if options.get("na_filter") is False or (options.get("keep_default_na") is False and not given):
            missing = set()
        if reading.wants(name) and (
            "usecols" not in options or name in options["usecols"] or index in options["usecols"]
        ):
            columns.append(Column(index, name, frozenset(missing), options.get("thousands", "")))
    if absent := [
        c for c in options.get("usecols", ()) if not any(c in (x.name, x.index) for x in columns) and reading.wants(c)
    ]:
        raise DataError(f"usecols names {absent}, but the header has {layout.names}")
    return columns


def _is_regular(reading: Reading, layout: Layout) -> bool:
    return all(len(cells) == len(layout.names) for run in _runs(reading, layout) for _, cells in run)


def _misfit(cells: list[str], layout: Layout) -> bool:
    width = len(layout.names)
    if len(cells) < width and all(name.startswith("Unnamed: ") for name in layout.names[len(cells) :]):
        cells += [""] * (width - len(cells))
    return len(cells) != width and (len(cells) < width or any(cells[width:]))


def _feature(column: Column, layout: Layout, reading: Reading) -> Feature:
    fits, decimal = column.fits, reading.options.get("decimal")
    declared = (reading.features or {}).get(column.name)
    if fits is None:
        return NULL
    if column.name.lower() in reading.options.get("text_columns", ()):
        return STRING
    if declared and (kind(declared) not in ("Value", "ClassLabel") or buffers.is_bytes(arrow_type(declared))):
        return STRING
    if declared and kind(declared) == "ClassLabel" and any(name.isdigit() for name in declared["names"]):
        return STRING
    if "bool" in fits or "int" in fits:
        return BOOL if "bool" in fits else INT64
    # A semicolon suggests a spreadsheet from where the comma marks decimals.
    marks = [decimal] if decimal else [".", ","] if layout.dialect["delimiter"] == ";" else ["."]
    decimals = [mark for mark in marks if {".": "point", ",": "comma"}[mark] in fits]
    grouped = [name for name in fits if name.startswith("grouped")] if "thousands" not in reading.options else []
    unsure = len(marks) > 1 and any(f"grouped by {mark}" in grouped for mark in decimals)
    no_number = not decimals and (not fits & {"comma", "point"} or "grouped by ," in grouped)
    if unsure or (grouped and no_number):
        raise Ambiguous(
            f"column {column.name!r} holds numbers like 1,234 or 1.234, whose marks may group thousands."
            " Set thousands= and decimal=, or thousands='' if nothing groups them"
        )
    return FLOAT64 if decimals else STRING


def _rows(run: list[Record], layout: Layout, columns: list[Column], features: Features) -> Rows:
    places = [line for line, _ in run]

    def make(start: int, stop: int) -> Rows:
        part = run[start:stop]
        for _, cells in part:
            if _misfit(cells, layout):
                raise BadValue(
                    f"the row has {len(cells)} cells and the header {len(layout.names)}, with"
                    f" delimiter={layout.dialect['delimiter']!r}. Check delimiter, quoting and skiprows"
                )
        arrays = [_array(column, part, features[column.name]) for column in columns]
        return Rows(pa.Table.from_arrays(arrays, names=list(features)), features, np.array(places[start:stop]))

    return sifted(make, places, lambda index: None)


def _array(column: Column, run: list[Record], feature: Feature) -> pa.Array:
    cells, valid = column.cells(run)
    cells = cells if feature == STRING else column.ungrouped(cells)
    if feature == NULL or not cells:
        return pa.nulls(len(valid), arrow_type(feature))
    if feature == STRING:
        array = text_array(cells, column.name)
    elif feature == BOOL:
        array = buffers.numbers(np.array([cell.strip().lower() == "true" for cell in cells]))
    elif feature == INT64:
        array = buffers.numbers(np.fromiter(map(int, cells), np.int64, len(cells)))
    else:
        array = buffers.numbers(np.array([float(cell.replace(",", ".")) for cell in cells]))
    return array if len(cells) == len(valid) else buffers.spread(array, valid)
