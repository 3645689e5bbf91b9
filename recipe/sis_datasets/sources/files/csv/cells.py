"""A CSV file's cells as text, block by block. Arrow parses; Python takes the blocks that are not in order."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from ....columns import buffers
from ....columns.sift import grouped
from ....errors import BadValue
from ....threads import in_order
from ...base import Reading
from ..blocks import BLOCK_BYTES, Block, Mark, blocks, is_utf8, parsers, range_of
from ..text import text_array
from .layout import Layout, QuoteError, Record, records
from .quotes import Quoted, whole_rows

R = TypeVar("R")
_BYTES_PER_COLUMN = 2048  # in a block, so that the work for each column stays small beside that for its cells
_ROW_SIZE = 16


@dataclass
class Cells:
    """The rows of a block that are not blank."""

    block: Block
    places: np.ndarray
    columns: dict[int, pa.Array]  # by their index in the header
    misfits: dict[int, str] = field(default_factory=dict)  # by line, rows of another width. Their cells are null
    garbled: dict[tuple[int, int], str] = field(default_factory=dict)  # by line and column, cells that are no text
    regular: bool = True  # each row has just the header's width
    by_python: bool = False
    wrapped_line: int | None = None  # the first row that runs over several lines
    failure: QuoteError | None = None  # which ends the file after these rows


def lengths(column: pa.Array) -> np.ndarray:
    offsets = buffers.offsets_of(column)
    return offsets[1:] - offsets[:-1]


def each_block(
    reading: Reading,
    layout: Layout,
    start: Mark | None,
    work: Callable[[Cells], R],
    *,
    needed: Callable[[], Sequence[int] | None] = lambda: None,
    by_line: bool = False,
) -> Iterator[R]:
    """
    The results of `work`, which runs in threads, for the body from `start` on.

    :param needed: the columns that `work` will look at, if not all
    :param by_line: whether it is known that each line is a row, with sound quotes and in UTF-8
    """
    body = body_blocks(reading, layout, start)
    if not layout.suits_arrow:
        yield from map(work, _all_by_python(body, layout))
        return

    def parse(quoted: Quoted) -> tuple[R, QuoteError | None]:
        cells = by_arrow(quoted, layout, needed(), by_line) or by_python(quoted.block, layout)
        return work(cells), cells.failure

    cut = map(Quoted, body) if by_line else whole_rows(body, layout)
    with closing(in_order(parse, cut, parsers(reading))) as results:
        for result, failure in results:
            yield result
            if failure:
                raise failure


def body_blocks(reading: Reading, layout: Layout, start: Mark | None) -> Iterator[Block]:
    # Python's parser alone knows where the rows of some dialects end, so no mark can be trusted for them.
    start = start if layout.suits_arrow else range_of(reading)[0]
    for block in blocks(reading, start, max(BLOCK_BYTES, _BYTES_PER_COLUMN * len(layout.names))):
        if block.end.line > layout.body_line:
            above = layout.body_line - block.start.line
            yield block.split(above)[1] if above > 0 else block


def by_arrow(quoted: Quoted, layout: Layout, needed: Sequence[int] | None, is_text: bool) -> Cells | None:
    import pyarrow.csv

    block, data = quoted.block, quoted.block.data()
    # Arrow would drop a further byte order mark. A line of millions of cells is refused, and not parsed.
    if not quoted.sound or data.startswith(b"\xef\xbb\xbf") or len(data) > 16 * BLOCK_BYTES:
        return None
    if not is_text and not is_utf8(data):
        return None
    # Arrow's parser always takes line ends in quotes. The option only costs a second pass to find the last row.
    wraps_at_end = not data.endswith(b"\n")
    names = list(map(str, range(len(layout.names))))
    chosen = names if needed is None else [names[index] for index in needed or [0]]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                quote_char=layout.quote or False,
                newlines_in_values=wraps_at_end,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(chosen, pa.string()), include_columns=chosen
            ),
        )
    except pa.ArrowInvalid:
        return None
    cells = Cells(block, np.arange(block.start.line, block.end.line), {})
    cells.columns = {int(name): buffers.one_chunk(column) for name, column in zip(chosen, table.columns)}
    if table.num_rows != block.lines:
        ends = quoted.row_ends()
        if len(ends) != table.num_rows:
            return None
        cells.places = cells.places[np.concatenate([[0], ends[:-1] + 1])]
        wrapped = np.flatnonzero(np.diff(ends, prepend=-1) > 1)
        cells.wrapped_line = int(cells.places[wrapped[0]]) if len(wrapped) else None
    blank = _blank(cells)
    if blank is None:
        return cells
    if len(chosen) < len(names):
        return by_arrow(quoted, layout, None, True)
    kept = buffers.numbers(~blank)
    return replace(cells, places=cells.places[~blank], columns={i: c.filter(kept) for i, c in cells.columns.items()})


def _blank(cells: Cells) -> np.ndarray | None:
    """The rows with nothing but spaces in their cells, if there are any."""
    import pyarrow.compute as pc

    blank = np.ones(len(cells.places), bool)
    for column in cells.columns.values():
        blank &= (lengths(column) == 0) | buffers.unpack(pc.utf8_is_space(column), 1)
        if not blank.any():
            return None
    return blank


def _text_lines(block: Block) -> io.StringIO:
    return io.StringIO(block.data().decode(errors=block.errors), newline="")


def by_python(block: Block, layout: Layout) -> Cells:
    found: list[Record] = []
    try:
        found.extend(records(_text_lines(block), layout.dialect, numbered_from=block.start.line))
    except QuoteError as error:
        return replace(_cells_of(block, found, layout), failure=error)
    return _cells_of(block, found, layout)


def _all_by_python(body: Iterator[Block], layout: Layout) -> Iterator[Cells]:
    latest: list[Block] = []

    def text() -> Iterator[str]:
        for block in body:
            latest[:] = [block]
            yield from _text_lines(block)

    rows = records(text(), layout.dialect, numbered_from=layout.body_line)
    for run in grouped(rows, lambda row: sum(map(len, row[1])) + len(row[1]) + _ROW_SIZE):
        yield _cells_of(latest[0], run, layout)


def _cells_of(block: Block, found: list[Record], layout: Layout) -> Cells:
    width = len(layout.names)
    cells = Cells(block, np.array([line for line, _ in found], np.int64), {}, by_python=True)
    texts = ["".join(row) for _, row in found]
    cells.wrapped_line = next((line for (line, _), text in zip(found, texts) if "\n" in text or "\r" in text), None)
    fitting = []
    for line, row in found:
        if len(row) != width:
            cells.regular = False
            if not _fits(row, layout):
                cells.misfits[line] = (
                    f"the row has {len(row)} cells and the header {width}, with delimiter={layout.delimiter!r}."
                    " Check delimiter, quoting and skiprows"
                )
                continue
            row = row[:width] + [""] * (width - len(row))
        fitting.append((line, row))
    valid = np.array([line not in cells.misfits for line, _ in found], bool)
    for index in range(width):
        column = _column(cells, fitting, index, layout.names[index])
        cells.columns[index] = buffers.spread(column, valid) if cells.misfits else column
    return cells


def _fits(row: list[str], layout: Layout) -> bool:
    """A separator at the end of the header or of the row does no harm."""
    lacking = layout.names[len(row) :]
    return all(name.startswith("Unnamed: ") for name in lacking) and not any(row[len(layout.names) :])


def _column(cells: Cells, rows: list[Record], index: int, name: str) -> pa.Array:
    texts = [row[index] for _, row in rows]
    try:
        return text_array(texts, name)
    except BadValue:
        for at, (line, row) in enumerate(rows):
            try:
                row[index].isascii() or text_array([row[index]], name)
            except BadValue as error:
                cells.garbled[line, index], texts[at] = str(error), "?"
        return text_array(texts, name)
