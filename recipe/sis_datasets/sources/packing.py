"""
Many small files, read by other processes. Python's share of such a file is so large that threads would not help.

On two cores, 30,000 one-row Parquet files take 4.2 s this way, and 10.2 s without it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..columns.features import Features, same
from ..columns.rows import ROW_BITS, Rows, concat
from ..columns.sift import PIECE_BYTES
from ..plan.found import Item
from ..store.model import Cursor
from ..store.versions import FileVersion
from .shaping import Shape
from .small_files import is_small
from .units import CALL_BYTES, Chunk

FEW_FILES, _GROUP_FILES = 4, 256


class Packed(NamedTuple):
    """The chunks of a group of items as one table, which is cheap to send."""

    rows: Rows
    counts: list[int]
    sizes: list[int]
    names: tuple[str, ...]
    versions: Sequence[FileVersion] = ()  # of the items' files

    @classmethod
    def of(cls, chunks: Iterable[Chunk]) -> Packed | None:
        """None unless each item is one chunk of good rows, and all have the same columns."""
        held: list[Chunk] = []
        size = 0
        for chunk in chunks:
            held.append(chunk)
            rows, first, size = chunk.rows, held[0].rows, size + chunk.size
            alike = same(rows.features, first.features) and rows.table.schema.equals(first.table.schema)
            if not (alike and chunk.ends_item and len(rows)) or rows.bad or size > CALL_BYTES:
                return None
        counts, sizes = [len(chunk.rows) for chunk in held], [chunk.size for chunk in held]
        return cls(concat([chunk.rows for chunk in held]), counts, sizes, held[0].end.names)

    @classmethod
    def of_tables(cls, items: list[Item], tables: list[pa.Table], features: Features, shape: Shape) -> Packed | None:
        """From each item's one piece. None if the engine would have cut or changed one."""
        counts, sizes = [table.num_rows for table in tables], [table.nbytes for table in tables]
        places = [(item.number << ROW_BITS) + row for item, count in zip(items, counts) for row in range(count)]
        rows = Rows(pa.concat_tables(tables).combine_chunks(), features, np.array(places))
        fit = max(sizes) <= shape.unit_bytes and sum(sizes) <= CALL_BYTES and shape.apply(rows, items[0]) is rows
        return cls(rows, counts, sizes, tuple(features)) if fit else None

    def chunks(self, items: list[Item], at: Cursor) -> list[Chunk]:
        """Those that reading from `at` would give. Empty if that may be others."""
        if at.row or at.names not in ((), self.names):
            return []
        chunks, start, names = [], 0, at.names
        for item, count, size in zip(items, self.counts, self.sizes):
            cursors = Cursor(item.number, 0, 0, names), Cursor(item.number + 1, 0, 0, self.names)
            chunks.append(Chunk(self.rows.slice(start, start + count), size, *cursors, (self.rows, start)))
            start, names = start + count, self.names
        return chunks


def groups_of(items: Iterable[Item]) -> Iterator[list[Item]]:
    """Small files in groups, and each other item alone. The first groups are short, so that rows come at once."""
    group: list[Item] = []
    size, most = 0, FEW_FILES
    for item in items:
        weight = (item.size or 0) if is_small(item) else PIECE_BYTES
        if group and (size + weight > PIECE_BYTES or weight == PIECE_BYTES or len(group) == most):
            yield group
            group, size, most = [], 0, min(2 * most, _GROUP_FILES)
        group.append(item)
        size += weight or 1
    if group:
        yield group
