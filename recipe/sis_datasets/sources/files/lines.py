"""Files with a row on each line."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from ...columns.rows import Rows
from ...threads import in_order
from ..base import Reading
from .blocks import Block, blocks, line_ends, parsers
from .marks import Marks


@dataclass(frozen=True)
class Lines:
    """Lines that end in a line feed, except perhaps the file's last."""

    data: bytes
    ends: np.ndarray
    places: np.ndarray
    errors: str

    @classmethod
    def of(cls, block: Block) -> Lines:
        data = block.data()
        if b"\r" in data:
            # Line by line, since a byte order mark may have stood between the two characters.
            plain = block.raw.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            data = Block(plain, block.start, block.lines, block.stored, block.errors).data()
        ends = line_ends(data)
        if len(ends) < block.lines:  # the last held only a byte order mark
            ends = np.append(ends, len(data))
        return cls(data, ends, np.arange(block.start.line, block.end.line), block.errors)

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def starts(self) -> np.ndarray:
        return np.concatenate([[0], self.ends[:-1]])

    def span(self, start: int, stop: int) -> slice:
        return slice(int(self.ends[start - 1]) if start else 0, int(self.ends[stop - 1]))

    def slice(self, start: int, stop: int) -> Lines:
        span = self.span(start, stop)
        return Lines(self.data[span], self.ends[start:stop] - span.start, self.places[start:stop], self.errors)

    def without(self, indices: list[int]) -> Lines:
        kept, sizes = np.ones(len(self), bool), np.diff(self.ends, prepend=0)
        kept[indices] = False
        data = np.frombuffer(self.data, np.uint8)[np.repeat(kept, sizes)].tobytes()
        return Lines(data, np.cumsum(sizes[kept]), self.places[kept], self.errors)

    def text(self, index: int) -> str:
        return self.data[self.span(index, index + 1)].decode(errors=self.errors)


def read_lines(reading: Reading, parse: Callable[[Lines], Iterator[Rows]]) -> Iterator[Rows]:
    """:param parse: gets a block's lines. It runs in a thread up to its first rows, which are usually all"""

    def is_wanted(block: Block) -> bool:
        marks.passed(block)
        if block.end.line <= reading.start:
            reading.reached = block.stored[1]
        return block.end.line > reading.start

    def work(block: Block) -> tuple[int, Iterator[Rows]]:
        pieces = parse(Lines.of(block))
        return block.stored[1], chain(list(islice(pieces, 1)), pieces)

    def pieces(result: tuple[int, Iterator[Rows]]) -> Iterator[Rows]:
        reading.reached, parsed = result
        return parsed

    marks = Marks(reading)
    wanted = filter(is_wanted, blocks(reading, marks.start))
    return chain.from_iterable(map(pieces, in_order(work, wanted, parsers(reading))))
