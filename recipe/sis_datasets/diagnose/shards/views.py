"""A view's rows through their references, and the shards that it holds."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from ...columns.rows import ROW_BITS, ROW_MASK
from ...errors import DataError, OutputError
from ...outputs import held as holding
from ...outputs.held import HeldShard
from ...outputs.reading.references import Resolver, references_in
from ...outputs.row_ids import CORPUS_NUMBER, REPEAT, full_name
from ...outputs.view import ViewSplit
from ...store.reader import Batch, Damage, ShardReader, Slot
from ...transport.source import SourceFile
from ..findings import CHANGED, MISSING, Problem, Sample
from . import fields, trail
from .arrow import ArrowShards, key_of, rows_with_key
from .base import ListedShard


def resolved(sample: Sample, viewed: ViewSplit, prefixes: list[str], batch: Batch, row: int) -> Sample:
    """What a row of a view's own shard stands for. `sample` has its own columns."""
    thin = batch.data.slice(row, 1)
    references = references_in(thin)
    number, place = divmod(int(references[0, 0]), 1 << ROW_BITS)
    added = {name: found for name, found in sample.fields.items() if not viewed.is_hidden(name)}
    names = [name for name in viewed.features if name not in added]
    try:
        resolver = Resolver(viewed.held, viewed.features)
        held = resolver.shards[number]
        data = resolver.batch(references, names)
        source, via = trail.from_held(held, place)
    except (DataError, OutputError, IndexError) as error:
        return replace(sample, warning=f"the shard that this row refers to cannot be read: {error}")
    found = {name: fields.of_value(data[name][0].as_py(), viewed.features[name]) for name in names}
    key, stated = sample.key or key_of(data, 0), thin.to_pylist()[0]
    prefix = prefixes[stated.get(CORPUS_NUMBER, held.corpus)] if prefixes else ""
    key = key and full_name(prefix, key, stated.get(REPEAT, 0))
    return replace(sample, fields={**dict.fromkeys(viewed.features), **found, **added}, key=key, source=source, via=via)  # type: ignore[dict-item]


class KeySearch:
    """Finds a key among a view's rows. Each held shard is searched once, however many buckets refer to it."""

    def __init__(self, key: str) -> None:
        self.key = key
        self._found: dict[tuple[str, str], list[int]] = {}

    def rows(self, viewed: ViewSplit, prefixes: list[str], reader: ShardReader) -> Iterator[int]:
        suffix = re.fullmatch(r"(.+)~([2-9]|[1-9]\d+)", self.key, re.DOTALL)
        for key, repeat in [(self.key, 0), *([(suffix[1], int(suffix[2]) - 1)] if suffix else [])]:
            # The key may be a bare name, or begin with its corpus.
            named = [(number, key.removeprefix(each)) for number, each in enumerate(prefixes) if key.startswith(each)]
            for corpus, name in [*named, (None, key)]:
                yield from self._rows(viewed, reader, corpus, name, repeat)

    def _rows(
        self, viewed: ViewSplit, reader: ShardReader, corpus: int | None, name: str, repeat: int
    ) -> Iterator[int]:
        shards = Resolver(viewed.held, viewed.features).shards
        places = [(number << ROW_BITS) + row for number, held in enumerate(shards) for row in self._in(held, name)]
        for slot in reader.slots() if places else ():
            thin = reader.batch(slot).data
            references = references_in(thin)
            for row in np.flatnonzero(np.isin(references, places).any(axis=0)).tolist():
                (stated,) = thin.slice(row, 1).to_pylist()
                own = stated.get(CORPUS_NUMBER, shards[references[0, row] >> ROW_BITS].corpus)
                if stated.get(REPEAT, 0) == repeat and corpus in (None, own):
                    yield slot.first_row + row

    def _in(self, held: HeldShard, name: str) -> list[int]:
        if (held.digest, name) not in self._found:
            with holding.opened(held), ShardReader(pa.memory_map(held.path)) as reader:
                self._found[held.digest, name] = list(rows_with_key(reader, name))
        return self._found[held.digest, name]


@dataclass
class ShardsBeneath(ArrowShards):
    """The shards under a view. All links to one file are one entry, whose `listed` are those links."""

    referred: dict[str, np.ndarray] = field(default_factory=dict)  # by digest: which of its rows the view has
    _by_file: dict[object, ListedShard] = field(default_factory=dict)

    def add(self, held: HeldShard, entry: ListedShard) -> None:
        try:
            info = os.stat(held.path)
            file: object = info.st_dev, info.st_ino, held.digest
        except FileNotFoundError:
            file = held.digest
        if file not in self._by_file:
            self._by_file[file] = replace(entry, rows=held.rows, listed=[], after_gap=True)
            self.entries.append(self._by_file[file])
        self._by_file[file].listed.append(held)

    def refer(self, viewed: ViewSplit, opening: Callable[[], ShardReader]) -> None:
        """Note the rows that one of the view's own shards refers to. Its damage is reported elsewhere."""
        shards = Resolver(viewed.held, viewed.features).shards
        with suppress(DataError), opening() as reader:
            for slot in reader.slots():
                places = np.sort(references_in(reader.batch(slot).data), axis=None)
                edges = np.searchsorted(places, np.arange(len(shards) + 1) << ROW_BITS)
                for number in np.flatnonzero(np.diff(edges)).tolist():
                    held = shards[number]
                    if held.digest not in self.referred:
                        self.referred[held.digest] = np.zeros(held.rows, bool)
                    self.referred[held.digest][places[edges[number] : edges[number + 1]] & ROW_MASK] = True

    def check(self, entry: ListedShard, deep: bool) -> list[Problem]:
        problems, held = super().check(entry, deep), entry.listed[0]
        for problem in problems:
            if problem.cause == MISSING and os.path.islink(held.path):
                problem.detail = f"it is a symbolic link to {os.readlink(held.path)}, which is gone"
            problem.detail = f"{problem.detail.rstrip('.')}. The view holds it as a link to {held.bucket}/{held.file}"
            problem.split = None
        return problems

    def inspect(self, entry: ListedShard, file: SourceFile, deep: bool) -> Iterator[Problem]:
        held = entry.listed[0]
        with self.open(entry) as reader:
            try:
                # Ours are hashed batch by batch below, which also tells the rows.
                holding.check(held, reader, deep=deep and held.stamp is not None)
                if held.stamp is None:
                    reader.check_ends()
                for slot in reader.slots() if deep else ():
                    yield from self.inspect_batch(entry, reader, slot)
            except DataError as error:
                yield entry.problem(error.cause if isinstance(error, Damage) else CHANGED, str(error))

    def to_decode(self, entry: ListedShard, slot: Slot) -> list[int]:
        """A clip that the view has left out is none of its problems."""
        referred = self.referred.get(entry.listed[0].digest, np.zeros(0, bool))
        return np.flatnonzero(referred[slot.first_row : slot.first_row + slot.rows]).tolist()
