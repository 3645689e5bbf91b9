"""Parquet, with page checksums checked."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ....columns.cast import cast_table
from ....columns.features import Features, features_of
from ....columns.rows import Rows
from ....plan.found import weight_of
from ...base import Reading
from .. import compression
from ..base import HeldBytes
from .ranges import kept_groups
from .row_groups import PROBE_ROWS, opened, tables


@contextmanager
def seekable(reading: Reading) -> Iterator[Any]:
    """The file as Arrow can seek in it. A compressed one is unpacked into a temporary one."""
    held = reading.read_at.data if isinstance(reading.read_at, HeldBytes) else None
    with pa.OSFile(reading.path) if held is None else pa.BufferReader(held) as stored:
        if not compression.codec_of(stored.read_at(16, 0) if held is None else held):
            stored.seek(0)
            yield stored
            return
    import tempfile

    with compression.Plain(reading) as packed, tempfile.NamedTemporaryFile() as plain:
        shutil.copyfileobj(packed.stream, plain)
        plain.flush()
        with pa.OSFile(plain.name) as unpacked:
            yield unpacked


class WantedColumns(NamedTuple):
    """The wanted columns of a schema."""

    schema: pa.Schema
    features: Features
    needs_cast: bool  # for maps and views, which are stored as other types

    @classmethod
    def of(cls, schema: pa.Schema, reading: Reading) -> WantedColumns:
        """The files of a corpus mostly have one schema, so the last answer is kept."""
        last = reading.shared.get(cls)
        if last is None or not last.schema.equals(schema, check_metadata=True):
            wanted = pa.schema([column for column in schema if reading.wants(column.name)], schema.metadata)
            needs_cast = any(mark in str(column.type) for column in wanted for mark in ("map<", "_view"))
            last = reading.shared[cls] = cls(schema, features_of(wanted), needs_cast)
        return last

    def rows(self, table: pa.Table, first: int) -> Rows:
        places = np.arange(first, first + table.num_rows)
        return Rows(cast_table(table, self.features) if self.needs_cast else table, self.features, places)


def read_small(reading: Reading, contents: Iterable[bytes]) -> tuple[list[pa.Table], Features] | None:
    """What `read` gives of files that are one piece each and have one schema, in half its time. None for others."""
    found: list[pa.Table] = []
    for data in contents:
        file = opened(stream := pa.BufferReader(data))
        metadata = file.metadata
        if metadata.num_row_groups != 1 or not 0 < metadata.num_rows <= PROBE_ROWS:
            return None
        if not found:
            schema, selection = file.schema_arrow, WantedColumns.of(file.schema_arrow, reading)
        table = next(tables(stream, file, 0, None, reading.scratch))
        if table.num_rows != metadata.num_rows or not table.schema.equals(schema, check_metadata=True):
            return None
        found.append(table)
    return None if selection.needs_cast else (found, selection.features)


def read(reading: Reading) -> Iterator[Rows]:
    with seekable(reading) as stream:
        file = opened(stream)
        metadata, selection = file.metadata, WantedColumns.of(file.schema_arrow, reading)
        leaves = None
        if reading.columns is not None:
            leaves = [index for index, path in enumerate(file.column_paths) if path[0] in selection.features]
        extra = reading.file.facts
        kept = set(kept_groups(metadata, reading.options.get("filters"), extra.get("range")))
        if not metadata.num_rows or not kept:
            yield Rows.empty(selection.features)
        first, groups = extra.get("first", 0), range(*extra.get("range", [metadata.num_row_groups]))
        counts = [metadata.row_group(group).num_rows for group in groups]
        start, size, total = first, weight_of(reading.file) or 0, sum(counts) or 1
        for group, count in zip(groups, counts):
            at = first
            if group in kept and count and first + count > reading.start:
                for table in tables(stream, file, group, leaves, reading.scratch):
                    rows, at = selection.rows(table, at), at + table.num_rows
                    reading.reached = size * (at - start) // total
                    yield rows
                if at != first + count:
                    raise pa.ArrowInvalid(f"row group {group} states {count} rows and holds {at - first}")
            first += count
            reading.reached = size * (first - start) // total


def metadata_of(stream: Any) -> Any:
    import pyarrow.parquet as pq

    return pq.read_metadata(stream)
