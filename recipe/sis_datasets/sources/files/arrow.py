"""Arrow IPC streams and files: what `save_to_disk` writes, and our own shards."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ...columns.rows import Rows
from ...errors import DataError
from ...store.reader import ShardReader
from ...store.shard import END_OF_STREAM
from ..base import Reading
from .parquet import seekable, selected_features


def read(reading: Reading) -> Iterator[Rows]:
    with seekable(reading.path) as stream, stream:
        shard = ShardReader(stream)
        if (digest := (reading.file.extra or {}).get("digest")) and getattr(
            shard.as_shard(""), "digest", None
        ) != digest:
            raise DataError(
                "this shard is not the one that its manifest lists. Run `sis-datasets verify` on its folder"
            )
        schema, batches = (shard.schema, _ours(shard, reading.start)) if shard.trailer else _theirs(stream)
        names = [name for name in schema.names if reading.wants(name)]
        features = selected_features(schema, names)
        yield Rows.empty(features)
        for first, batch in batches:
            if batch.num_rows and first + batch.num_rows > reading.start:
                table = pa.Table.from_batches([batch]).select(names)
                yield Rows(table, features, np.arange(first, first + batch.num_rows))


def _ours(shard: ShardReader, start: int) -> Iterator[tuple[int, pa.RecordBatch]]:
    return ((slot.first_row, shard.batch(slot).data) for slot in shard.slots() if slot.first_row + slot.rows > start)


def _theirs(stream: Any) -> tuple[pa.Schema, Iterator[tuple[int, pa.RecordBatch]]]:
    stream.seek(0)
    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)

    def batches() -> Iterator[tuple[int, pa.RecordBatch]]:
        first, end = 0, stream.tell()
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
            batch.validate(full=True)
            end = stream.tell()
            yield first, batch
            first += batch.num_rows
        if not is_file and stream.tell() == end:
            # Arrow takes a stream that was cut between two batches for a whole one.
            raise DataError("the Arrow stream has no end mark, so it is cut off or its writer was never closed")
        if not is_file and stream.read(4) == END_OF_STREAM[:4]:
            raise DataError("another Arrow stream follows the first. Keep them in separate files")

    return reader.schema, batches()
