"""A compressed tar's bytes, forwards from an access point."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from ...errors import CutOff, DataError
from ...transport.fileobjects import Sequential
from ..files.base import MAX_RATIO, RATIO_FREE_BYTES
from ..files.compression import unpacking
from . import bzip2_blocks, gzip_blocks
from .model import AccessPoint, Boundary, Unpacked

_BY_BLOCKS = {"gzip": gzip_blocks, "bz2": bzip2_blocks}


def unpacked(codec: str, chunks: Iterator[bytes], start: AccessPoint, *, boundaries: bool = False) -> Unpacked:
    """:param chunks: the stored bytes from `start` on. Only gzip and bzip2 have other points than the first"""
    if module := _BY_BLOCKS.get(codec):
        return (module.with_boundaries if boundaries else module.from_point)(chunks, start)
    return iter(partial(unpacking(Sequential("", chunks).buffered(), codec).read, 1 << 20), b"")


class ForwardReader:
    """
    Reads by offsets that never go back.

    :param size: of the stored file, which limits what it may unpack to
    """

    def __init__(
        self, pieces: Unpacked, offset: int, size: int, passing: Callable[[int, Boundary], None] | None = None
    ) -> None:
        self._pieces, self._passing, self._limit = pieces, passing, max(RATIO_FREE_BYTES, MAX_RATIO * size)
        self._piece, self._end = memoryview(b""), offset

    def _advance(self) -> bool:
        for piece in self._pieces:
            if isinstance(piece, Boundary):
                if self._passing:
                    self._passing(self._end, piece)
            elif piece:
                self._piece, self._end = memoryview(piece), self._end + len(piece)
                if self._end > self._limit:
                    raise DataError(f"it unpacks to more than {MAX_RATIO} times its size, which is the limit")
                return True
        return False

    def _available(self, offset: int, size: int) -> Iterator[memoryview]:
        stop = offset + size
        while offset < stop and (offset < self._end or self._advance()):
            if offset < self._end:
                begin = len(self._piece) - (self._end - offset)
                assert begin >= 0
                yield (part := self._piece[begin : begin + stop - offset])
                offset += len(part)

    def read_at(self, offset: int, size: int) -> bytes:
        """Fewer bytes at the end."""
        return b"".join(self._available(offset, size))

    def parts(self, offset: int, size: int, name: str) -> Iterator[memoryview]:
        for part in self._available(offset, size):
            size -= len(part)
            yield part
        if size:
            raise CutOff(f"the tar is cut off inside member {name}")

    def drain(self) -> None:
        """So that the stream's last checksum is checked."""
        while self._advance():
            pass
