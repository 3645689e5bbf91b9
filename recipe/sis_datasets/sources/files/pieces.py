"""For ``balance="even"``: where a file can be cut, and its ranges as items. One that cannot be cut stays whole."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...plan.found import Item
from ...store.reader import ShardReader
from ...transport.source import ItemFacts
from ..base import Reading
from . import arrow, compression
from .blocks import Block, Mark, blocks, is_plain_utf8, line_ends
from .csv import reader as csv
from .csv.cells import body_blocks
from .csv.quotes import whole_rows
from .json import reader as jsonl
from .notes import ScanNotes
from .parquet import reader as parquet

# From a mark on: blocks, each with the indices of the lines that end a row if not all do.
RowEnds = Callable[[Mark | None], Iterator[tuple[Block, np.ndarray | None]]]


class RangeStart(NamedTuple):
    """The start of a range."""

    position: int  # the number of a row group or batch, or the offset of a line
    first: int  # its first row or line in the whole file
    offset: int  # the bytes before it


def as_items(item: Item, cuts: list[RangeStart], end: int | None) -> list[Item]:
    """:param end: the position after the last range. Of an Arrow stream none, so that its end is checked"""
    if len(cuts) < 2:
        return [item]
    kept = item.facts.copy()
    kept.pop("samples", None)
    ends = [*((cut.position, cut.offset) for cut in cuts[1:]), (end, item.size or 0)]
    extras: list[ItemFacts] = [
        {"range": [cut.position, stop], "first": cut.first, "offset": cut.offset, "weight": after - cut.offset}
        for cut, (stop, after) in zip(cuts, ends)
    ]
    return [item._replace(extra=kept | extra) for extra in extras]


def _spaced(cuts: Iterable[RangeStart], weight: int) -> list[RangeStart]:
    kept: list[RangeStart] = []
    for cut in cuts:
        if not kept or cut.offset - kept[-1].offset >= weight:
            kept.append(cut)
    return kept


def of_parquet(item: Item, weight: int, stream: Any) -> list[Item]:
    metadata = parquet.metadata_of(stream)
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    rows = np.cumsum([0, *(group.num_rows for group in groups)]).tolist()
    sizes = np.cumsum([0, *(group.total_byte_size + 1 for group in groups)]).tolist()
    cuts = (
        RangeStart(number, rows[number], (item.size or 0) * sizes[number] // sizes[-1]) for number in range(len(groups))
    )
    return as_items(item, _spaced(cuts, weight), len(groups))


def of_arrow(reading: Reading, weight: int) -> list[Item]:
    item = reading.file
    if compression.is_compressed(item.url):
        return [item]
    with pa.memory_map(item.url) as stream:  # so that no batch is read
        shard = ShardReader(stream)
        if shard.trailer:
            cuts = [RangeStart(n, slot.first_row, slot.offset if n else 0) for n, slot in enumerate(shard.slots())]
            return as_items(item, _spaced(cuts, weight), None)
        schema, batches = arrow.theirs(stream, checked=False)
        if stream.read_at(6, 0) != b"ARROW1" and any("dictionary<" in str(column.type) for column in schema):
            return [item]  # its batches need the dictionaries between them
        cuts, offset = [], 0
        for number, batch in enumerate(batches):
            cuts.append(RangeStart(number, batch.first_row, offset))
            offset = batch.end
    return as_items(item, _spaced(cuts, weight), None)


def of_text(reading: Reading, weight: int) -> list[Item]:
    if not _has_offsets(reading) or reading.options.get("sample_by", "line") != "line":
        return [reading.file]
    return _by_lines(reading, weight, lambda mark: ((block, None) for block in blocks(reading, mark)))


def of_json(reading: Reading, weight: int) -> list[Item]:
    return of_text(reading, weight) if _has_offsets(reading) and jsonl.is_lines(reading) else [reading.file]


def of_csv(reading: Reading, weight: int) -> list[Item]:
    table = csv.surveyed(reading) if _has_offsets(reading) else None
    if not table or not table.layout.suits_arrow:
        return [reading.file]
    layout, wrapped = table.layout, table.survey.wrapped_line

    def rows_from(mark: Mark | None) -> Iterator[tuple[Block, np.ndarray | None]]:
        body = body_blocks(reading, layout, mark)
        if wrapped:
            return ((quoted.block, quoted.row_ends()) for quoted in whole_rows(body, layout))
        return ((block, None) for block in body)

    return _by_lines(reading, weight, rows_from)


def _has_offsets(reading: Reading) -> bool:
    return is_plain_utf8(reading) and not compression.is_compressed(reading.path)


def _by_lines(reading: Reading, weight: int, rows_from: RowEnds) -> list[Item]:
    """The lines must be counted, for places in the whole file. Each cut is noted, so a kill loses one range of that."""
    notes, size = ScanNotes(reading, "cuts", weight, reading.options), reading.file.size or 0
    marks = sorted({Mark(), *(Mark(*note) for note in notes.read())})
    for block, last_lines in rows_from(marks[-1] if len(marks) > 1 else None):
        if block.end.offset < marks[-1].offset + weight:
            continue
        lines = np.arange(block.lines) if last_lines is None else last_lines
        ends = line_ends(block.raw)[lines] + block.start.offset
        while (at := int(ends.searchsorted(marks[-1].offset + weight))) < len(ends) and ends[at] < size:
            marks.append(Mark(int(ends[at]), block.start.line + int(lines[at]) + 1))
            notes.add(list(marks[-1]))
    return as_items(reading.file, [RangeStart(mark.offset, mark.line, mark.offset) for mark in marks], size)
