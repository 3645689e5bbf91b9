"""Reads a shard batch by batch, whether it is ours or `datasets` wrote it, whole or damaged."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from .. import formats
from ..columns.features import Features, features_of, schema_of
from ..errors import DataError
from . import arrow_header, lineage
from .model import Position, Shard
from .shard import END_OF_STREAM, FOOTER, MAGIC, Message, digest_of, message_of, types_of


class Damage(DataError):
    """`cause` is one of the words that `verify` reports."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class Slot(NamedTuple):
    """Where a batch lies in the file."""

    offset: int
    size: int
    first_row: int  # in the shard
    rows: int
    digest: str | None = None


class Batch(NamedTuple):
    data: pa.RecordBatch
    metadata: Any

    @property
    def lineage(self) -> lineage.Lineage | None:
        return lineage.decode(self.metadata)


class ShardReader:
    """
    :param source: a path, or an open `pyarrow.NativeFile`
    :param limit: the committed length of a shard that is still being written
    """

    def __init__(self, source: Path | str | Any, limit: int | None = None) -> None:
        self._file = pa.OSFile(str(source)) if isinstance(source, Path | str) else source
        self.size = self._file.size() if limit is None else min(limit, self._file.size())
        self._open_ended = limit is not None

    def __enter__(self) -> ShardReader:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def read(self, offset: int, size: int) -> pa.Buffer:
        if offset + size > self.size:
            raise Damage("truncated", f"the file ends at byte {self.size}, but its data runs to byte {offset + size}")
        self._file.seek(offset)
        return self._file.read_buffer(size)

    @cached_property
    def trailer(self) -> dict[str, Any] | None:
        """None if the file has none, or a damaged one."""
        if self._open_ended or self.size < FOOTER.size:
            return None
        length, digest, magic = FOOTER.unpack(self.read(self.size - FOOTER.size, FOOTER.size))
        if magic != MAGIC or length > self.size - FOOTER.size:
            return None
        data = self.read(self.size - FOOTER.size - length, length).to_pybytes()
        if xxhash.xxh3_64_intdigest(data) != digest:
            return None
        trailer = json.loads(data)
        formats.check_readable(trailer["format"], "a shard")
        trailer["messages"] = [Message(*message) for message in trailer["messages"]]
        trailer["stream_end"] = self.size - FOOTER.size - length
        return trailer

    def as_shard(self, file: str) -> Shard | None:
        """The index entry that this file makes for itself."""
        if not (trailer := self.trailer):
            return None
        messages = trailer["messages"]
        start, end = Position.from_json(trailer["start"]), Position.from_json(trailer["end"])
        rows, types = sum(m.rows for m in messages), types_of(trailer["features"])
        digest = digest_of(messages)
        return Shard(
            file, rows, self.size, len(messages) - 1, digest, trailer["first_row"], start, trailer["skip"], end, types
        )

    def check_ends(self) -> None:
        """The schema and the end mark, against the trailer. Reads no batch."""
        assert self.trailer
        messages, end = self.trailer["messages"], self.trailer["stream_end"] - len(END_OF_STREAM)
        if sum(message.size for message in messages) != end:
            raise Damage("changed bytes", "bytes were inserted or removed")
        if message_of(0, [self.read(0, messages[0].size)]) != messages[0]:
            raise Damage("bad header", "the schema at the start of the file is damaged")
        if self.read(end, len(END_OF_STREAM)).to_pybytes() != END_OF_STREAM:
            raise Damage("changed bytes", "the end-of-stream mark is damaged")

    @cached_property
    def header(self) -> pa.Buffer:
        return self.read(0, self._frame(0)[0])

    @cached_property
    def schema(self) -> pa.Schema:
        if self.trailer:
            return schema_of(self.trailer["features"])
        try:
            return pa.ipc.read_schema(self.header)
        except (pa.ArrowException, OSError) as error:
            raise Damage("bad header", f"the file does not start with an Arrow schema: {error}") from None

    @property
    def features(self) -> Features:
        return self.trailer["features"] if self.trailer else features_of(self.schema)

    def slots(self) -> Iterator[Slot]:
        """From the trailer, or else by stepping from header to header. Reads no batch's body."""
        if self.trailer:
            messages = self.trailer["messages"]
            offsets, firsts = accumulate(m.size for m in messages), accumulate(m.rows for m in messages)
            yield from (
                Slot(at, m.size, first, m.rows, m.digest) for at, first, m in zip(offsets, firsts, messages[1:])
            )
            return
        offset, first = len(self.header), 0
        while not (self._open_ended and offset == self.size):
            size, rows = self._frame(offset)
            if not size:
                return
            yield Slot(offset, size, first, rows)
            offset, first = offset + size, first + rows

    def _frame(self, offset: int) -> tuple[int, int]:
        """The size and row count of the message at `offset`. The size is 0 at the end mark."""
        if offset + 8 > self.size:
            raise Damage("truncated", f"the file ends at byte {self.size} without an end-of-stream mark")
        mark, length = struct.unpack("<iI", self.read(offset, 8))
        if mark == -1 and not length:
            return 0, 0
        try:
            if mark != -1 or length > 1 << 28:
                raise ValueError
            body, rows = arrow_header.parse(self.read(offset + 8, length).to_pybytes())[:2]
        except ValueError:
            raise Damage("changed bytes" if offset else "bad header", f"no Arrow message at byte {offset}") from None
        if offset + 8 + length + body > self.size:
            raise Damage("truncated", f"the file ends at byte {self.size}, inside the batch at byte {offset}")
        return 8 + length + body, rows

    def batch(self, slot: Slot, *, check: bool = True) -> Batch:
        data = self.read(slot.offset, slot.size)
        if check and slot.digest and message_of(0, [data]).digest != slot.digest:
            raise Damage("changed bytes", f"the batch at byte {slot.offset} does not match its hash")
        try:
            batch, metadata = pa.ipc.open_stream(
                _Joined(self._schema_message, data)
            ).read_next_batch_with_custom_metadata()
            if check and not slot.digest:
                batch.validate(full=True)
        except (pa.ArrowException, OSError, StopIteration) as error:
            raise Damage("changed bytes", f"the batch at byte {slot.offset} cannot be read: {error}") from None
        return Batch(batch, metadata)

    @cached_property
    def _schema_message(self) -> pa.Buffer:
        return self.schema.serialize()

    def batches(self) -> Iterator[Batch]:
        return (self.batch(slot) for slot in self.slots())


def places_of(folder: Path, shards: Iterable[Shard]) -> tuple[np.ndarray, np.ndarray]:
    """Every row's place in the source, and its span. Mapped, so that no batch's body is read."""
    places, spans = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for shard in shards:
        with ShardReader(pa.memory_map(str(folder / shard.file)), shard.limit) as reader:
            for slot in reader.slots():
                if found := reader.batch(slot, check=False).lineage:
                    places.append(found.places)
                    spans.append(found.spans)
    return np.concatenate(places), np.concatenate(spans)


class _Joined:
    """Two buffers as one stream, without a copy. Only a stream reader returns a batch's metadata."""

    closed = False

    def __init__(self, first: pa.Buffer, second: pa.Buffer) -> None:
        self._views = [memoryview(first), memoryview(second)]

    def read(self, size: int) -> memoryview:
        index = 0 if self._views[0] else 1
        part, self._views[index] = self._views[index][:size], self._views[index][size:]
        return part
