"""What the readers of files share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from ...columns.build import MAX_DEPTH, build_table
from ...columns.features import Features, leaves
from ...columns.rows import BadRow, Rows, concat
from ...columns.sift import grouped, sifted, with_bad
from ...columns.widen import MAX_CELLS, widen_all
from ..base import Reading

SPARSE_ROWS = 512
MAX_PARSERS = 8  # more would wait for the one thread that reads, and hold a block each

# The limits that docs/formats.md states.
MAX_MEMBER = 2_000_000_000
MAX_UNPACKED_MEMBER = 256 << 20
MAX_LINE = 64 << 20
MAX_JSON_VALUE = 256 << 20
MAX_RATIO, RATIO_FREE_BYTES = 2000, 4 << 30

ENCODING_HINT = "the bytes are not valid in this encoding. Set encoding=, for example 'cp1252' or 'utf-16'"


@dataclass(slots=True)
class HeldBytes:
    """As `Reading.read_at`: a small file that has been read whole."""

    data: bytes

    def __call__(self, offset: int, size: int) -> bytes:
        return self.data[offset : offset + size]


@cache
def reuse_memory() -> None:
    """Once it has freed a block this large, glibc reuses smaller ones instead of mapping fresh pages for each."""
    bytes(12 << 20)


def from_records(
    reading: Reading, records: Sequence[Mapping[str, Any]], places: Sequence[int], bad: Sequence[BadRow] = ()
) -> Rows:
    if reading.columns is not None:
        records = [{name: item for name, item in record.items() if name in reading.columns} for record in records]

    def make(start: int, stop: int) -> Rows:
        return Rows(*build_table(records[start:stop], reading.features), np.array(places[start:stop], np.int64))

    return with_bad(sifted(make, places, lambda index: None), bad)


def bounded_pieces(reading: Reading, records: Sequence[Mapping[str, Any]], places: Sequence[int]) -> Iterator[Rows]:
    """`from_records`, in several pieces if the records have few of very many fields."""
    if len(records) * len(set(chain.from_iterable(map(_keys, records)))) <= MAX_CELLS:
        yield from_records(reading, records, places)
        return
    parts = [slice(start, start + SPARSE_ROWS) for start in range(0, len(records), SPARSE_ROWS)]
    yield from widened_alike(lambda: (from_records(reading, records[part], places[part]) for part in parts))


def _keys(value: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(value, dict) and depth < MAX_DEPTH:
        yield from value
        for item in value.values():
            if isinstance(item, dict):
                yield from _keys(item, depth + 1)


def widened_alike(parts: Callable[[], Iterable[Rows]]) -> Iterator[Rows]:
    """
    The parts with the fields of all, since each new field rewrites the open shard. They are made twice, as holding
    them would take a cell for each field in each row.
    """
    features: Features = {}
    for part in parts():
        features = widen_all(features, part.features)
    for group in grouped(parts(), len, max(MAX_CELLS // leaves(features) // 2, 1)):
        yield concat([concat(group)], features)
