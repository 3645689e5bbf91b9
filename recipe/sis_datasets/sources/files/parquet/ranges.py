"""The bytes of a Parquet file that its reader will touch."""

from __future__ import annotations

import datetime
import io
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from ....transport.source import SourceFile
from ....transport.spool import Ranges

_GAP, _TAIL = 4096, 16 << 10
_COMPARABLE = ((int, float), (str,), (bool,), (datetime.date,))  # where Python orders as Arrow does


def ranges_for(filters: Any, columns: Sequence[str] | None) -> Ranges:
    return partial(wanted_ranges, filters=filters, columns=columns)


def wanted_ranges(
    stream: io.RawIOBase, file: SourceFile, filters: Any, columns: Sequence[str] | None
) -> list[tuple[int, int]] | None:
    """The byte ranges that will be read, or None if the file had better be fetched whole, which can be checked."""
    within, size = file.facts.get("range"), file.size or 0
    metadata = _footer(stream, size) if columns or filters or within else None
    if metadata is None:
        return None
    groups, spans = kept_groups(metadata, filters, within), []
    for group in map(metadata.row_group, groups):
        for chunk in map(group.column, range(group.num_columns)):
            if not columns or any(f"{chunk.path_in_schema}.".startswith(f"{name}.") for name in columns):
                start = min(at for at in (chunk.dictionary_page_offset, chunk.data_page_offset, size) if at)
                spans.append((start, min(start + chunk.total_compressed_size, size)))
    ranges: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if ranges and start - ranges[-1][1] <= _GAP:
            start = ranges.pop()[0]
        ranges.append((start, end))
    most = 0.5 if len(groups) == metadata.num_row_groups else 1 if within else 0.8
    return ranges if sum(end - start for start, end in ranges) < most * size else None


def spans_read(path: str, file: SourceFile, filters: Any, columns: Sequence[str] | None) -> list[list[int]] | None:
    """`wanted_ranges` of a file on disk, and its footer."""
    with open(path, "rb", buffering=0) as stream:
        size = os.fstat(stream.fileno()).st_size
        if (ranges := wanted_ranges(stream, file._replace(size=size), filters, columns)) is None:
            return None
        footer = int.from_bytes(os.pread(stream.fileno(), 4, size - 8), "little") + 8
    return [*map(list, ranges), [size - footer, size]]


def _footer(stream: io.RawIOBase, size: int) -> Any:
    import pyarrow.parquet as pq

    # One request usually holds all of it.
    stream.seek(max(size - _TAIL, 0))
    tail = stream.read() or b""
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if tail[-4:] != b"PAR1" or length > size - 4:
        return None
    if length > len(tail):
        stream.seek(size - length)
        tail = (stream.read(length - len(tail)) or b"") + tail
    try:
        return pq.read_metadata(pa.BufferReader(b"PAR1" + tail[-length:]))
    except (pa.ArrowException, OSError):
        return None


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
