"""
Access points in a gzip stream.

Only zlib tells where a deflate block ends, and Python's module does not pass that on, so the scan calls the library
itself. It keeps to the blocks that begin on a whole byte. From there ISA-L's faster inflater can go on.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_uint, c_ulong, c_void_p
from functools import partial

from isal import isal_zlib

from ...errors import CutOff, DataError
from .model import AccessPoint, Boundary, Unpacked

_GZIP, _RAW = 31, -15  # as zlib's window bits
_Z_BLOCK, _Z_OK, _Z_STREAM_END, _Z_BUF_ERROR = 5, 0, 1, -5
_BETWEEN_BLOCKS = 128  # as `data_type`: also on a whole byte, and not after the last block
_WINDOW, _TRAILER, _PIECE = 1 << 15, 8, 1 << 20
_MAGIC = b"\x1f\x8b"


class _ZStream(ctypes.Structure):
    _fields_ = [
        ("next_in", c_char_p),
        ("avail_in", c_uint),
        ("total_in", c_ulong),
        ("next_out", c_void_p),
        ("avail_out", c_uint),
        ("total_out", c_ulong),
        ("msg", c_char_p),
        ("state", c_void_p),
        ("zalloc", c_void_p),
        ("zfree", c_void_p),
        ("opaque", c_void_p),
        ("data_type", c_int),
        ("adler", c_ulong),
        ("reserved", c_ulong),
    ]


class _BlockInflater:
    def __init__(self, chunks: Iterator[bytes], offset: int) -> None:
        self._zlib, self._stream = ctypes.CDLL("libz.so.1"), _ZStream()
        self._handle, self._buffer = byref(self._stream), ctypes.create_string_buffer(_PIECE)
        self._chunks, self._chunk, self._fed = chunks, b"", offset
        self._zlib.zlibVersion.restype = c_char_p
        if self._zlib.inflateInit2_(self._handle, _RAW, self._zlib.zlibVersion(), ctypes.sizeof(_ZStream)):
            raise MemoryError("zlib cannot start")

    def close(self) -> None:
        self._zlib.inflateEnd(self._handle)

    @property
    def offset(self) -> int:
        return self._fed - self._stream.avail_in

    def _feed(self, chunk: bytes) -> None:
        self._stream.next_in = self._chunk = chunk
        self._stream.avail_in = len(chunk)

    def _next_chunk(self) -> bytes:
        chunk = next(self._chunks, b"")
        self._fed += len(chunk)
        return chunk

    def peek(self, count: int) -> bytes:
        rest = self._chunk[len(self._chunk) - self._stream.avail_in :]
        while len(rest) < count and (chunk := self._next_chunk()):
            rest += chunk
        self._feed(rest)
        return rest[:count]

    def take(self, count: int) -> bytes:
        if len(taken := self.peek(count)) < count:
            raise CutOff("the file is cut off in its last bytes")
        self._feed(self._chunk[count:])
        return taken

    def skip_header(self) -> None:
        self._zlib.inflateReset2(self._handle, _GZIP)
        self.inflate()
        while self._stream.data_type != _BETWEEN_BLOCKS:
            self.inflate()

    def start_blocks(self, window: bytes) -> None:
        self._zlib.inflateReset2(self._handle, _RAW)
        self._zlib.inflateSetDictionary(self._handle, window, len(window))

    def inflate(self) -> tuple[bytes, bool]:
        """Up to the end of a block, and whether that was the last."""
        stream = self._stream
        while True:
            stream.next_out, stream.avail_out = ctypes.addressof(self._buffer), _PIECE
            status = self._zlib.inflate(self._handle, _Z_BLOCK)
            if status in (_Z_OK, _Z_STREAM_END):
                return ctypes.string_at(self._buffer, _PIECE - stream.avail_out), status == _Z_STREAM_END
            if status != _Z_BUF_ERROR:
                raise DataError(f"the gzip stream is damaged at byte {self.offset:,}: {(stream.msg or b'').decode()}")
            if not stream.avail_in and not self.peek(1):
                raise CutOff("the file is cut off: its gzip stream has no end")

    @property
    def is_between_blocks(self) -> bool:
        return self._stream.data_type == _BETWEEN_BLOCKS

    def point(self, unpacked: int, crc: int) -> AccessPoint:
        window, size = ctypes.create_string_buffer(_WINDOW), c_uint()
        self._zlib.inflateGetDictionary(self._handle, window, byref(size))
        return AccessPoint(unpacked, 8 * self.offset, crc, window.raw[: size.value])


def with_boundaries(chunks: Iterator[bytes], start: AccessPoint) -> Unpacked:
    """Through all streams that are joined in the file, each checked against its CRC."""
    inflater, unpacked, crc, window = _BlockInflater(chunks, start.bit // 8), start.unpacked, start.crc, start.window
    try:
        while inflater.offset == start.bit // 8 or inflater.peek(2) == _MAGIC:
            if not start.bit or inflater.offset > start.bit // 8:
                inflater.skip_header()
            inflater.start_blocks(window)
            yield Boundary(partial(inflater.point, unpacked, crc))
            is_last = False
            while not is_last:
                data, is_last = inflater.inflate()
                unpacked, crc = unpacked + len(data), isal_zlib.crc32(data, crc)
                yield data
                if inflater.is_between_blocks:
                    yield Boundary(partial(inflater.point, unpacked, crc))
            if inflater.take(_TRAILER)[:4] != crc.to_bytes(4, "little"):
                raise DataError("the file is damaged: it fails its CRC")
            crc, window = 0, b""
    finally:
        inflater.close()


def from_point(chunks: Iterator[bytes], start: AccessPoint) -> Iterator[bytes]:
    """As far as the chunks reach. The scan has checked the stream, and each file in it has a CRC of its own."""
    inflater = isal_zlib.decompressobj(_RAW, zdict=start.window) if start.bit else isal_zlib.decompressobj(_GZIP)
    trailer, to_skip = _TRAILER if start.bit else 0, 0
    for chunk in chunks:
        while True:
            chunk, to_skip = chunk[to_skip:], max(to_skip - len(chunk), 0)
            try:
                data = inflater.decompress(chunk, 4 * _PIECE)
            except isal_zlib.error as error:  # type: ignore[misc]
                raise DataError(f"the gzip stream is damaged: {error}") from None
            yield data
            if inflater.eof:
                chunk, to_skip, trailer = inflater.unused_data, trailer, 0
                inflater = isal_zlib.decompressobj(_GZIP)
            elif not (chunk := inflater.unconsumed_tail) and len(data) < 4 * _PIECE:
                break
