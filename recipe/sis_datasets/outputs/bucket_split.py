"""The rows of one split of one finished bucket."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ..columns import buffers
from ..columns.features import STRING, Feature
from ..columns.roles import moved_aside
from ..columns.rows import ROW_BITS, ROW_MASK
from ..errors import DataError, SpecError
from ..store.manifest import fingerprint_of
from ..store.reader import ShardReader
from . import row_ids
from .corpus import CORPUS, Corpus
from .held import HeldShard, HeldShards, opened
from .reading.references import Resolver, references_in
from .reading.windows import batches_of
from .role_columns import RoleColumns, role_of
from .row_ids import CORPUS_NUMBER, HIDDEN, REPEAT, RowIds, full_names
from .view import reference_column

if TYPE_CHECKING:
    from .bucket import Bucket

_STEP = 1 << 18


class BucketSplit:
    """Get one from `Bucket.split` or `Output.split`. Rows are numbered from 0 within it."""

    def __init__(self, bucket: Bucket, name: str) -> None:
        self.bucket, self.name = bucket, name
        self.track = bucket.state.splits[name]
        self.rows = self.track.rows
        self.view = bucket.view.splits[name] if bucket.view else None
        self.is_chosen = bool(bucket.view and bucket.view.chosen)  # `select` has set the order
        self._own = HeldShards(bucket.own_shards(name))
        self._own_features = self.track.features or {}
        self._added = self.view.added(self._own_features) if self.view else {}
        self._unlabelled = {**self.view.features, **self._added} if self.view else self._own_features
        self.features, self.corpora = self._unlabelled, self._stored_corpora()
        if bucket.corpus is not None:
            moved = {self._own_corpus_column if n == CORPUS else n: feature for n, feature in self.features.items()}
            self.features = {**moved, CORPUS: STRING}
            self.corpora = [each._replace(prefix=f"{bucket.corpus}/{each.prefix}") for each in self.corpora]
        self.roles = RoleColumns(self.corpora, self.features)

    @property
    def folder(self) -> Path:
        """For messages."""
        return self.bucket.folder / self.name if self.bucket.is_dict else self.bucket.path

    @contextmanager
    def at(self, row: int, name: Any) -> Iterator[None]:
        """Names the row in any `DataError`."""
        try:
            yield
        except DataError as error:
            raise error.within(f"{self.folder}, row {row}, name {name!r}") from None

    @cached_property
    def fingerprint(self) -> str:
        """Changes if the rows do. Plans and unfinished exports hold it, so the way to compute it must stay."""
        if not self.bucket.is_ours:
            return self.bucket.saved_fingerprint(self.name)
        words = [shard.digest for shard in self._own.shards]
        corpora = self._stored_corpora()
        if self.view:
            listed = [shard for held in self.view.held if not held.table for shard in held.shards]
            gives = [(shard.columns, corpora[shard.corpus].prefix if shard.first else "") for shard in listed]
            words += [*(shard.digest for shard in listed), json.dumps([self._unlabelled, gives])]
            words += [f"{held.table.name} {held.hidden}" for held in self.view.held if held.table]
        if self.bucket.state.notes.corpora and (len(corpora) > 1 or corpora[0].prefix):
            words.append(json.dumps([corpora, self.bucket.state.notes.shard_corpora.get(self.name)]))
        return fingerprint_of(words)

    @cached_property
    def size(self) -> int:
        """The bytes of these rows. For a view, an estimate from the mean row of each shard."""
        if not self.view:
            return self.track.size
        means = np.concatenate([*(held.mean_row_bytes for held in self.held), [0]])  # the last is for `ABSENT`
        steps = range(0, self.rows, _STEP)
        return int(sum(means[self.references(first, first + _STEP) >> ROW_BITS].sum() for first in steps))

    # Roles

    def _stored_corpora(self) -> list[Corpus]:
        notes, features = self.bucket.state.notes, self._unlabelled
        if self.name in notes.corpora:
            return list(map(Corpus.from_json, notes.corpora[self.name]))
        # An earlier release or `save_to_disk` has written the rows.
        known = [notes.duration_column] if notes.duration_column else []
        described = self.view.corpora_by_columns if self.view else ()
        corpora = []
        for prefix, columns, durations in described or [("", features, [])]:
            own = {name: feature for name, feature in features.items() if name in columns or name in self._added}
            corpora.append(Corpus.by_usual_names(own, [*known, *durations], prefix))
        return corpora

    @property
    def _own_corpus_column(self) -> str:
        """The name under which a column ``corpus`` shows once the user has named the corpus."""
        return moved_aside(CORPUS, self._unlabelled)

    def find(self, role: str) -> str | None:
        """The column that plays a role, if any does. In a mix it may be a joined one."""
        return self.roles.find(role)

    def column(self, role: str, option: str, given: str | None) -> str:
        """As `find`, for a column that is needed, and that the option called `option` may have named."""
        name = given or self.find(role)
        if name is None or not self.roles.has(name):
            raise SpecError(
                f"{self.folder}: {option} must name one of the columns {list(self.features)}, not {given!r}"
            )
        return name

    def feature(self, column: str) -> Feature:
        return self.roles.feature(column)

    # Row ids

    @cached_property
    def hidden_ids(self) -> list[str]:
        """The parts of the rows' ids that do not follow from the shard that holds them."""
        if self.view:
            return [name for name in HIDDEN if name in self._own_features]
        notes = self.bucket.state.notes
        stored = notes.row_ids.get(self.name, [])
        return [name for name in HIDDEN if name in stored or (name == CORPUS_NUMBER and len(self.corpora) > 1)]

    @property
    def has_repeats(self) -> bool:
        return REPEAT in self.hidden_ids

    @property
    def renames(self) -> bool:
        """Whether `names` may differ from the values of their column."""
        return self.has_repeats or any(corpus.prefix for corpus in self.corpora)

    def ids(self, start: int, stop: int) -> RowIds:
        if self.view:
            thin = self._own_rows(start, stop)
            hidden = {name: buffers.values_of(thin[name].cast(pa.int64()), np.int64) for name in self.hidden_ids}
            return self._ids_by_shard(references_in(thin)[0]).with_hidden(hidden)
        places = self._own_places(start, stop)
        if not self.hidden_ids:
            return self._ids_by_shard(places)
        numbers = places >> ROW_BITS
        each = (self._ids_in_shard(number).at(places[numbers == number] & ROW_MASK) for number in np.unique(numbers))
        return RowIds.joined(list(each))

    def _ids_by_shard(self, places: np.ndarray) -> RowIds:
        numbers = places >> ROW_BITS
        corpora = np.concatenate([np.empty(0, np.int32), *(held.corpus_numbers for held in self.held)])
        origins = np.concatenate([np.empty(0, np.int64), *(held.first_origins for held in self.held)])
        return RowIds(corpora[numbers], np.zeros(len(places), np.int32), origins[numbers] + (places & ROW_MASK))

    def _ids_in_shard(self, number: int) -> RowIds:
        """Of a plain bucket. The last shard's are kept, since rows are mostly read in order."""
        shard, learned = self._own.shards[number], self.bucket.learned
        if not (kept := learned.last_ids) or kept[0] != (self, number):
            ids = self._ids_by_shard((number << ROW_BITS) + np.arange(shard.rows))
            if self.name in self.bucket.state.notes.row_ids:
                ids = ids.with_hidden(_hidden_in(shard))
            if own_corpora := self.bucket.state.notes.shard_corpora.get(self.name):
                ids = ids._replace(corpus=np.array(own_corpora[number], np.int32)[ids.corpus])
            kept = learned.last_ids = (self, number), ids
        return kept[1]

    def names(self, first: int, batch: pa.RecordBatch, column: str) -> list[Any]:
        """The names of a batch's rows, as in every export: ``CORPUS/NAME``, and for repeats ``~2``, ``~3`` after it."""
        names = batch[column].to_pylist()
        if not self.renames:
            return names
        ids = self.ids(first, first + len(names))
        return full_names([corpus.prefix for corpus in self.corpora], names, ids.corpus, ids.repeat)

    # Rows

    def batches(self, start: int = 0, columns: Sequence[str] | None = None) -> Iterator[tuple[int, pa.RecordBatch]]:
        """
        Each batch with its first row's number, from row `start` on. The cuts after that are the same on every read
        of the same `columns`, and the bytes of other columns are not touched.
        """
        wanted = list(dict.fromkeys(self.features if columns is None else columns))
        stored = self.roles.stored(wanted)
        for first, batch in batches_of(self, stored, start) if self.view else self._own_batches(stored, start):
            if first + batch.num_rows > start:
                yield max(first, start), self.with_joined(first, batch, wanted).slice(max(start - first, 0))

    def _own_batches(self, columns: Sequence[str], start: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        for number, first in enumerate(self._own_firsts[:-1].tolist()):
            if self._own_firsts[number + 1] > start:
                edges = (first + self.resolver.picker(number).firsts).tolist()
                for begin, end in zip(edges, edges[1:]):
                    if end > start:
                        yield begin, self.resolver.batch(self.references(begin, end), columns)

    def between(self, start: int, stop: int, columns: Sequence[str] | None = None) -> pa.RecordBatch:
        """A few rows."""
        wanted = list(self.features if columns is None else columns)
        batch = self.resolver.batch(self.references(start, stop), self.roles.stored(wanted))
        return self.with_joined(start, batch, wanted)

    def at_rows(self, rows: np.ndarray, columns: Sequence[str]) -> pa.RecordBatch:
        """A few rows that lie apart."""
        each = [(row, row + 1) for row in rows.tolist()]
        references = np.concatenate([self.references(*row) for row in each], axis=1)
        batch = self.resolver.batch(references, self.roles.stored(columns))
        if not any(map(role_of, columns)):
            return batch
        return self.roles.joined(batch, columns, np.concatenate([self.ids(*row).corpus for row in each]))

    def with_joined(self, first: int, batch: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
        """These columns, from a batch of the stored ones that they need."""
        if not any(map(role_of, columns)):
            return batch
        return self.roles.joined(batch, columns, self.ids(first, first + batch.num_rows).corpus)

    # References

    @cached_property
    def held(self) -> list[HeldShards]:
        """All shards that the rows need. Those of the bucket itself come last."""
        held = [self._own]
        if self.view:
            held = [each.without(self._added) for each in self.view.held]
            own = (shard._replace(columns=tuple(self._added), first=False) for shard in self._own.shards)
            held += [HeldShards(own)] if self._added else []
        if self.bucket.corpus is None:
            return held
        return [each.labelled(CORPUS, self.bucket.corpus, self._own_corpus_column) for each in held]

    @cached_property
    def resolver(self) -> Resolver:
        return Resolver(self.held, self.features, self.bucket.learned.pickers)

    @property
    def layers(self) -> int:
        return self.view.layers + bool(self._added) if self.view else 1

    def references(self, start: int, stop: int) -> np.ndarray:
        """One line for each layer."""
        own = self._own_places(start, stop)
        if not self.view:
            return own[None]
        references = references_in(self._own_rows(start, stop))
        if not self._added:
            return references
        before = sum(len(held.shards) for held in self.view.held)
        return np.vstack([references, own + (before << ROW_BITS)])

    def thin(self, start: int, stop: int) -> pa.RecordBatch:
        """What a view that keeps these rows has to store of them: their references and hidden ids."""
        columns = {reference_column(layer): places for layer, places in enumerate(self.references(start, stop))}
        hidden = self.ids(start, stop).hidden(self.hidden_ids) if self.hidden_ids else {}
        layers = self.view.layers if self.view else 1
        arrays = [*list(columns.items())[:layers], *hidden.items(), *list(columns.items())[layers:]]
        return pa.record_batch({name: buffers.numbers(array) for name, array in arrays})

    def first_stored(self, row: int) -> tuple[HeldShard, int]:
        """The shard that holds a row's first columns, and the row there."""
        place = int(self.references(row, row + 1)[0, 0])
        return self.resolver.shards[place >> ROW_BITS], place & ROW_MASK

    def _own_rows(self, start: int, stop: int) -> pa.RecordBatch:
        """The hidden columns of a view's own shards."""
        hidden = [name for name in self._own_features if name not in self._added]
        return self._own_resolver.batch(self._own_places(start, stop)[None], hidden)

    @cached_property
    def _own_resolver(self) -> Resolver:
        return Resolver([self._own], self._own_features, self.bucket.learned.pickers)

    def _own_places(self, start: int, stop: int) -> np.ndarray:
        rows = np.arange(start, min(stop, self.rows))
        numbers = np.searchsorted(self._own_firsts, rows, "right") - 1
        return (numbers << ROW_BITS) + rows - self._own_firsts[numbers]

    @cached_property
    def _own_firsts(self) -> np.ndarray:
        return np.cumsum([0, *(shard.rows for shard in self._own.shards)])


def _hidden_in(shard: HeldShard) -> dict[str, np.ndarray]:
    """The ids in the metadata of a shard's batches. It is mapped, so that no batch's body is read."""
    with opened(shard), ShardReader(pa.memory_map(shard.path)) as reader:
        try:
            found = [row_ids.decode(reader.batch(slot, check=False).metadata) for slot in reader.slots() if slot.rows]
            if any(each.keys() != found[0].keys() for each in found):
                raise DataError("some batches have lost the ids of their rows")
        except DataError as error:
            raise error.within(f"{shard.path} is damaged. Run `sis-datasets verify --deep`") from None
    return {name: np.concatenate([each[name] for each in found]) for name in (found[0] if found else ())}
