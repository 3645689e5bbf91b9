"""
Reads a row group whose pages are too large for memory. A writer looks at a page's size only every 1,024 values, so
with clips a page can have gigabytes, and Arrow holds up to four copies of it.

The values of such a column go one by one into a temporary file. Arrow gets the same pages with a short reference in
each value's place, and so still does all that concerns nulls, nesting and dictionaries.
"""

from __future__ import annotations

import io
import os
import struct
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ....columns import buffers
from ..compression import ByOffset
from .pages import CHECKSUM, DATA, KIND, SIZE, STORED_SIZE, STREAMED_CODECS, ParquetPage, values_in
from .structs import ThriftStruct

LARGE_PAGE = 128 << 20
_REFERENCE = struct.Struct("<Iqq")  # as a value of 16 bytes: an offset and a size
# The fields of the footer that lead to a column's chunk, and those of the chunk that change.
_ROW_GROUPS, _COLUMNS, _CHUNK = 4, 1, 3
_CODEC, _STORED_SIZE, _FIRST_PAGE, _DICTIONARY_PAGE = 4, 7, 9, 11


def needs_references(pages: list[ParquetPage], codec: str) -> bool:
    is_known = codec in STREAMED_CODECS and all(page.holds_values or page.holds_indices for page in pages)
    return is_known and any(page.header[SIZE] > LARGE_PAGE for page in pages)


def leaf_types(dtype: pa.DataType) -> list[pa.DataType]:
    """One for each of the file's columns that this type is made of."""
    storage = dtype.storage_type if isinstance(dtype, pa.BaseExtensionType) else dtype
    leaves = [leaf for index in range(storage.num_fields) for leaf in leaf_types(storage.field(index).type)]
    is_rebuilt = pa.types.is_struct(dtype) or pa.types.is_list(dtype) or pa.types.is_large_list(dtype)
    return leaves if is_rebuilt else [dtype] * max(len(leaves), 1)


class ValueFile:
    """The values that references stand for."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=folder)

    def close(self) -> None:
        self._file.close()

    def referring(
        self, file: pa.NativeFile, metadata: Any, group: int, columns: Mapping[int, list[ParquetPage]]
    ) -> Any:
        """A stream like `file`, in which these columns of a row group hold references."""
        size = file.size()
        length = int.from_bytes(file.read_at(4, size - 8), "little")
        footer = ThriftStruct.read(io.BytesIO(file.read_at(length, size - 8 - length)))
        added = bytearray()
        for leaf, pages in columns.items():
            column, codec = metadata.schema.column(leaf), metadata.row_group(group).column(leaf).compression
            chunk, start = footer[_ROW_GROUPS][group][_COLUMNS][leaf][_CHUNK], len(added)
            for page in pages:
                added += self._page(file, page, codec, column)
            chunk.update({_CODEC: 0, _STORED_SIZE: len(added) - start, _FIRST_PAGE: size + start})
            chunk.pop(_DICTIONARY_PAGE, None)  # Arrow finds it as the first page
        self._file.flush()
        encoded = footer.encoded()
        added += encoded + len(encoded).to_bytes(4, "little") + b"PAR1"

        def read_at(offset: int, count: int) -> bytes:
            if offset < size:
                return file.read_at(min(count, size - offset), offset)
            return bytes(added[offset - size : offset - size + count])

        return pa.PythonFile(io.BufferedReader(ByOffset(read_at, size + len(added))), "r")

    def _page(self, file: pa.NativeFile, page: ParquetPage, codec: str, column: Any) -> bytes:
        _check(file, page)
        levels, stream = page.opened(file, codec)
        body = bytearray(levels)
        if page.header[KIND] == DATA:
            for _ in range(bool(column.max_repetition_level) + bool(column.max_definition_level)):
                body += (head := stream.read(4)) + stream.read(int.from_bytes(head, "little"))
        for value in values_in(stream) if page.holds_values else ():
            body += _REFERENCE.pack(16, self._file.tell(), len(value))
            self._file.write(value)
        body += stream.read()
        page.header.update({SIZE: len(body), STORED_SIZE: len(body)})
        page.header.pop(CHECKSUM, None)
        return page.header.encoded() + body

    def restored(self, batch: pa.RecordBatch, referring: list[bool]) -> pa.RecordBatch:
        """:param referring: for each leaf of the batch"""
        leaves = iter(referring)
        return pa.RecordBatch.from_arrays([self._restored(array, leaves) for array in batch], schema=batch.schema)

    def _restored(self, array: pa.Array, leaves: Iterator[bool]) -> pa.Array:
        dtype, own = array.type, [next(leaves) for _ in leaf_types(array.type)]
        if not any(own):
            return array
        valid, leaves = buffers.valid_mask(array), iter(own)
        if pa.types.is_struct(dtype):
            children = [self._restored(array.field(index), leaves) for index in range(dtype.num_fields)]
            return pa.Array.from_buffers(dtype, len(array), [buffers.bits(valid)], children=children)
        offsets = buffers.offsets_of(array)
        if buffers.is_list(dtype):
            items = self._restored(array.values[offsets[0] : offsets[-1]], leaves)
            return buffers.lists(dtype, np.diff(offsets), items, valid)
        references = np.frombuffer(array.buffers()[2][offsets[0] : offsets[-1]], "<i8").reshape(-1, 2)
        lengths = np.zeros(len(array), np.int64)
        lengths[np.diff(offsets) > 0] = references[:, 1]
        data = b"".join(os.pread(self._file.fileno(), size, offset) for offset, size in references.tolist())
        return buffers.joined(dtype, lengths, data, valid)


def _check(file: pa.NativeFile, page: ParquetPage) -> None:
    if CHECKSUM in page.header:
        stored, found = file.get_stream(page.offset, page.header[STORED_SIZE]), 0
        while part := stored.read(1 << 20):
            found = zlib.crc32(part, found)
        if found != page.header[CHECKSUM] & 0xFFFFFFFF:
            raise ValueError
