"""CSV and TSV. A survey types each column over the whole file, and then its blocks are parsed into rows."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from ....columns import buffers
from ....columns.cast import cast_exactly
from ....columns.features import Features
from ....columns.rows import BadRow, Rows
from ....errors import DataError
from ...base import Reading
from ..base import ENCODING_HINT
from ..blocks import Block
from ..marks import Marks
from ..notes import key_of
from .cells import Cells, each_block
from .layout import Layout, find_layout
from .numbers import Column
from .survey import Survey, feature_of, judge_strays, survey


@dataclass(frozen=True)
class Table:
    """All that must be known of a file before its first row."""

    layout: Layout
    survey: Survey
    key: str  # of the survey
    planned: bool  # whether planning made the survey
    columns: dict[int, Column]  # the wanted ones, by their index in the header
    features: Features


def read(reading: Reading) -> Iterator[Rows]:
    if not (table := surveyed(reading)):
        return
    for index, column in () if table.planned or reading.features else table.columns.items():
        if column.name.lower() not in reading.options.get("text_columns", ()):
            judge_strays(table.survey.columns[index], column, reading.file.url)
    yield Rows.empty(table.features)
    marks, by_line = Marks(reading), table.survey.smooth and not table.survey.wrapped_line
    for block, rows in each_block(reading, table.layout, marks.start, partial(_rows, table), by_line=by_line):
        marks.passed(block)
        reading.reached = block.reached(max(rows.last_place + 1, block.start.line))
        if rows.last_place >= reading.start:
            yield rows


def surveyed(reading: Reading) -> Table | None:
    """None for a file without rows."""
    whole = replace(reading, file=reading.file._replace(extra=None))
    if not (layout := find_layout(whole)):
        return None
    if any("\udc80" <= char <= "\udcff" for char in "".join(layout.names)):
        raise DataError(f"the header: {ENCODING_HINT}")
    distinct = len({name.lower() for name in layout.names}) == len(layout.names)
    columns = [Column.of(name, reading.options) for name in layout.names]
    key = key_of(whole, layout, columns)
    known = _planned_surveys(reading).get(key)
    found = Survey.from_json(known) if known else survey(whole, layout, columns)
    named = [replace(column, name=reading.spelled(column.name)) if distinct else column for column in columns]
    # A separator at the end of every line makes no column.
    wanted = {
        index: column
        for index, column in _wanted(reading, named).items()
        if found.columns[index].fits is not None or column.name != f"Unnamed: {index}"
    }
    features = {c.name: feature_of(found.columns[index], c.name, layout, reading) for index, c in wanted.items()}
    return Table(layout.literal() if found.literal else layout, found, key, bool(known), wanted, features)


def _planned_surveys(reading: Reading) -> dict[str, list]:
    name = reading.options.get("surveys")
    if name and name not in reading.shared:
        reading.shared[name] = json.loads((reading.tables / name).read_bytes())
    return reading.shared.get(name, {})


def _wanted(reading: Reading, columns: list[Column]) -> dict[int, Column]:
    used = reading.options.get("usecols")
    names = [column.name for column in columns]
    if absent := [c for c in used or () if c not in names and c not in range(len(names)) and reading.wants(c)]:
        raise DataError(f"usecols names {absent}, but the header has {names}")
    return {
        index: column
        for index, column in enumerate(columns)
        if reading.wants(column.name) and (used is None or column.name in used or index in used)
    }


def _rows(table: Table, cells: Cells) -> tuple[Block, Rows]:
    garbled = {line: error for (line, index), error in reversed(cells.garbled.items()) if index in table.columns}
    bad = garbled | cells.misfits
    good = ~np.isin(cells.places, list(bad)) if bad else None
    arrays = []
    for index, column in table.columns.items():
        feature = table.features[column.name]
        array = column.values(cells.columns[index], feature)
        arrays.append(
            cast_exactly(array if good is None else array.filter(buffers.numbers(good)), feature, column.name)
        )
    places = cells.places if good is None else cells.places[good]
    left_out = tuple(BadRow(line, bad[line]) for line in sorted(bad))
    typed = pa.Table.from_arrays(arrays, names=list(table.features))
    return cells.block, Rows(typed, table.features, places, bad=left_out)
