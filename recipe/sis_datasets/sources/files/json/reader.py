"""JSON lines, JSON arrays and indented JSON. Python's parser says what the rows are, and Arrow's is the fast way."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ....columns import buffers
from ....columns.features import Features, leaves
from ....columns.rows import BadRow, Rows, concat
from ....columns.sift import grouped
from ....columns.widen import MAX_CELLS, TooWide, widen_all
from ....errors import BadValue, TypeConflict
from ...base import Reading
from ..base import ENCODING_HINT, SPARSE_ROWS, bounded_pieces, from_records, widened_alike
from ..lines import Lines, read_lines
from ..text import open_text
from . import by_arrow as json_arrow
from . import values as json_values
from .values import parse, rows_in

# A part's table has a cell for each field in each row, so small parts bound what rows of differing fields cost.
_PART_BYTES = 64 << 10


def read(reading: Reading) -> Iterator[Rows]:
    if "range" in reading.file.facts or is_lines(reading):
        return read_lines(reading, partial(_pieces, reading))
    return _read_values(reading)


def is_lines(reading: Reading) -> bool:
    if "field" in reading.options:
        return False
    with open_text(reading) as (stream, _):
        return json_values.is_lines(stream.read(1 << 16))


def _without_blank(lines: Lines) -> Lines:
    firsts = np.frombuffer(lines.data or b"\n", np.uint8).take(lines.starts, mode="clip")
    odd = np.flatnonzero((firsts != ord("{")) | (lines.starts == lines.ends)).tolist()
    blank = [index for index in odd if not lines.text(index).strip()]
    return lines.without(blank) if blank else lines


def _pieces(reading: Reading, lines: Lines) -> Iterator[Rows]:
    """All rows at once if the first tell the types of all. Else part by part, by Python where Arrow fails."""
    if not len(lines := _without_blank(lines)):
        return
    edges = buffers.cuts(np.maximum(np.diff(lines.ends, prepend=0), _PART_BYTES // SPARSE_ROWS), _PART_BYTES)
    if len(edges) > 2 and (rows := json_arrow.like_first(reading, lines, edges[1])) is not None:
        yield rows
        return

    def parts() -> Iterator[Rows]:
        return (_part(reading, lines.slice(start, stop)) for start, stop in zip(edges, edges[1:]))

    try:
        rows = _joined(parts(), len(lines))
    except TooWide:
        raise
    except (TypeConflict, BadValue):
        rows = by_python(reading, lines)  # which finds the rows to blame
    yield from widened_alike(parts) if rows is None else [rows]


def _joined(parts: Iterator[Rows], count: int) -> Rows | None:
    """None if the rows have few of very many fields."""
    held: list[Rows] = []
    features: Features = {}
    for part in parts:
        held.append(part)
        features = widen_all(features, part.features)
        if count * leaves(features) > MAX_CELLS:
            return None
    return concat(held)


def _part(reading: Reading, lines: Lines) -> Rows:
    rows = json_arrow.inferred(reading, lines)
    return by_python(reading, lines) if rows is None else rows


def by_python(reading: Reading, lines: Lines) -> Rows:
    records, places, bad = [], [], []
    for number, line in zip(lines.places.tolist(), map(lines.text, range(len(lines)))):
        try:
            if not isinstance(record := parse(line), dict):
                raise ValueError(f"a line must hold an object, not {line.strip()[:40]}")
        except ValueError as error:
            cause = f"{error.msg} at column {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
            bad.append(BadRow(number, sys.intern(f"not valid JSON: {cause}")))  # a block may hold 100,000 alike
        else:
            records.append(record)
            places.append(number)
    return _hinted(from_records(reading, records, places, bad))


def _hinted(rows: Rows) -> Rows:
    bad = [replace(b, error=f"{b.error}: {ENCODING_HINT}") if "not valid Unicode" in b.error else b for b in rows.bad]
    return replace(rows, bad=tuple(bad))


def _read_values(reading: Reading) -> Iterator[Rows]:
    with open_text(reading) as (stream, plain):
        values = rows_in(stream, reading.options.get("field"))
        characters = 0
        for run in grouped(enumerate(values, 1), lambda pair: pair[1][1]):
            characters += sum(size for _, (_, size) in run)
            reading.reached = min(characters, plain.reached)
            if run[-1][0] >= reading.start:
                records = [item if isinstance(item, dict) else {"text": item} for _, (item, _) in run]
                yield from map(_hinted, bounded_pieces(reading, records, [number for number, _ in run]))
