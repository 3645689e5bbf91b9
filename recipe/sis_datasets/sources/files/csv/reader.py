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
from ..notes import key_of
from ..runs import RowRun, runs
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


@dataclass(frozen=True)
class Typed:
    """A block's rows in their types. The bad ones are still among them."""

    block: Block
    places: np.ndarray
    sizes: np.ndarray
    arrays: list[pa.Array]
    bad: dict[int, str]  # by line


def read(reading: Reading) -> Iterator[Rows]:
    if not (table := surveyed(reading)):
        return
    for index, column in () if table.planned or reading.features else table.columns.items():
        if column.name.lower() not in reading.options.get("text_columns", ()):
            judge_strays(table.survey.columns[index], column, reading.file.url)
    yield Rows.empty(table.features)
    work, by_line = partial(_typed, table), table.survey.smooth and not table.survey.wrapped_line
    for run in runs(reading, lambda mark: each_block(reading, table.layout, mark, work, by_line=by_line)):
        reading.reached = run.reached
        yield _rows(run, table.features)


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


def _typed(table: Table, cells: Cells) -> Typed:
    arrays = [column.values(cells.columns[i], table.features[column.name]) for i, column in table.columns.items()]
    garbled = {line: error for (line, index), error in reversed(cells.garbled.items()) if index in table.columns}
    return Typed(cells.block, cells.places, cells.sizes(), arrays, garbled | cells.misfits)


def _rows(run: RowRun[Typed], features: Features) -> Rows:
    places = run.places()
    bad = {line: e for typed, _ in run.parts for line, e in typed.bad.items() if places[0] <= line <= places[-1]}
    good = ~np.isin(places, list(bad)) if bad else None
    arrays = []
    for index, (name, feature) in enumerate(features.items()):
        slices = [typed.arrays[index].slice(start, stop - start) for typed, (start, stop) in run.parts]
        array = slices[0] if len(slices) == 1 else pa.concat_arrays(slices)
        # In one layout, so that the size of the rows does not tell where the blocks were cut.
        arrays.append(cast_exactly(array if good is None else array.filter(buffers.numbers(good)), feature, name))
    table = pa.Table.from_arrays(arrays, names=list(features))
    left_out = tuple(BadRow(line, bad[line]) for line in sorted(bad))
    return Rows(table, features, places if good is None else places[good], bad=left_out)
