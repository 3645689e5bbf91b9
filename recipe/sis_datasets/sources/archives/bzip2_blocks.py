"""Access points in a bzip2 stream. Its blocks stand alone, and each begins with a mark, at any bit."""

from __future__ import annotations

import bz2
from collections.abc import Iterator
from functools import partial

from ...errors import CutOff, DataError
from .model import AccessPoint, Boundary, Unpacked

_BLOCK, _END = 0x314159265359, 0x177245385090
_MARK_BITS, _CRC_BITS = 48, 32
_LONGEST_BLOCK = 8 * (2 << 20)  # bits
# Whatever the bit at which a mark begins, five whole bytes of it follow the first.
_NEEDLES = [(mark, shift, (mark << 8 - shift).to_bytes(7, "big")[1:6]) for mark in (_BLOCK, _END) for shift in range(8)]


class _Bits:
    """The stream's bits from some place on, by their offset in the file."""

    def __init__(self, chunks: Iterator[bytes], offset: int) -> None:
        self._chunks, self._data, self._offset = chunks, b"", offset

    def take(self, start: int, stop: int) -> int:
        data = self._data[start // 8 - self._offset : -(-stop // 8) - self._offset]
        return int.from_bytes(data, "big") >> -stop % 8 & (1 << stop - start) - 1

    def forget(self, before: int) -> None:
        self._data, self._offset = self._data[before // 8 - self._offset :], before // 8

    def marks(self) -> Iterator[tuple[int, int]]:
        """Each mark's place, and which it is."""
        searched = self._offset
        for chunk in self._chunks:
            self._data += chunk
            start, stop = max(searched - 6 - self._offset, 0), len(self._data) - 1
            searched = self._offset + len(self._data)
            yield from sorted(self._marks_between(start, stop))
            if 8 * len(self._data) > 2 * _LONGEST_BLOCK + 8 * len(chunk):
                raise DataError(f"the bzip2 stream is damaged after byte {self._offset:,}")

    def _marks_between(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        for mark, shift, needle in _NEEDLES:
            at = start
            while (at := self._data.find(needle, at + 1, stop)) >= 0:
                bit = 8 * (self._offset + at - 1) + shift
                if self.take(bit, bit + _MARK_BITS) == mark:
                    yield bit, mark


def with_boundaries(chunks: Iterator[bytes], start: AccessPoint) -> Unpacked:
    """Each block is checked against its CRC."""
    bits, unpacked = _Bits(chunks, start.bit // 8), start.unpacked
    begun: int | None = None
    for bit, mark in bits.marks():
        if begun is not None:
            if (data := _block(bits, begun, bit)) is None:
                continue  # the block holds such bits by chance, or else no later mark will do either
            yield Boundary(partial(AccessPoint, unpacked, begun))
            yield data
            unpacked += len(data)
        begun = bit if mark == _BLOCK else None
        bits.forget(bit)
    if begun is not None:
        raise CutOff(f"the file is cut off or damaged after byte {begun // 8:,}")


def from_point(chunks: Iterator[bytes], start: AccessPoint) -> Iterator[bytes]:
    return (piece for piece in with_boundaries(chunks, start) if isinstance(piece, bytes))


def _block(bits: _Bits, start: int, stop: int) -> bytes | None:
    """Decompresses it as a stream of its own, whose CRC is that of its one block."""
    crc = bits.take(start + _MARK_BITS, start + _MARK_BITS + _CRC_BITS)
    length = stop - start + _MARK_BITS + _CRC_BITS
    stream = ((bits.take(start, stop) << _MARK_BITS | _END) << _CRC_BITS | crc) << -length % 8
    try:
        return bz2.decompress(b"BZh9" + stream.to_bytes(-(-length // 8), "big"))
    except (OSError, ValueError):
        return None
