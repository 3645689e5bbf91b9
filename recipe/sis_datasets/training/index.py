"""Any rows of a split by their numbers, in any order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute  # noqa: F401  or each forked worker would import it for its first rows, in every epoch

from ..columns import buffers
from ..columns.features import Features
from ..columns.rows import ROW_BITS
from ..engine.usable import check_usable
from ..errors import OutputError, SisDatasetsError, SpecError, TypeConflict
from ..exports.names import Naming, check_corpus_name
from ..outputs import Output, Split
from ..outputs.reading.picking import Fetch
from ..outputs.reading.references import Resolver, references_in
from ..outputs.reading.windows import batches_of
from ..outputs.row_ids import CORPUS_NUMBER, REPEAT, full_names
from ..outputs.view import reference_column
from ..store.manifest import fingerprint_of
from ..store.reader import Damage
from .cache import cached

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
        self.corpus_name = corpus_name
        self.name_column = self.column("name", "name_column", name_column, needed=bool(corpus_name))
        self.read_through(None)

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

    def column(self, role: str, option: str, given: str | None, *, needed: bool = True) -> str | None:
        """The one that the option has named, or else the one that plays the role."""
        name = self.roles.find(role) if given is None else given
        return self.checked(option, name) if needed or name is not None else None

    def checked(self, option: str, name: Any) -> str:
        if not isinstance(name, str) or not self.roles.has(name):
            folder = self._split.filled[0].folder
            raise SpecError(f"{folder}: {option} must name one of the columns {list(self.features)}, not {name!r}")
        self._split.widest(self.resolver.outer(self.roles.stored([name])))
        return name

    def row_bytes(self, columns: Sequence[str]) -> int:
        return self._resolver.row_bytes(self.roles.stored(columns))

    # Rows

    def read_through(self, fetch: Fetch | None) -> None:
        """From now on, `read` takes its rows from the local copies that `fetch` gives."""
        self._resolver = Resolver([self._split.held], self.features, None, fetch) if fetch else self.resolver

    def read(self, rows: np.ndarray, columns: Sequence[str]) -> pa.RecordBatch:
        with suppress(Damage):
            return self._read(rows, columns)
        each = []
        for row in rows.tolist():  # to name the damaged one, which may also be none of these
            with self.at(row):
                each.append(self._read(np.array([row]), columns))
        return pa.concat_batches(each)

    def _read(self, rows: np.ndarray, columns: Sequence[str]) -> pa.RecordBatch:
        columns, places = list(dict.fromkeys(columns)), self._places.take(buffers.numbers(rows))
        try:
            batch = self._resolver.batch(references_in(places), self.roles.stored(columns))
        except OutputError as error:
            raise OutputError(f"{error}. If the output has been moved or made anew, start the training again") from None
        return self.roles.joined(batch, columns, self.ids(rows)[0])

    def scan(self, columns: Sequence[str]) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        """All rows in order, each batch with their numbers. The bytes of other columns are not touched."""
        columns = list(dict.fromkeys(columns))
        for first, batch in batches_of(self, self.roles.stored(columns)):
            rows = np.arange(first, first + batch.num_rows)
            yield rows, self.roles.joined(batch, columns, self.ids(rows)[0])

    def sample(self, row: int, column: str) -> Any:
        """One value."""
        batch = self.resolver.batch(self.references(row, row + 1), self.roles.stored([column]))
        return self.roles.joined(batch, [column], self.ids(np.array([row]))[0])[column][0].as_py()

    @property
    def resolver(self) -> Resolver:
        """It reads the shards where they are, since `scan` and `sample` are not worth a copy."""
        return self._split.resolver

    def references(self, start: int, stop: int) -> np.ndarray:
        return references_in(self._places.slice(start, stop - start))

    def places_of(self, column: str) -> np.ndarray:
        """For each row, the reference to the shard that holds this column."""
        outer = set(self.resolver.outer(self.roles.stored([column])))
        gives = np.array([*(not outer.isdisjoint(shard.columns) for shard in self._split.held.shards), False])
        found, *added = self.references(0, self.rows)
        for layer in added:
            found = np.where(
                gives[layer >> ROW_BITS], layer, found
            )  # the last of `gives` is for rows without this layer
        return found

    @contextmanager
    def at(self, row: int, name: Any = None) -> Iterator[None]:
        """Names the row in any of our errors."""
        try:
            yield
        except SisDatasetsError as error:
            number, own_row, _ = next(self._split.pieces(row, row + 1))
            with suppress(SisDatasetsError):  # the name may be damaged too
                if name is None and self.name_column:
                    rows = np.array([row])
                    (name,) = self.names(rows, self._read(rows, self.naming_columns))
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

    def ids(self, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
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
