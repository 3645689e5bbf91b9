"""The input of `select`: each split's rows of all buckets, in an order that does not depend on the buckets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from .. import files
from ..columns import roles
from ..columns.rows import ROW_BITS, ROW_MASK
from ..outputs import Output, Split
from ..outputs.corpus import CORPUS
from ..outputs.reading.windows import Cuts
from ..outputs.role_columns import role_of
from ..outputs.row_ids import CORPUS_NUMBER, ORIGIN, REPEAT
from ..outputs.source_order import in_source_order
from .candidates import Candidates
from .light import LightCopy, light_columns

_STEP = 1 << 18


class StoredPool:
    """A `Pool`. The references and ids of all rows are in memory, and columns are read when a step asks for them."""

    def __init__(self, split: Split, scratch: Path | None = None, named: Sequence[str] = ()) -> None:
        """
        :param scratch: a folder, for a pool that is read several times
        :param named: the corpora that the user has named, also those that only other splits have
        """
        self.split, self.resolver, self.size = split, split.resolver, split.rows
        self.features, self.roles = split.features, split.roles
        self._named = set(named)
        self.references = np.empty((split.layers, self.size), np.int64)
        for first in range(0, self.size, _STEP):
            self.references[:, first : first + _STEP] = split.references(first, min(first + _STEP, self.size))
        bulky = any(map(roles.is_bulky, self.features.values()))
        self._scratch, self._light = scratch, light_columns(self.features) if scratch and bulky else []

    def everything(self) -> Candidates:
        return Candidates(self, in_source_order(self.split))

    def read(self, numbers: np.ndarray, columns: Sequence[str]) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        stored = self.roles.stored(columns)
        is_light = self.size and set(self.resolver.outer(stored)) <= set(self._light)
        for some, batch in self._light_copy.read(numbers, stored) if is_light else self._from_shards(numbers, stored):
            is_joined = any(map(role_of, columns))
            yield some, self.roles.joined(batch, columns, self.corpus_numbers(some)) if is_joined else batch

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
        gives = np.array([*(not set(columns).isdisjoint(held.columns) for held in self.resolver.shards), False])
        sample = self.references[:, :: self.size // 1000 + 1]
        return int(gives[sample >> ROW_BITS].sum(axis=1).argmax())

    def corpus_names(self) -> set[str]:
        stated = [dict(held.constants).get(CORPUS) for held in self.resolver.shards if CORPUS in held.columns]
        if None not in stated:
            return self._named | set(map(str, stated))
        batches = self.read(np.arange(self.size), [CORPUS])
        return {str(name) for _, batch in batches for name in batch[CORPUS].unique().to_pylist()}

    # Row ids

    @cached_property
    def _ids(self) -> dict[str, np.ndarray]:
        """Only those that tell something."""
        split = self.split
        names = [name for name in (REPEAT, ORIGIN) if name in split.hidden_ids]
        names += [CORPUS_NUMBER] * (len(split.corpora) > 1)
        steps = range(0, self.size, _STEP) if names else ()
        pieces = [split.ids(first, min(first + _STEP, self.size)).hidden(names) for first in steps]
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in names if pieces}

    def corpus_numbers(self, numbers: np.ndarray) -> np.ndarray:
        return self._ids[CORPUS_NUMBER][numbers] if CORPUS_NUMBER in self._ids else np.zeros(len(numbers), np.int32)

    def repeats(self, numbers: np.ndarray) -> np.ndarray:
        return self._ids[REPEAT][numbers] if REPEAT in self._ids else np.zeros(len(numbers), np.int32)

    def origins(self, numbers: np.ndarray) -> np.ndarray:
        return self._ids[ORIGIN][numbers] if ORIGIN in self._ids else self.stored_rows(numbers)

    def stored_rows(self, numbers: np.ndarray) -> np.ndarray:
        """Equal for references to one row of one shard."""
        places = self.references[0, numbers]
        return self.split.held.first_origins[places >> ROW_BITS] + (places & ROW_MASK)


def pools_of(output: Output, split: str | None, scratch: Path | None = None) -> dict[str, StoredPool]:
    named = [bucket.corpus for bucket in output.buckets.values() if bucket.corpus is not None]
    return {name: StoredPool(each, scratch, named) for name, each in output.splits(split).items()}
