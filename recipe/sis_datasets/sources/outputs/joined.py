"""One split of several buckets as one run of rows."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...columns.features import STRING, Features
from ...columns.rows import ROW_BITS, ROW_MASK
from ...columns.widen import Origins
from ...errors import TypeConflict
from .held import ABSENT, CORPUS, Held
from .references import Resolver
from .stored import Stored, is_dict, outputs_of, splits_in


class Part(NamedTuple):
    stored: Stored
    corpus: str | None = None

    @property
    def features(self) -> Features:
        own = self.stored.features
        return own if self.corpus is None else {name: own[name] for name in own if name != CORPUS}

    @property
    def held(self) -> list[Held]:
        held = self.stored.resolver.held
        if self.corpus is None:
            return held
        upper = [shard.without([CORPUS]) for shard in held]
        return [
            shard._replace(columns=(*shard.columns, CORPUS), corpus=self.corpus, prefix=f"{self.corpus}/{shard.prefix}")
            if shard.first
            else shard
            for shard in upper
        ]


class Joined:
    """A shard that several parts refer to gets one number, so equal references mean the same row."""

    def __init__(self, parts: Sequence[Part], features: Features | None = None) -> None:
        self.parts = list(parts)
        self.firsts = np.cumsum([0, *(part.stored.rows for part in parts)])
        self.rows = int(self.firsts[-1])
        self.layers = max((part.stored.layers for part in parts), default=1)
        held, self._renumbered = numbered([part.held for part in parts])
        self.resolver = Resolver(held, widest(parts) if features is None else features)

    def references(self, start: int, stop: int) -> np.ndarray:
        found = np.full((self.layers, stop - start), ABSENT)
        for part, first, numbers in zip(self.parts, self.firsts.tolist(), self._renumbered):
            begin, end = max(start, first), min(stop, first + part.stored.rows)
            if begin < end:
                own = part.stored.references(begin - first, end - first)
                found[: len(own), begin - start : end - start] = renumbered(own, numbers)
        return found


def numbered(lists: Sequence[Sequence[Held]]) -> tuple[list[Held], list[np.ndarray]]:
    """Each distinct entry once, and for each list the numbers of its entries."""
    numbers: dict[tuple[object, ...], int] = {}
    held: list[Held] = []

    def number(shard: Held) -> int:
        found = numbers.setdefault((shard.content, shard.columns, shard.prefix, shard.first), len(held))
        if found == len(held):
            held.append(shard)
        return found

    return held, [np.fromiter(map(number, shards), np.int64) for shards in lists]


def by_split(
    folders: Sequence[tuple[str | None, Path]], split: str | None = None
) -> tuple[dict[str, list[Part]], bool]:
    """
    The parts of each split, or of one, and whether they make a `DatasetDict`.

    :param folders: finished buckets, each with its corpus
    """
    own = [splits_in(folder) for _, folder in folders]
    # A transform may have given only some buckets of an output this split.
    having = {outputs_of([folder])[0] for (_, folder), names in zip(folders, own) if split in names}
    several = split is None and any(is_dict(folder) for _, folder in folders)
    alike = several or len({name for names in own for name in names}) == 1
    splits: dict[str, list[Part]] = {}
    for (corpus, folder), names in zip(folders, own):
        if split is None:
            for name in names:
                splits.setdefault(name if alike else "train", []).append(Part(Stored(folder, name), corpus))
        elif split in names or outputs_of([folder])[0] not in having:
            splits.setdefault(split, []).append(Part(Stored(folder, split), corpus))
    return splits, several


def renumbered(references: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """With each held shard's number `n` replaced by `numbers[n]`."""
    return np.where(
        references == ABSENT, ABSENT, (numbers[references >> ROW_BITS] << ROW_BITS) + (references & ROW_MASK)
    )


def widest(parts: Sequence[Part]) -> Features:
    types = Origins()
    for part in [part for part in parts if part.stored.rows] or parts[:1]:
        try:
            types.add(part.features, lambda _: str(part.stored.folder))  # noqa: B023
        except TypeConflict as conflict:
            cause = str(conflict).partition(" No type holds both")[0]
            advice = "No type holds both. Make them alike or remove one, with add_columns or in map_func"
            raise TypeConflict(f"{cause} {advice}", conflict.column) from None
    labelled = any(part.corpus is not None for part in parts)
    return {**types.features, CORPUS: STRING} if labelled else types.features
