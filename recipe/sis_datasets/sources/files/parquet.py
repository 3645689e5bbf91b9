"""Parquet, with page checksums checked."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from ...columns.features import Features, features_of
from ...columns.rows import Rows
from . import compression
from .base import PIECE_BYTES, PIECE_ROWS, Reading

_PROBE_ROWS = 64
_GAP = 4096


@contextmanager
def seekable(path: str) -> Iterator[Any]:
    """A path that Arrow can seek in. A compressed file is unpacked into a temporary one."""
    if not compression.is_compressed(path):
        yield pa.OSFile(path)
        return
    import shutil
    import tempfile

    with compression.open_plain(path) as packed, tempfile.NamedTemporaryFile() as plain:
        shutil.copyfileobj(packed, plain)
        plain.flush()
        yield pa.OSFile(plain.name)


def read(reading: Reading) -> Iterator[Rows]:
    import pyarrow.parquet as pq

    with seekable(reading.path) as stream, stream:
        file = pq.ParquetFile(stream, page_checksum_verification=True, buffer_size=1 << 20, pre_buffer=False)
        schema, metadata = file.schema_arrow, file.metadata
        names = [name for name in schema.names if reading.wants(name)]
        features = selected_features(schema, names)
        if not metadata.num_rows:
            yield Rows.empty(features)
        first = 0
        for group in range(metadata.num_row_groups):
            count = metadata.row_group(group).num_rows
            if count and first + count > reading.start:
                at = first
                for batch in _batches(file, group, None if reading.columns is None else names, count):
                    yield Rows(pa.Table.from_batches([batch]), features, np.arange(at, at + batch.num_rows))
                    at += batch.num_rows
                if at != first + count:
                    raise pa.ArrowInvalid(f"row group {group} states {count} rows and holds {at - first}")
            first += count


def selected_features(schema: pa.Schema, names: Sequence[str]) -> Features:
    if len(names) < len(schema):
        schema = pa.schema([column for column in schema if column.name in names], schema.metadata)
    return _features(schema.serialize().to_pybytes())


@lru_cache(maxsize=16)
def _features(schema: bytes) -> Features:
    return features_of(pa.ipc.read_schema(pa.py_buffer(schema)))


def _batches(file: Any, group: int, names: list[str] | None, count: int) -> Iterator[pa.RecordBatch]:
    # Stored sizes say little of decoded ones, so each batch's size follows from the one before.
    stored = file.metadata.row_group(group).total_byte_size // count + 1
    size = max(min(_PROBE_ROWS, PIECE_BYTES // stored), 1)
    for batch in file.iter_batches(size, [group], names, use_threads=False):
        yield batch
        if batch.num_rows < count:
            size = max(min(PIECE_BYTES * batch.num_rows // (batch.nbytes + 1), 128 * size, PIECE_ROWS), 1)
            file.reader.set_batch_size(size)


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


def count_rows(stream: Any) -> int:
    import pyarrow.parquet as pq

    return pq.read_metadata(stream).num_rows
