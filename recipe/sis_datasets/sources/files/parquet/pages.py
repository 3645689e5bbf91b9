"""The pages of a column of strings or bytes. They tell how large its values can be, which the footer does not."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
from thrift.Thrift import TException

from .structs import ThriftStruct

# What a damaged page raises here. Arrow then reads its row group, and reports the damage after the rows before it.
UNREADABLE = (TException, pa.ArrowException, EOFError, OSError, LookupError, AssertionError, TypeError, ValueError)
STREAMED_CODECS = ("UNCOMPRESSED", "ZSTD", "GZIP", "BROTLI")  # Snappy and LZ4 unpack a page only as a whole

# The fields of a page header.
KIND, SIZE, STORED_SIZE, CHECKSUM = 1, 2, 3, 4
DATA, DICTIONARY, DATA_V2 = 0, 2, 3  # as `KIND`
_DETAILS = {DATA: 5, DICTIONARY: 7, DATA_V2: 8}
_PLAIN, _BY_DICTIONARY = 0, (2, 8)


class ParquetPage(NamedTuple):
    header: ThriftStruct
    offset: int  # of its body in the file

    @property
    def details(self) -> ThriftStruct:
        return self.header[_DETAILS[self.header[KIND]]]

    @property
    def values(self) -> int:
        """With the nulls."""
        return self.details[1]

    @property
    def _encoding(self) -> int:
        return self.details[4 if self.header[KIND] == DATA_V2 else 2]

    @property
    def holds_values(self) -> bool:
        """Each as its length and its bytes."""
        return self.header[KIND] == DICTIONARY or self._encoding == _PLAIN

    @property
    def holds_indices(self) -> bool:
        return self.header[KIND] != DICTIONARY and self._encoding in _BY_DICTIONARY

    def opened(self, file: pa.NativeFile, codec: str) -> tuple[bytes, Any]:
        """The levels that lie before the compressed part of its body, and a stream of that part unpacked."""
        is_v2 = self.header[KIND] == DATA_V2
        levels = self.details[5] + self.details[6] if is_v2 else 0
        body = file.get_stream(self.offset + levels, self.header[STORED_SIZE] - levels)
        if codec != "UNCOMPRESSED" and not (is_v2 and self.details.get(7) is False):
            if codec in STREAMED_CODECS:
                body = pa.CompressedInputStream(body, codec.lower())
            else:
                packed, name = body.read_buffer(self.header[STORED_SIZE]), codec.lower().replace("lz4", "lz4_raw")
                body = pa.BufferReader(pa.decompress(packed, self.header[SIZE] - levels, name))
        return file.read_at(levels, self.offset), io.BufferedReader(body)


def pages_of(file: pa.NativeFile, chunk: Any) -> list[ParquetPage]:
    at = min(offset for offset in (chunk.dictionary_page_offset, chunk.data_page_offset) if offset)
    found: list[ParquetPage] = []
    left = chunk.num_values
    while left > 0:
        file.seek(at)
        page = ParquetPage(ThriftStruct.read(file), file.tell())
        if page.header[STORED_SIZE] < 0:
            raise ValueError
        at = page.offset + page.header[STORED_SIZE]
        left -= 0 if page.header[KIND] == DICTIONARY else page.values
        found.append(page)
    return found


def values_in(stream: Any) -> Iterator[bytes]:
    while head := stream.read(4):
        size = int.from_bytes(head, "little")
        if len(value := stream.read(size)) < size:
            raise EOFError
        yield value


def value_bytes(file: pa.NativeFile, pages: list[ParquetPage], codec: str, harmless: int) -> float:
    """
    The size of a value where they are largest.

    :param harmless: the bytes by which repeats may swell a dictionary before it is searched for its longest entry
    """
    densest = max(page.header[SIZE] / max(page.values, 1) for page in pages)
    first = pages[0]
    repeats = sum(page.values for page in pages if page.holds_indices) - first.values
    if first.header[KIND] != DICTIONARY or repeats * first.header[SIZE] <= harmless:
        return densest
    return max(densest, max(map(len, values_in(first.opened(file, codec)[1])), default=0))
