"""One split of several buckets as one run of rows."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import takewhile

import numpy as np
import pyarrow as pa

from ..columns.features import Features
from ..columns.widen import Origins
from .bucket_split import BucketSplit
from .corpus import CORPUS, Corpus
from .held import HeldShards, ShardNumbers
from .reading import windows
from .reading.references import Resolver, renumbered
from .role_columns import RoleColumns
from .row_ids import HIDDEN, RowIds
from .view import ABSENT

Batches = Iterator[tuple[int, pa.RecordBatch]]  # each with its first row's number


class Split:
    """
    Rows are numbered through the parts. A shard that several parts refer to gets one number.

    :param features: those of all parts or wider ones, if they are known
    """

    def __init__(self, parts: Sequence[BucketSplit], features: Features | None = None) -> None:
        self.parts, self._features = list(parts), features
        self.filled = [part for part in parts if part.rows] or self.parts[:1]  # an empty part says nothing of columns
        self.firsts = np.cumsum([0, *(part.rows for part in parts)])
        self.rows = int(self.firsts[-1])
        self.layers = max((part.layers for part in parts), default=1)

    @cached_property
    def features(self) -> Features:
        """The columns of all parts, each with the widest of its types."""
        if self._features is not None:
            return self._features
        features = self.widest()
        if all(part.bucket.corpus is None for part in self.parts):
            return features
        return {name: features[name] for name in sorted(features, key=lambda name: name == CORPUS)}

    def widest(self, columns: Collection[str] | None = None) -> Features:
        """The types of these columns, or of all. Raises `TypeConflict` where the parts have no common one."""
        types = Origins(advice="Make them alike or remove one, with add_columns or in map_func")
        for part in self.filled:
            own = {name: feature for name, feature in part.features.items() if columns is None or name in columns}
            types.add(own, lambda _: str(part.folder))  # noqa: B023
        return types.features

    @cached_property
    def corpora(self) -> list[Corpus]:
        return list(dict.fromkeys(corpus for part in self.filled for corpus in part.corpora))

    @cached_property
    def roles(self) -> RoleColumns:
        return RoleColumns(self.corpora, self.features)

    @property
    def hidden_ids(self) -> list[str]:
        return [name for name in HIDDEN if any(name in part.hidden_ids for part in self.filled)]

    @cached_property
    def _numbers(self) -> tuple[HeldShards, list[list[np.ndarray]]]:
        numbers = ShardNumbers()
        of_parts = [numbers.of(part.held) for part in self.parts]
        return HeldShards(numbers.shards), of_parts

    @property
    def held(self) -> HeldShards:
        return self._numbers[0]

    @cached_property
    def resolver(self) -> Resolver:
        return Resolver([self.held], self.features, self.parts[0].bucket.learned.pickers)

    def pieces(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """The parts that hold these rows: each one's number, and the range of its own rows."""
        for number in range(int(np.searchsorted(self.firsts, start, "right")) - 1, len(self.parts)):
            first, end = self.firsts[number : number + 2].tolist()
            if first >= stop:
                return
            if first < end:
                yield number, max(start, first) - first, min(stop, end) - first

    def references(self, start: int, stop: int) -> np.ndarray:
        found, at = np.full((self.layers, stop - start), ABSENT), 0
        for number, begin, end in self.pieces(start, stop):
            own = self.parts[number].references(begin, end)
            found[: len(own), at : at + end - begin] = renumbered(own, self._numbers[1][number])
            at += end - begin
        return found

    def ids(self, start: int, stop: int) -> RowIds:
        each = self.pieces(start, stop)
        return RowIds.joined([ids_among(self.corpora, self.parts[number], *rows) for number, *rows in each])


def ids_among(corpora: list[Corpus], part: BucketSplit, start: int, stop: int) -> RowIds:
    """The ids of some rows, with the numbers that their corpora have in this list."""
    ids = part.ids(start, stop)
    return ids._replace(corpus=np.array(list(map(corpora.index, part.corpora)), np.int32)[ids.corpus])


class PartsReader:
    """
    Reads parts one after another, and gives what `BucketSplit.batches` would. Each bucket of a shuffled view needs a
    little of every shard. So such buckets are read together, and a shard is opened for many of them at once.

    :param parts: those that will be asked for, in that order
    """

    def __init__(self, parts: Sequence[BucketSplit]) -> None:
        self._parts = [part for part in parts if part.rows]
        self._numbers = {part: number for number, part in enumerate(self._parts)}
        self._stream: Batches = iter(())
        self._next: tuple[int, list[str]] | None = None  # the part and the columns that the stream gives next
        self._end = 0  # the first part that it does not give

    def batches(self, part: BucketSplit, start: int, columns: Sequence[str]) -> Batches:
        number, wanted = self._numbers.get(part), list(dict.fromkeys(columns))
        if number is None or start or not part.is_chosen:
            yield from part.batches(start, wanted)
            return
        stored = part.roles.stored(wanted)
        if self._next != (number, stored) or number >= self._end:
            self._open(number, stored)
        self._next, first = None, 0
        while first < part.rows:
            _, batch = next(self._stream)
            if first + batch.num_rows == part.rows:
                self._next = number + 1, stored
            yield first, part.with_joined(first, batch, wanted)
            first += batch.num_rows

    def _open(self, number: int, columns: list[str]) -> None:
        first = self._parts[number]

        def is_alike(part: BucketSplit) -> bool:
            return part.is_chosen and (part.features, part.corpora) == (first.features, first.corpora)

        split = Split(list(takewhile(is_alike, self._parts[number:])), first.features)
        starts = [
            np.arange(begin, begin + part.rows, windows.Cuts(part.resolver.row_bytes(columns)).batch)
            for begin, part in zip(split.firsts.tolist(), split.parts)
        ]
        self._stream = windows.batches_between(split, columns, np.concatenate([*starts, [split.rows]]))
        self._end = number + len(split.parts)
