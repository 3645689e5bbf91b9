"""The input of `select`: each split's rows of all buckets, in an order that does not depend on the buckets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .. import files
from ..columns import roles
from ..columns.rows import LOST, ROW_BITS, ROW_MASK
from ..errors import SpecError
from ..sources.outputs.held import CORPUS, Held
from ..sources.outputs.joined import Joined, Part, by_split
from ..sources.outputs.stored import Stored, buckets_of, outputs_of
from ..sources.outputs.windows import Cuts
from ..store.model import Position, Shard
from ..store.reader import places_of
from .candidates import Candidates
from .choosing import corpora_of
from .light import LightCopy, light_columns
from .snapshot import bucket_at, require_finished

_STEP = 1 << 18


class StoredPool:
    """A `Pool`. The references of all rows are in memory, and columns are read when a step asks for them."""

    def __init__(self, parts: Sequence[Part], scratch: Path | None = None) -> None:
        """:param scratch: a folder, for a pool that is read several times"""
        joined = Joined(parts)
        self.parts, self.resolver, self.size = parts, joined.resolver, joined.rows
        self.features = self.resolver.features
        filled = [part for part in parts if part.stored.rows] or parts[:1]
        self.durations = list(dict.fromkeys(name for part in filled for name in part.stored.durations))
        self.references = np.empty((joined.layers, self.size), np.int64)
        for first in range(0, self.size, _STEP):
            self.references[:, first : first + _STEP] = joined.references(first, min(first + _STEP, self.size))
        self.named: set[str] = set()  # the corpora of all splits
        bulky = any(map(roles.is_bulky, self.features.values()))
        self._scratch, self._light = scratch, light_columns(self.features) if scratch and bulky else []

    def read(self, numbers: np.ndarray, columns: Sequence[str]) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        if self.size and set(self.resolver.outer(columns)) <= set(self._light):
            return self._light_copy.read(numbers, columns)
        return self._from_shards(numbers, columns)

    @cached_property
    def _light_copy(self) -> LightCopy:
        assert self._scratch
        batches = self._from_shards(np.arange(self.size), self._light)
        return LightCopy(self._scratch / files.unique(), batches, self.features)

    def _from_shards(self, numbers: np.ndarray, columns: Sequence[str]) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        places = self.references[self._layer_with(self.resolver.outer(columns)), numbers]
        if (places[1:] < places[:-1]).any():
            numbers = numbers[np.argsort(places)]
        del places
        step = Cuts(2 * self.resolver.row_bytes(columns)).window
        for first in range(0, len(numbers), step):
            some = numbers[first : first + step]
            yield some, self.resolver.batch(self.references[:, some], columns)

    def _layer_with(self, columns: Sequence[str]) -> int:
        """The one in whose stored order these columns are best read."""
        gives = np.array([*(not set(columns).isdisjoint(held.columns) for held in self.resolver.held), False])
        sample = self.references[:, :: self.size // 1000 + 1]
        return int(gives[sample >> ROW_BITS].sum(axis=1).argmax())

    def identities(self, numbers: np.ndarray) -> np.ndarray:
        return self.references[0, numbers]

    def corpora(self) -> set[str]:
        giving = [held for held in self.resolver.held if CORPUS in held.columns]
        if all(held.corpus is not None for held in giving):
            return self.named | {str(held.corpus) for held in giving}
        batches = self.read(np.arange(self.size), [CORPUS])
        return {str(name) for _, batch in batches for name in batch[CORPUS].unique().to_pylist()}

    def everything(self) -> Candidates:
        """All rows: output after output, and within each in the order of its source."""
        order, first = np.arange(self.size), 0
        for _, group in groupby(self.parts, lambda part: (part.corpus, _output_of(part.stored))):
            buckets = [part.stored for part in group if part.stored.rows]
            places = [source_places(stored) for stored in buckets] if len(buckets) > 1 else [None]
            count = sum(stored.rows for stored in buckets)
            if all(found is not None for found in places):
                order[first : first + count] = first + np.argsort(np.concatenate(places), kind="stable")  # type: ignore[arg-type]
            first += count
        return Candidates(self, order)


def _output_of(stored: Stored) -> tuple[object, ...]:
    """Equal for the buckets whose places count in one plan."""
    if stored.view and stored.view.chosen:
        return (id(stored),)
    first = Path(stored.resolver.held[0].bucket) if stored.view and stored.resolver.held else stored.bucket
    numbered = stored.state and not stored.state.notes.combined and first.name.startswith("dataset_shard_")
    return (first.parent,) if numbered else (id(stored),)


def source_places(stored: Stored) -> np.ndarray | None:
    """Each row's place in the source. None if a function has hidden it, or has changed the order."""
    if stored.view:
        return held_places(stored.resolver.held, stored.references(0, stored.rows)[0])
    places, spans = places_of(stored.bucket, stored.track.shards if stored.track else [])
    return _if_ascending(places, spans) if len(places) == stored.rows else None


def held_places(held: Sequence[Held], references: np.ndarray) -> np.ndarray | None:
    """As `source_places`, for a view that keeps the order of its parent."""
    used = [shard for shard in held if shard.first]
    if any(shard.stamp for shard in used):
        return np.zeros(len(references), np.int64)
    places, spans = places_of(Path(), [Shard(s.path, 0, 0, 0, "", 0, Position(), 0, Position(), "") for s in used])
    firsts = np.cumsum([0, *(shard.rows if shard.first else 0 for shard in held)])
    rows = firsts[references >> ROW_BITS] + (references & ROW_MASK)
    return _if_ascending(places[rows], spans[rows])


def _if_ascending(places: np.ndarray, spans: np.ndarray) -> np.ndarray | None:
    return None if (spans == LOST).any() or (places[1:] < places[:-1]).any() else places


class Input(NamedTuple):
    pools: dict[str, StoredPool]
    is_dict: bool
    parents: list[str]


def inputs_of(dirs: Any) -> list[tuple[str | None, Path]]:
    """The finished buckets, each with its corpus."""
    named = [(corpus, folder) for corpus, each in corpora_of(dirs).items() for folder in buckets_of(each).values()]
    if not named:
        raise SpecError("there is nothing to select from")
    require_finished(bucket_at(folder) for _, folder in named)
    return named


def pools_of(named: list[tuple[str | None, Path]], split: str | None, scratch: Path | None = None) -> Input:
    splits, several = by_split(named, split)
    pools = {name: StoredPool(parts, scratch) for name, parts in splits.items()}
    for pool in pools.values():
        pool.named = {corpus for corpus, _ in named if corpus is not None}
    return Input(pools, several, outputs_of(folder for _, folder in named))
