"""Arrow IPC streams and files: what `save_to_disk` writes, and our own shards."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from ...columns.rows import Rows
from ...errors import CutOff, DataError
from ...plan.found import weight_of
from ...store.reader import ShardReader
from ...store.shard import END_OF_STREAM
from ..base import Reading
from .parquet.reader import WantedColumns, seekable


class ArrowBatch(NamedTuple):
    first_row: int
    data: pa.RecordBatch
    end: int  # about where it ends in the file


def read(reading: Reading) -> Iterator[Rows]:
    extra = reading.file.facts
    with seekable(reading) as stream:
        shard = ShardReader(stream)
        if "digest" in extra and getattr(shard.as_shard(""), "digest", None) != extra["digest"]:
            raise DataError(
                "this shard is not the one that its manifest lists. Run `sis-datasets verify` on its folder"
            )
        wanted, offset = slice(*extra.get("range", [None])), extra.get("offset", 0)
        if shard.trailer:
            schema, batches = shard.schema, _ours(shard, wanted, reading.start)
        else:
            schema, batches = theirs(stream, wanted, extra.get("first", 0), offset)
        selection = WantedColumns.of(schema, reading)
        yield Rows.empty(selection.features)
        for first, batch, end in batches:
            stored = (end - offset) * (reading.file.size or 0) // stream.size()  # it may have been compressed
            reading.reached = min(stored, weight_of(reading.file) or 0)
            if batch.num_rows and first + batch.num_rows > reading.start:
                yield selection.rows(pa.Table.from_batches([batch]).select(list(selection.features)), first)


def _ours(shard: ShardReader, wanted: slice, start: int) -> Iterator[ArrowBatch]:
    for slot in list(shard.slots())[wanted]:
        if slot.first_row + slot.rows > start:
            yield ArrowBatch(slot.first_row, shard.batch(slot).data, slot.offset + slot.size)


def theirs(
    stream: Any, wanted: slice = slice(None), first: int = 0, offset: int = 0, *, checked: bool = True
) -> tuple[pa.Schema, Iterator[ArrowBatch]]:
    """:param first, offset: the row and the byte at which the `wanted` batches begin"""
    stream.seek(0)
    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)

    def batches(row: int) -> Iterator[ArrowBatch]:
        for batch, end in _of_file(reader, stream, wanted) if is_file else _of_stream(reader, stream, wanted, offset):
            if checked:
                batch.validate(full=True)
            yield ArrowBatch(row, batch, end)
            row += batch.num_rows

    return reader.schema, batches(first)


def _of_file(reader: Any, stream: Any, wanted: slice) -> Iterator[tuple[pa.RecordBatch, int]]:
    count = reader.num_record_batches
    return ((reader.get_batch(index), stream.size() * (index + 1) // count) for index in range(count)[wanted])


def _of_stream(reader: Any, stream: Any, wanted: slice, offset: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    if offset:
        stream.seek(offset)
    end = stream.tell()
    for count, batch in enumerate(reader, (wanted.start or 0) + 1):
        end = stream.tell()
        yield batch, end
        if count == wanted.stop:
            return
    if stream.tell() == end:
        # Arrow takes a stream that was cut between two batches for a whole one.
        raise CutOff("the Arrow stream has no end mark, so it is cut off or its writer was never closed")
    if stream.read(4) == END_OF_STREAM[:4]:
        raise DataError("another Arrow stream follows the first. Keep them in separate files")
