"""Any rows of a split by their numbers, in any order."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute  # noqa: F401  or each forked worker would import it for its first rows, in every epoch

from ..bisection import Spoiled, bisect
from ..columns import buffers
from ..columns.features import NULL, Feature, Features
from ..columns.rows import ROW_BITS
from ..engine.usable import check_usable
from ..errors import OutputError, SisDatasetsError, SpecError, TypeConflict
from ..exports.names import Naming, check_corpus_name
from ..outputs import Output, Split
from ..outputs.reading.picking import Fetch, Picker
from ..outputs.reading.references import Resolver, references_in
from ..outputs.reading.windows import batches_of
from ..outputs.role_columns import role_of
from ..outputs.row_ids import CORPUS_NUMBER, REPEAT, full_names
from ..outputs.view import reference_column
from ..store.manifest import fingerprint_of
from ..store.reader import Damage
from .cache import cached

log = logging.getLogger("sis_datasets")

_STEP = 1 << 18  # rows


class RowIndex:
    """
    Where each row lies is in a cached table, so a process holds nothing of its own for it.

        index = RowIndex.open(dirs, "train")
        rows = np.array([7, 3])
        batch = index.read(rows, ["text", *index.naming_columns])
        print(index.names(rows, batch), batch["text"])
    """

    def __init__(self, split: Split, name_column: str | None = None, corpus_name: str | None = None) -> None:
        check_corpus_name(corpus_name)
        self._split = Split(split.parts, _features_of(split))
        self.rows, self.features, self.roles = split.rows, self._split.features, self._split.roles
        self.fingerprint = fingerprint_of([part.fingerprint for part in split.parts])
        self._folder = split.filled[0].folder  # for messages
        self._from_copies: Resolver | None = None
        self.name_column, self.corpus_name = self.column("name", "name_column", name_column), corpus_name
        if corpus_name:
            self.needed("name", self.name_column, "corpus_name needs one")

    @classmethod
    def open(
        cls,
        dirs: Any,
        split: str | None,
        name_column: str | None = None,
        corpus_name: str | None = None,
        fingerprint: str | None = None,
    ) -> RowIndex:
        """:param fingerprint: of the index that another process of this training has opened"""
        output = Output.open(dirs)
        output.require_finished()
        if fingerprint is None:
            check_usable(output.folders.values())
        chosen = output.split(split)
        if not chosen.rows:
            raise SpecError(f"{output.root}: there are no rows" + (f" in the split {split!r}" if split else ""))
        index = cls(chosen, name_column, corpus_name)
        if fingerprint not in (None, index.fingerprint):
            raise OutputError(f"{output.root} has other rows than when this training opened it. Start it again")
        return index

    # Columns

    def column(self, role: str, option: str, given: str | None) -> str | None:
        """The one that the option has named, or else the one that plays the role, if any does."""
        name = self.roles.find(role) if given is None else given
        return None if name is None else self.checked(option, name)

    def checked(self, option: str, name: Any) -> str:
        if not isinstance(name, str) or not self.roles.has(name):
            raise SpecError(
                f"{self._folder}: {option} must name one of the columns {list(self.features)}, not {name!r}"
            )
        self._split.widest(self.resolver.outer(self.roles.stored([name])))
        return name

    def needed(self, role: str, column: Any, way_on: str) -> str:
        if not column:
            raise SpecError(f"{self._folder}: none of the columns {list(self.features)} is the {role}. {way_on}")
        return column

    def own_feature(self, row: int, column: str) -> Feature:
        """The type in the row's own output. That of all outputs has only the casts that they share."""
        part = self._split.parts[int(self._split.firsts.searchsorted(row, "right")) - 1]
        own = part.find(role) if (role := role_of(column)) else column
        return part.feature(own) if own and part.roles.has(own) else NULL

    def row_bytes(self, columns: Sequence[str]) -> int:
        return self.resolver.row_bytes(self.roles.stored(columns))

    # Rows

    @property
    def resolver(self) -> Resolver:
        return self._split.resolver

    def read_through(self, fetch: Fetch) -> None:
        """From now on, `read` takes its rows from the local copies that `fetch` gives."""
        self._from_copies = Resolver([self._split.held], self.features, None, partial(Picker, fetch=fetch))

    def read(self, rows: np.ndarray, columns: Sequence[str]) -> pa.RecordBatch:
        if not self._from_copies:
            return self.read_in_place(rows, columns)
        try:
            return self._read(self._from_copies, rows, columns)
        except (Damage, OutputError) as error:
            batch = self.read_in_place(rows, columns)
            log.warning("a local copy cannot be used, so the output itself is read. Delete the copy: %s", error)
            return batch

    def read_in_place(self, rows: np.ndarray, columns: Sequence[str]) -> pa.RecordBatch:
        """Damage is narrowed down to a row. It may also lie beside these rows, which are then all given."""

        def attempt(part: range) -> pa.RecordBatch:
            try:
                return self._read(self.resolver, rows[part.start : part.stop], columns)
            except Damage as error:
                raise Spoiled(error) from None
            except OutputError as error:
                raise OutputError(f"{error}. If the output was moved or made anew, start the training again") from None

        def blame(at: int, error: Damage) -> pa.RecordBatch:
            with self.at(int(rows[at])):
                raise error

        return bisect(range(len(rows)), attempt, blame, lambda _rows, _error, halves: pa.concat_batches(halves))

    def _read(self, resolver: Resolver, rows: np.ndarray, columns: Sequence[str]) -> pa.RecordBatch:
        columns, places = list(dict.fromkeys(columns)), self._places.take(buffers.numbers(rows))
        batch = resolver.batch(references_in(places), self.roles.stored(columns))
        return self.roles.joined(batch, columns, self.ids(rows)[0])

    def scan(self, columns: Sequence[str]) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        """All rows in order, each batch with their numbers. The bytes of other columns are not touched."""
        columns, done = list(dict.fromkeys(columns)), 0
        with suppress(Damage):
            for _, batch in batches_of(self, self.roles.stored(columns)):
                rows = np.arange(done, done := done + batch.num_rows)
                yield rows, self.roles.joined(batch, columns, self.ids(rows)[0])
        for start in range(done, self.rows, _STEP):  # the slower way, which names a damaged row
            rows = np.arange(start, min(start + _STEP, self.rows))
            yield rows, self.read_in_place(rows, columns)

    def references(self, start: int, stop: int) -> np.ndarray:
        return references_in(self._places.slice(start, stop - start))

    def places_of(self, column: str) -> np.ndarray:
        """For each row, the reference to the shard that holds this column."""
        outer = set(self.resolver.outer(self.roles.stored([column])))
        gives = np.array([*(not outer.isdisjoint(shard.columns) for shard in self._split.held.shards), False])
        found, *added = self.references(0, self.rows)
        for layer in added:
            found = np.where(gives[layer >> ROW_BITS], layer, found)  # its last is for rows without this layer
        return found

    @cached_property
    def shard_origins(self) -> np.ndarray:
        """For each shard, a number for the output that first stored it."""
        numbers: dict[str, int] = {}
        roots = (os.path.dirname(shard.bucket) for shard in self._split.held.shards)
        return np.array([numbers.setdefault(root, len(numbers)) for root in roots])

    @contextmanager
    def at(self, row: int, name: Any = None) -> Iterator[None]:
        """Names the row in any of our errors."""
        try:
            yield
        except SisDatasetsError as error:
            number, own_row, _ = next(self._split.pieces(row, row + 1))
            with suppress(SisDatasetsError):  # the name may be damaged too
                if name is None and self.name_column:
                    unchecked = Resolver([self._split.held], self.features, None, partial(Picker, checks=False))
                    rows = np.array([row])
                    (name,) = self.names(rows, self._read(unchecked, rows, self.naming_columns))
            place = f"{self._split.parts[number].folder}, row {own_row}" + (f", name {name!r}" if name else "")
            raise error.public_class()(f"index {row}: {place}: {error}") from error.__cause__

    # Names

    @property
    def naming_columns(self) -> list[str]:
        return self._naming(np.empty(0, int)).columns if self.name_column else []

    def names(self, rows: np.ndarray, batch: pa.RecordBatch, *, allows_null: bool = False) -> list[Any]:
        """As in the exports. `batch` has the `naming_columns` of these rows."""
        if not self.name_column:
            return [None] * len(rows)
        return self._naming(rows, allows_null and not self.corpus_name).names(0, batch)

    def _naming(self, rows: np.ndarray, allows_null: bool = False) -> Naming[_IndexedRows]:
        assert self.name_column
        return Naming(_IndexedRows(self, rows), self.name_column, self.corpus_name, allows_null)

    def ids(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The number of each row's corpus, and its repeat."""
        corpus, repeat = (
            buffers.values_of(self._places[name], np.int32)
            if name in self._places.schema.names
            else np.broadcast_to(np.int32(0), self.rows)
            for name in (CORPUS_NUMBER, REPEAT)
        )
        return corpus[rows], repeat[rows]

    @cached_property
    def prefixes(self) -> list[str]:
        return [corpus.prefix for corpus in self._split.corpora]

    # Cached tables

    def cached(self, name: str, made_from: Any, build: Callable[[], Mapping[str, pa.Array]]) -> pa.RecordBatch:
        """:param made_from: what decides the values, besides the rows"""
        return cached(name, [self._identity, made_from], build)

    @cached_property
    def _identity(self) -> str:
        """`save_to_disk` may write other rows under one fingerprint, so its files' times count too."""
        shards = [(shard.content, shard.size, shard.stamp, shard.columns) for shard in self._split.held.shards]
        return fingerprint_of([self.fingerprint, repr(shards), repr(self._split.corpora)])

    @cached_property
    def _places(self) -> pa.RecordBatch:
        return self.cached("places", None, self._find_places)

    def _find_places(self) -> dict[str, pa.Array]:
        split = self._split
        references, ids = np.empty((split.layers, self.rows), np.int64), np.empty((2, self.rows), np.int32)
        for start in range(0, self.rows, _STEP):
            stop = min(start + _STEP, self.rows)
            found = split.ids(start, stop)
            references[:, start:stop], ids[:, start:stop] = split.references(start, stop), (found.corpus, found.repeat)
        columns: dict[str, np.ndarray] = {reference_column(layer): places for layer, places in enumerate(references)}
        columns |= {name: values for name, values in zip((CORPUS_NUMBER, REPEAT), ids) if values.any()}
        return {name: buffers.numbers(values) for name, values in columns.items()}


class _IndexedRows(NamedTuple):
    """Some rows of an index, as `Naming` needs them."""

    source: RowIndex
    rows: np.ndarray

    def find(self, role: str) -> str | None:
        return self.source.roles.find(role)

    def names(self, first: int, batch: pa.RecordBatch, column: str) -> list[Any]:
        return full_names(self.source.prefixes, batch[column].to_pylist(), *self.source.ids(self.rows[first:]))

    def at(self, row: int, name: Any) -> AbstractContextManager[None]:
        return self.source.at(int(self.rows[row]), name or "")


def _features_of(split: Split) -> Features:
    """Outputs may disagree about a column that the training does not read. `RowIndex.checked` refuses the others."""
    with suppress(TypeConflict):
        return split.features
    features = {name: feature for part in split.filled for name, feature in part.features.items()}
    for name in features:
        with suppress(TypeConflict):
            features |= split.widest([name])
    return features
