"""MosaicML's MDS shards: a count, a table of offsets, the columns as JSON, then the samples."""

from __future__ import annotations

import hashlib
import io
import json
import os
import struct
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import xxhash

from ...columns.rows import BadRow, Rows
from ...columns.sift import grouped
from ...errors import BadValue, DataError, SpecError
from ...store.reader import Damage
from ..base import Reading
from . import compression, mds_encodings
from .base import MAX_MEMBER, from_records

# Brotli and Snappy have no magic bytes, so only the file's name tells.
_BY_SUFFIX = {".br": "brotli", ".snappy": "snappy"}


class MdsShard:
    def __init__(self, stream: BinaryIO, name: str) -> None:
        self._stream = _unpacked(stream, name)
        self.size = self._stream.seek(0, os.SEEK_END)
        if self.size < 12:
            raise Damage("truncated", f"the shard has only {self.size} bytes")
        (self.count,) = struct.unpack("<I", self._read(0, 4))
        table_end = 8 + 4 * self.count
        if table_end > self.size:
            raise Damage("bad header", f"the header states {self.count} samples, too many for {self.size} bytes")
        self.offsets = np.frombuffer(self._read(4, table_end - 4), "<u4").astype(np.int64)
        if self.offsets[0] <= table_end or (np.diff(self.offsets) < 0).any():
            raise Damage("bad header", "the table of sample offsets is not in order")
        try:
            self.config = json.loads(self._read(table_end, int(self.offsets[0]) - table_end))
            self.columns = list(
                zip(*(self.config[f"column_{k}"] for k in ("names", "encodings", "sizes")), strict=True)
            )
            if not all(type(n) is str and type(e) is str and (s is None or type(s) is int) for n, e, s in self.columns):
                raise ValueError("a column has no proper name, encoding or size")
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise Damage("bad header", f"the shard's description of its columns is damaged: {error!r}") from None

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise Damage("truncated", f"the shard ends at byte {self.size}, but its data runs to byte {offset + size}")
        self._stream.seek(offset)
        return self._stream.read(size)

    def hashes(self, algorithms: Any) -> dict[str, str]:
        return hashes_of(self._stream, algorithms)

    def sample(self, index: int) -> bytes:
        start, end = self.offsets[index : index + 2].tolist()
        return self._read(start, end - start)

    def fields(self, index: int) -> dict[str, tuple[str, bytes]]:
        """A sample's encoding and bytes by column."""
        data = self.sample(index)
        variable = sum(size is None for _, _, size in self.columns)
        if len(data) < 4 * variable:
            raise BadValue("the sample is shorter than its own header")
        stated, at, found = iter(struct.unpack_from(f"<{variable}I", data)), 4 * variable, {}
        for name, encoding, size in self.columns:
            size = next(stated) if size is None else size
            found[name], at = (encoding, data[at : at + size]), at + size
        if at != len(data):
            raise BadValue(f"the sample's fields add up to {at} bytes, and it has {len(data)}")
        return found


def decode_field(name: str, encoding: str, data: bytes) -> Any:
    try:
        return mds_encodings.decode(encoding, data)
    except ImportError:
        raise SpecError(f"column {name!r} has the encoding {encoding}, which needs `pip install pillow`") from None
    except MemoryError:
        raise
    except Exception as error:
        raise BadValue(f"column {name!r} cannot be read as {encoding}: {error!r}") from None


def hashes_of(stream: BinaryIO, algorithms: Any) -> dict[str, str]:
    digests = {name: getattr(xxhash, name)() if name.startswith("xxh") else hashlib.new(name) for name in algorithms}
    stream.seek(0)
    while digests and (chunk := stream.read(1 << 20)):
        for digest in digests.values():
            digest.update(chunk)
    return {name: digest.hexdigest() for name, digest in digests.items()}


def _unpacked(stream: BinaryIO, name: str) -> BinaryIO:
    codec = _BY_SUFFIX.get(os.path.splitext(name)[1]) or compression.codec_of(stream.read(16))
    # A sample count can look like magic bytes, but the first offset of a plain shard always points past the table.
    stream.seek(0)
    head = stream.read(8).ljust(8, b"\0")
    count, first = struct.unpack("<II", head)
    stream.seek(0)
    if not codec or (name.endswith(".mds") and 0 < first - 8 - 4 * count < 1 << 20):
        return stream
    try:
        if codec == "snappy":
            data = stream.read()
            return io.BytesIO(pa.Codec("snappy").decompress(data, _snappy_size(data), asbytes=True))
        plain, unpacking = io.BytesIO(), compression.unpacking(io.BytesIO(stream.read()), codec)
        while chunk := unpacking.read(1 << 20):
            if plain.write(chunk) and plain.tell() > MAX_MEMBER:
                raise DataError(f"it unpacks to more than the limit of {MAX_MEMBER:,} bytes")
        return plain
    except MemoryError:
        raise
    except Exception as error:  # each codec has its own
        cause = "truncated" if isinstance(error, EOFError) or "runcated" in str(error) else "changed bytes"
        raise Damage(cause, f"the shard does not unpack as {codec}: {error}") from None


def _snappy_size(data: bytes) -> int:
    size = 0
    for index, byte in enumerate(data[:5]):
        size |= (byte & 127) << 7 * index
        if byte < 128:
            break
    if size > min(MAX_MEMBER, 32 * len(data)):
        raise ValueError(f"it claims {size} bytes")
    return size


def check_against_index(shard: MdsShard, entry: Mapping[str, Any]) -> None:
    if shard.count != entry["samples"] or shard.size != entry["bytes"]:
        if shard.size < shard.offsets[-1]:
            return  # a cut shard gives its whole samples first
        raise DataError(
            f"index.json states {entry['samples']} samples in {entry['bytes']} bytes, and the shard has"
            f" {shard.count} in {shard.size}. Run `sis-datasets verify` on the folder"
        )
    cheapest = sorted(entry["hashes"], key=lambda name: not name.startswith("xxh"))[:1]
    if any(entry["hashes"][name] != found for name, found in shard.hashes(cheapest).items()):
        raise DataError(f"the shard does not match its {cheapest[0]} in index.json")


def read(reading: Reading) -> Iterator[Rows]:
    with compression.open_stored(reading) as stream:
        shard = MdsShard(stream, reading.file.name)
        if reading.file.extra and "samples" in reading.file.extra:
            check_against_index(shard, reading.file.extra)
        whole = int(np.searchsorted(shard.offsets[1:], shard.size, "right"))
        sizes = np.diff(shard.offsets).tolist()
        for run in grouped(range(whole), lambda index: sizes[index] + 8):
            reading.reached = int(shard.offsets[run[-1] + 1]) * (reading.file.size or 0) // shard.size
            if run[-1] >= reading.start:
                yield _rows(shard, run, reading)
        if shard.size != shard.offsets[-1]:
            raise DataError(f"the shard has {shard.size} bytes, and its header states {shard.offsets[-1]}")


def _rows(shard: MdsShard, run: list[int], reading: Reading) -> Rows:
    records, places, bad = [], [], []
    for index in run:
        try:
            fields = shard.fields(index).items()
            records.append({name: decode_field(name, *field) for name, field in fields if reading.wants(name)})
            places.append(index)
        except BadValue as error:
            bad.append(BadRow(index, str(error)))
    return from_records(reading, records, places, bad)
