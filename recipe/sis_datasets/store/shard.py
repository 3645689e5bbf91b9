"""Writes one shard: an Arrow stream, then a trailer that Arrow readers never reach.

The trailer lists each batch's rows, size and hash, and the shard's place in its split. So a shard can be checked,
entered at any batch and put back into an index, all on its own.
"""

from __future__ import annotations

import json
import os
import struct
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import xxhash

from ..columns.features import Features, schema_of
from ..columns.roles import is_bulky
from .blocks import BLOCK, BlockHasher
from .layout import SHARD_VERSION

END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
MAGIC = b"SISSHARD"
FOOTER = struct.Struct("<QQ8s")  # the trailer's length, its hash, MAGIC
_SYNC_BYTES = 16 << 20
_IOV_MAX = 1024
_WORTH_BLOCKS = 8 * BLOCK
_OPTIONS = pa.ipc.IpcWriteOptions(metadata_version=pa.ipc.MetadataVersion.V5, use_legacy_format=False)


class Message(NamedTuple):
    """An entry of the trailer. The first is the schema."""

    rows: int
    size: int
    digest: str


def message_of(rows: int, parts: Iterable[Any]) -> Message:
    digest, size = xxhash.xxh3_64(), 0
    for part in parts:
        digest.update(part)
        size += len(part)
    return Message(rows, size, digest.hexdigest())


def digest_of(messages: Iterable[Message]) -> str:
    """A shard's hash is that of its messages' hashes, so each byte is hashed once."""
    return xxhash.xxh3_128_hexdigest("".join(message.digest for message in messages).encode())


def types_of(features: Features) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(features).encode())


class Encoder:
    """Batches as the buffers of their IPC messages. Large buffers are not copied."""

    closed = False

    def __init__(self, features: Features) -> None:
        self.features, self.schema, self.types = features, schema_of(features), types_of(features)
        self._parts: list[Any] = []
        self._writer = pa.ipc.new_stream(self, self.schema, options=_OPTIONS)
        # The stream opens with the schema, which only a first batch brings out.
        self._writer.write_batch(
            pa.RecordBatch.from_arrays([pa.nulls(0, f.type) for f in self.schema], schema=self.schema)
        )
        self.header = self.schema.serialize().to_pybytes()

    def write(self, part: Any) -> None:
        self._parts.append(part)

    def encode(self, batch: pa.RecordBatch, metadata: Any) -> list[Any]:
        self._parts = []
        self._writer.write_batch(batch, custom_metadata=metadata)
        parts, self._parts = self._parts, []
        return parts


class ShardWriter:
    def __init__(self, path: Path, encoder: Encoder) -> None:
        self.path, self.encoder = path, encoder
        self.messages: list[Message] = []
        self.size = self.rows = self._synced = 0
        self.blocks = BlockHasher() if any(map(is_bulky, encoder.features.values())) else None
        self._file = open(path, "xb", buffering=0)
        self._syncing: threading.Thread | None = None
        self._sync_error: OSError | None = None
        self.append(0, [encoder.header])

    def append(self, rows: int, parts: list[Any]) -> None:
        self.messages.append(message_of(rows, parts))
        self.rows += rows
        if self.blocks:
            self.blocks.update(parts)
        self._write(parts)
        if self.size - self._synced >= _SYNC_BYTES and not (self._syncing and self._syncing.is_alive()):
            # The disk works while we do, instead of all at once when the shard closes.
            self._synced = self.size
            self._syncing = threading.Thread(target=self._sync_quietly, daemon=True)
            self._syncing.start()

    def _write(self, parts: list[Any]) -> None:
        views = [memoryview(part) for part in parts if len(part)]
        while views:
            written = os.writev(self._file.fileno(), views[:_IOV_MAX])
            self.size += written
            while views and written >= len(views[0]):
                written -= len(views.pop(0))
            if written:
                views[0] = views[0][written:]

    def _sync_quietly(self) -> None:
        try:
            os.fsync(self._file.fileno())
        except OSError as error:  # the kernel reports a failed write only once
            self._sync_error = error

    def sync(self) -> None:
        if self._syncing:
            self._syncing.join()
        if self._sync_error:
            raise self._sync_error
        os.fsync(self._file.fileno())

    def close(self, place: dict[str, Any], *, durable: bool = True) -> None:
        """End the stream, write the trailer and sync. `place` says where the shard belongs."""
        record = {"format": SHARD_VERSION, **place, "features": self.encoder.features, "messages": self.messages}
        trailer = json.dumps(record, separators=(",", ":")).encode()
        self._write([END_OF_STREAM, trailer, FOOTER.pack(len(trailer), xxhash.xxh3_64_intdigest(trailer), MAGIC)])
        if durable:
            self.sync()
        self.abandon()

    def save_blocks(self, bucket: Path) -> None:
        if self.blocks and self.size > _WORTH_BLOCKS:
            self.blocks.save(bucket, digest_of(self.messages))

    def abandon(self) -> None:
        if self._syncing:
            self._syncing.join()
        self._file.close()
