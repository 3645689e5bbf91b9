"""Parquet, with page checksums checked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from ...columns.features import Features, features_of
from ...columns.rows import Rows
from ...columns.sift import PIECE_BYTES, PIECE_ROWS
from ..base import Reading
from . import compression

_PROBE_ROWS = 64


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


def count_rows(stream: Any) -> int:
    import pyarrow.parquet as pq

    return pq.read_metadata(stream).num_rows
