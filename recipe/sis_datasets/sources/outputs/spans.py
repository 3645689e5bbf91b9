"""Which rows of earlier outputs an item stands for."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...errors import OutputError, SourceError
from ...outputs import Bucket, BucketSplit
from ...outputs.bucket import Learned
from ...outputs.inheritance import Inheritance
from ...plan.found import Item


class Span(NamedTuple):
    """Rows of one split of a bucket, as the plan stores them."""

    folder: str
    split: str
    fingerprint: str
    start: int
    stop: int

    @classmethod
    def of(cls, part: BucketSplit) -> Span:
        return cls(str(part.folder), part.name, part.fingerprint, 0, part.rows)

    def open(self, learned: Learned | None = None) -> BucketSplit:
        part = part_at(self.folder, learned)
        if part.fingerprint != self.fingerprint:
            raise SourceError(f"{self.folder} has changed since the plan was made. Restart to read it as it is now")
        return part


def part_at(folder: str, learned: Learned | None = None) -> BucketSplit:
    return Bucket(Path(folder), None, learned).split()


def spans_of(item: Item) -> list[Span]:
    return [Span(*span) for span in item.facts["spans"]]


def parent_rows(item: Item, opening: Callable[[str], BucketSplit] = part_at) -> list[tuple[BucketSplit, int, int]]:
    """The parts that hold the item's rows, each with the range of them. The item is some spans, or one shard."""
    if "spans" in item.facts:
        return [(opening(span.folder), span.start, span.stop) for span in spans_of(item)]
    part, first = opening(os.path.dirname(item.url)), 0
    for shard in part.track.shards:
        if os.path.basename(shard.file) == item.name:
            return [(part, first, first + shard.rows)]
        first += shard.rows
    raise SourceError(f"{part.folder} has changed since the plan was made. Restart to read it as it is now")


def inheritance_of(items: Iterable[Item]) -> Inheritance | None:
    opening = cache(part_at)
    parts = dict.fromkeys(part for item in items for part, _, _ in parent_rows(item, opening))
    return Inheritance.of(list(parts)) if parts else None


def locate(item: Item, place: int) -> tuple[BucketSplit, int]:
    """The part and row that a place in an item stands for."""
    for part, start, stop in parent_rows(item):
        if place < stop - start:
            return part, start + place
        place -= stop - start
    raise OutputError(f"{item.url} has no such row")
