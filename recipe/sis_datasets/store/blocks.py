"""
A hash for each small block of a shard with audio. A batch's own hash covers megabytes, so with that alone a reader of
one clip, or of the texts, would have to read them all.
"""

from __future__ import annotations

import os
from array import array
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from .. import files
from .layout import BLOCK_HASHES

BLOCK = 16 << 10
_AT_ONCE = 64 * BLOCK


class BlockHasher:
    def __init__(self) -> None:
        self._hashes, self._rest = array("Q"), bytearray()

    def update(self, parts: Iterable[Any]) -> None:
        for view in (memoryview(part) for part in parts):
            first = min(-len(self._rest) % BLOCK, len(view))
            self._rest += view[:first]
            if len(self._rest) == BLOCK:
                self._hashes.append(xxhash.xxh3_64_intdigest(self._rest))
                self._rest.clear()
            end = len(view) - (len(view) - first) % BLOCK
            self._hashes.extend(_hashes_of(view[first:end]))
            self._rest += view[end:]

    def save(self, folder: Path, digest: str) -> None:
        (folder / BLOCK_HASHES).mkdir(exist_ok=True)
        data = self._hashes + _hashes_of(memoryview(self._rest))
        files.replace(folder / BLOCK_HASHES / digest, data.tobytes(), durable=False)


def _hashes_of(view: memoryview) -> array:
    return array("Q", [xxhash.xxh3_64_intdigest(view[at : at + BLOCK]) for at in range(0, len(view), BLOCK)])


def read_checked(memory: memoryview, file: int, hashes: int, offset: int, size: int) -> bool:
    """
    Fill `memory` from `offset`, and tell whether its blocks match. If not, it may be the hashes that are damaged.

    :param size: of the shard's messages, where the last block ends
    """
    stop = offset + len(memory)
    end = min(stop + -stop % BLOCK, size)
    for start in range(offset - offset % BLOCK, stop, _AT_ONCE):
        data = memoryview(os.pread(file, max(min(_AT_ONCE, end - start), 0), start))
        found, first, last = _hashes_of(data).tobytes(), max(start, offset), min(start + _AT_ONCE, stop)
        if start + len(data) < last or found != os.pread(hashes, len(found), 8 * (start // BLOCK)):
            return False
        memory.cast("B")[first - offset : last - offset] = data[first - start : last - start]
    return True


def share(source: str | None, folder: Path, digest: str) -> None:
    """For a shard that has got a link below `folder`. Without them it is only slower to check."""
    if source:
        with suppress(OSError):
            (folder / BLOCK_HASHES).mkdir(exist_ok=True)
            os.link(source, folder / BLOCK_HASHES / digest)


def keep_only(bucket: Path, digests: set[str]) -> None:
    with suppress(OSError):
        for name in set(os.listdir(bucket / BLOCK_HASHES)) - digests:
            (bucket / BLOCK_HASHES / name).unlink(missing_ok=True)
        (bucket / BLOCK_HASHES).rmdir()
