"""The names of sequences, which are the same in every format."""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import pyarrow as pa
import xxhash

from ..errors import DataError, SpecError
from ..outputs import BucketSplit
from ..outputs.split import PartsReader


def segment_name(corpus: str, name: str, recording: str) -> str:
    """
    A Bliss segment's name, such as ``corpus/recording/name/1``. It ends in a part of its own, so that it is the
    same whether the Bliss recording is the row's recording or only its clip.
    """
    if name.startswith(f"{corpus}/") and f"/{recording}/" in name[len(corpus) :]:
        return name
    holds_recording = f"/{recording}/" in f"/{name}/"
    return f"{corpus}/{name}/1" if holds_recording else f"{corpus}/{recording}/{name}/1"


class NamedRows(Protocol):
    """What `Naming` needs of a `BucketSplit`."""

    def find(self, role: str) -> str | None: ...

    def names(self, first: int, batch: pa.RecordBatch, column: str) -> list[Any]: ...

    def at(self, row: int, name: Any) -> AbstractContextManager[None]: ...


Named = TypeVar("Named", bound=NamedRows)


def check_corpus_name(corpus: Any) -> None:
    if corpus is not None and not (isinstance(corpus, str) and corpus):
        raise SpecError(f"the corpus's name must be text, not {corpus!r}")


@dataclass
class Naming(Generic[Named]):
    """How one bucket's rows are named. With `corpus`, names are those of the segments of that Bliss corpus."""

    source: Named
    column: str
    corpus: str | None = None
    allows_null: bool = False  # for a format that does not find its rows by name

    @staticmethod
    def of(
        source: BucketSplit, given: str | None, corpus: str | None = None, option: str = "name_column"
    ) -> Naming[BucketSplit]:
        check_corpus_name(corpus)
        return Naming(source, source.column("name", option, given), corpus)

    @property
    def columns(self) -> list[str]:
        return [self.column, *(self.timing if self.corpus else ())]

    @cached_property
    def timing(self) -> list[str]:
        """The columns that say where in which recording a row lies, if there are such."""
        recording, start = self.source.find("recording"), self.source.find("start")
        return [recording, start] if recording and start else []

    def own_names(self, first: int, batch: pa.RecordBatch) -> list[str]:
        return self._texts(first, self.source.names(first, batch, self.column))

    def names(self, first: int, batch: pa.RecordBatch) -> list[str]:
        names = self.own_names(first, batch)
        if not self.corpus:
            return names
        places = self.places(first, batch, names)
        return [segment_name(self.corpus, name, recording) for name, (recording, _) in zip(names, places)]

    def places(self, first: int, batch: pa.RecordBatch, own_names: list[str]) -> list[tuple[str, float]]:
        """Each row's recording and its start there. A row that states none is a recording of its own."""
        if not self.timing:
            return [(name, 0.0) for name in own_names]
        recordings, starts = self.source.names(first, batch, self.timing[0]), batch[self.timing[1]].to_pylist()
        stated = zip(own_names, recordings, starts)
        return [(name, 0.0) if None in (where, start) else (str(where), float(start)) for name, where, start in stated]

    def _texts(self, first: int, names: list[Any]) -> list[str]:
        kinds = set(map(type, names))
        if kinds <= {str}:
            return names
        for row, name in enumerate(names, first):
            if type(name) not in (str, int) and not (name is None and self.allows_null):
                with self.source.at(row, name):
                    raise DataError("a sequence's name must be text or a whole number")
        return [name if name is None else str(name) for name in names]  # type: ignore[misc]


def batches_of(namings: Sequence[Naming]) -> Iterator[tuple[Naming, int, pa.RecordBatch]]:
    """The columns that name the rows of all these buckets."""
    reader = PartsReader([naming.source for naming in namings])
    for naming in namings:
        yield from ((naming, *found) for found in reader.batches(naming.source, 0, naming.columns))


def hash_of(name: str) -> int:
    return xxhash.xxh3_64_intdigest(name.encode())


def repeated(hashes: array) -> np.ndarray:
    """Those that occur several times, in order. Only hashes are kept of all names, at eight bytes a row."""
    ordered = np.sort(np.frombuffer(hashes, np.uint64))
    return np.unique(ordered[1:][ordered[1:] == ordered[:-1]])


def check_unique(namings: Sequence[Naming]) -> None:
    hashes = array("Q")
    for naming, first, batch in batches_of(namings):
        hashes.extend([hash_of(name) for name in naming.names(first, batch) if name is not None])
    suspects, seen = set(repeated(hashes)[:1000].tolist()), dict[str, str]()
    for naming, first, batch in batches_of(namings) if suspects else ():
        for row, name in enumerate(naming.names(first, batch), first):
            if name is None or hash_of(name) not in suspects:
                continue
            place = f"{naming.source.folder}, row {row}"
            if name in seen:
                raise DataError(
                    f"{place}: the name {name!r} is repeated from {seen[name]}. Readers find a sequence by its name,"
                    f" so choose a column of unique names in place of {naming.column!r}"
                )
            seen[name] = place
