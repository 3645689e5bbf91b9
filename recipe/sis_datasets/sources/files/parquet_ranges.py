"""The bytes of a remote Parquet file that its reader will touch."""

from __future__ import annotations

import io
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from ...transport.spool import Ranges

_GAP = 4096


def ranges_for(filters: Any, columns: Sequence[str] | None) -> Ranges | None:
    return partial(column_ranges, columns=columns) if columns else None


def column_ranges(stream: io.RawIOBase, columns: Sequence[str]) -> list[tuple[int, int]] | None:
    """The byte ranges of these columns, or None if the file had better be fetched whole."""
    import pyarrow.parquet as pq

    size = stream.seek(-8, io.SEEK_END) + 8
    tail = stream.read(8) or b""
    length = int.from_bytes(tail[:4], "little")
    if tail[4:] != b"PAR1" or length > size - 12:
        return None
    stream.seek(-8 - length, io.SEEK_END)
    try:
        metadata = pq.read_metadata(pa.BufferReader(b"PAR1" + (stream.read(length) or b"") + tail))
    except (pa.ArrowException, OSError):
        return None
    spans = []
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            if any(f"{chunk.path_in_schema}.".startswith(f"{name}.") for name in columns):
                start = min(at for at in (chunk.dictionary_page_offset, chunk.data_page_offset, size) if at)
                spans.append((start, min(start + chunk.total_compressed_size, size)))
    ranges: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if ranges and start - ranges[-1][1] <= _GAP:
            start = ranges.pop()[0]
        ranges.append((start, end))
    return ranges if 2 * sum(end - start for start, end in ranges) < size else None
