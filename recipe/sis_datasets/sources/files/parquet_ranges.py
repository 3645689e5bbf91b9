"""The bytes of a remote Parquet file that its reader will touch."""

from __future__ import annotations

import datetime
import io
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from ...transport.spool import Ranges

_GAP = 4096
_COMPARABLE = ((int, float), (str,), (bool,), (datetime.date,))  # where Python orders as Arrow does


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


def kept_groups(metadata: Any, filters: Any, within: Sequence[int] | None = None) -> list[int]:
    """
    The row groups in the range `within` that may hold a row which meets `filters`. A reader must touch no other,
    since those of a remote file are not fetched.
    """
    groups = range(*within) if within else range(metadata.num_row_groups)
    if not isinstance(filters, list | tuple) or not filters or not all(filters):
        return list(groups)
    alternatives = [filters] if isinstance(filters[0][0], str) else filters
    schema = metadata.schema
    flat = {schema.column(i).path: i for i in range(len(schema)) if schema.column(i).path == schema.column(i).name}
    if any(len(condition) != 3 or condition[0] not in flat for each in alternatives for condition in each):
        return list(groups)  # so that the reader meets rows, and reports a misspelt column

    def may_match(group: Any) -> bool:
        return any(
            all(_may_hold(group.column(flat[name]).statistics, operator, value) for name, operator, value in each)
            for each in alternatives
        )

    return [number for number in groups if may_match(metadata.row_group(number))]


def _may_hold(statistics: Any, operator: str, value: Any) -> bool:
    """Statistics leave out nulls and NaNs, which can meet `!=` and `not in`, so those rule nothing out."""
    if statistics is None or not statistics.has_min_max:
        return True
    try:
        low, high = statistics.min, statistics.max
    except (ValueError, pa.ArrowException):  # a text that was cut inside a character
        return True
    if operator == "in" and type(low) in (int, str) and isinstance(value, list | tuple | set | frozenset):
        return any(type(one) is not type(low) or low <= one <= high for one in value)
    if not any(type(low) in kinds and type(value) in kinds for kinds in _COMPARABLE) or low != low or high != high:
        return True
    within = low <= value <= high
    answers = {"=": within, "==": within, "<": low < value, "<=": low <= value, ">": high > value, ">=": high >= value}
    return answers.get(operator, True)
