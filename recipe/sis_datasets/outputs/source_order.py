"""The order that rows had in their source, before they were dealt out to buckets."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from ..columns.rows import LOST, ROW_BITS, ROW_MASK
from ..store.model import Position, Shard
from ..store.reader import places_of
from .bucket_split import BucketSplit
from .held import HeldShard
from .split import Split


def in_source_order(split: Split) -> np.ndarray:
    """The numbers of all rows: output after output, and within each in the order of its source where that is known."""
    order, first = np.arange(split.rows), 0
    for _, group in groupby(split.parts, _plan_of):
        parts = [part for part in group if part.rows]
        count = sum(part.rows for part in parts)
        places = [found for found in map(_places, parts) if found is not None] if len(parts) > 1 else []
        if places and len(places) == len(parts):
            order[first : first + count] = first + np.argsort(np.concatenate(places), kind="stable")
        first += count
    return order


def _plan_of(part: BucketSplit) -> object:
    """Equal for the parts whose places count in one plan."""
    bucket = part.bucket
    if part.is_chosen or not bucket.is_ours or bucket.state.notes.combined:
        return part
    shards = part.resolver.shards
    first = Path(shards[0].bucket) if part.view and shards else bucket.folder
    return (bucket.corpus, part.name, first.parent) if first.name.startswith("dataset_shard_") else part


def _places(part: BucketSplit) -> np.ndarray | None:
    if part.view:
        return held_places(part.resolver.shards, part.references(0, part.rows)[0])
    places, spans = places_of(part.bucket.folder, part.track.shards)
    return if_ascending(places, spans) if len(places) == part.rows else None


def held_places(held: Sequence[HeldShard], references: np.ndarray) -> np.ndarray | None:
    """Each row's place in the source, for a view that keeps the order of its parent."""
    used = [shard for shard in held if shard.first]
    if any(shard.stamp for shard in used):
        return np.zeros(len(references), np.int64)
    places, spans = places_of(Path(), [Shard(s.path, 0, 0, 0, "", 0, Position(), 0, Position(), "") for s in used])
    firsts = np.cumsum([0, *(shard.rows if shard.first else 0 for shard in held)])
    rows = firsts[references >> ROW_BITS] + (references & ROW_MASK)
    return if_ascending(places[rows], spans[rows])


def if_ascending(places: np.ndarray, spans: np.ndarray) -> np.ndarray | None:
    """None if a function has hidden the places, or has changed their order."""
    return None if (spans == LOST).any() or (places[1:] < places[:-1]).any() else places
