"""Small local files, each read whole with one open, and many at once where an open takes long."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import xxhash

from ..plan.found import Item
from ..store.versions import FileVersion, described
from ..threads import threaded_where_slow
from ..transport.source import is_remote

SMALL_BYTES = 1 << 20
_SLOW_SECONDS = 0.0002  # a local disk's cache answers in a tenth of that


class Small(NamedTuple):
    data: bytes
    seconds: float  # that it took to open
    version: FileVersion


def is_small(item: Item) -> bool:
    whole = "range" not in item.facts
    return item.size is not None and item.size <= SMALL_BYTES and whole and not is_remote(item.url)


def load(item: Item) -> Small | None:
    """None for any other item, and wherever something is amiss: the usual way then tells what."""
    if item.size is None or not is_small(item):
        return None
    try:
        began = time.perf_counter()
        descriptor = os.open(item.url, os.O_RDONLY)
        seconds = time.perf_counter() - began
        try:
            data = os.read(descriptor, item.size + 1)
            info = os.fstat(descriptor)  # afterwards, so that a write in between shows
        finally:
            os.close(descriptor)
    except OSError:
        return None
    as_planned = len(data) == info.st_size == item.size and str(info.st_mtime_ns) == item.stamp
    return Small(data, seconds, described(item.url, info, xxhash.xxh3_64_hexdigest(data))) if as_planned else None


def ahead(items: Iterable[Item]) -> Iterator[Small | None]:
    """`load` of each. Threads cost more than a cached file does, so they are used only while opens are slow."""
    return threaded_where_slow(load, items, lambda small: bool(small and small.seconds > _SLOW_SECONDS))
