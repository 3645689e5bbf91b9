"""Where a CSV file's quoted cells begin and end, found without parsing it. That tells at which lines rows end."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..base import MAX_LINE
from ..blocks import CR, LF, Block, line_ends
from .layout import Layout

_NONE = np.empty(0, np.int64)


class Quoted(NamedTuple):
    """A block that begins with a row."""

    block: Block
    flips: np.ndarray = _NONE  # in its data, the quotes that open and close cells in turn
    sound: bool = True  # each quoted cell closes, and ends there. Arrow accepts more, and Python tells what is wrong

    def row_ends(self) -> np.ndarray:
        """The indices of the lines that end a row."""
        return np.flatnonzero(self.flips.searchsorted(line_ends(self.block.data())) % 2 == 0)


def whole_rows(blocks: Iterable[Block], layout: Layout) -> Iterator[Quoted]:
    """The blocks, cut anew where one ends inside a quoted cell."""
    begun: Quoted | None = None
    for block in blocks:
        quoted = _quoted(begun.block.joined(block) if begun else block, layout)
        begun = None
        if len(quoted.flips) % 2 and quoted.sound and len(quoted.block.raw) <= 2 * MAX_LINE:
            ends = quoted.row_ends()
            if len(ends):
                head, rest = quoted.block.split(int(ends[-1]) + 1)
                yield Quoted(head, quoted.flips[quoted.flips < len(head.data())])
            begun = Quoted(rest if len(ends) else quoted.block, sound=False)
        else:
            yield quoted._replace(sound=quoted.sound and not len(quoted.flips) % 2)
    if begun:
        yield begun


def _quoted(block: Block, layout: Layout) -> Quoted:
    data = block.data()
    if not layout.quote or layout.quote.encode() not in data:
        return Quoted(block)
    codes, quote = np.frombuffer(data, np.uint8), ord(layout.quote)
    quotes = np.flatnonzero(codes == quote)
    borders = np.zeros(256, bool)
    borders[[ord(layout.delimiter), LF, CR, quote]] = True
    # Usually each quote opens or closes a cell, and a doubled one does both. A block's edge clips to the quote itself.
    before, after = codes.take(quotes[::2] - 1, mode="clip"), codes.take(quotes[1::2] + 1, mode="clip")
    if borders.take(before).all() and borders.take(after).all():
        return Quoted(block, quotes)
    return Quoted(block, *_among_plain_quotes(codes, quotes, borders))


def _among_plain_quotes(codes: np.ndarray, quotes: np.ndarray, borders: np.ndarray) -> tuple[np.ndarray, bool]:
    """
    A quote inside an unquoted cell is a plain character. Of the runs of adjacent quotes, an even one changes nothing.
    An odd one flips between inside and outside if it follows a border, and else leaves us outside.
    """
    firsts = np.flatnonzero(np.diff(quotes, prepend=-2) > 1)
    starts, lengths = quotes[firsts], np.diff(firsts, append=len(quotes))
    odd, leading = lengths % 2 == 1, borders.take(codes.take(starts - 1, mode="clip"))
    flipped = np.cumsum(odd & leading)
    inside = (flipped - np.maximum.accumulate(flipped * (odd & ~leading))) % 2 == 1
    was_inside = np.concatenate([[False], inside[:-1]])
    closing = (was_inside | leading) & ~inside
    sound = borders.take(codes.take((starts + lengths)[closing], mode="clip")).all()
    return starts[inside != was_inside], bool(sound)
