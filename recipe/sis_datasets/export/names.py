"""The names of sequences, which are the same in every format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from ..columns import roles
from ..errors import DataError, SpecError
from ..sources.outputs.stored import Stored

RECORDING, START = "recording", "start"


def full_name(corpus: str, name: str, recording: str) -> str:
    """
    A Bliss segment's name, such as ``corpus/recording/name/1``. It ends in a part of its own, so that it is the
    same whether the Bliss recording is the row's recording or only its clip.
    """
    if name.startswith(f"{corpus}/") and f"/{recording}/" in name[len(corpus) :]:
        return name
    holds_recording = f"/{recording}/" in f"/{name}/"
    return f"{corpus}/{name}/1" if holds_recording else f"{corpus}/{recording}/{name}/1"


@dataclass
class Naming:
    """How one bucket's rows are named. With `corpus`, names are those of the segments of that Bliss corpus."""

    source: Stored
    column: str
    corpus: str | None = None

    @classmethod
    def of(cls, source: Stored, given: str | None, corpus: str | None = None, option: str = "name_column") -> Naming:
        if corpus is not None and not (isinstance(corpus, str) and corpus):
            raise SpecError(f"the corpus's name must be text, not {corpus!r}")
        return cls(source, source.column("name", option, given), corpus)

    @property
    def columns(self) -> list[str]:
        return [self.column, *(self.timing if self.corpus else ())]

    @property
    def timing(self) -> list[str]:
        """The columns that say where in which recording a row lies, if there are such."""
        features = self.source.features
        timed = RECORDING in features and START in features and roles.is_number(features[START])
        return [RECORDING, START] if timed else []

    def own_names(self, first: int, batch: pa.RecordBatch) -> list[str]:
        return self._texts(first, self.source.names(first, batch, self.column))

    def names(self, first: int, batch: pa.RecordBatch) -> list[str]:
        names = self.own_names(first, batch)
        if not self.corpus:
            return names
        return [full_name(self.corpus, name, place[0]) for name, place in zip(names, self.places(first, batch))]

    def places(self, first: int, batch: pa.RecordBatch) -> list[tuple[str, float]]:
        """Each row's recording and its start there. A row that states none is a recording of its own."""
        names = self.own_names(first, batch)
        if not self.timing:
            return [(name, 0.0) for name in names]
        stated = zip(names, self.source.names(first, batch, RECORDING), batch[START].to_pylist())
        return [(name, 0.0) if None in (where, start) else (str(where), float(start)) for name, where, start in stated]

    def _texts(self, first: int, names: list[Any]) -> list[str]:
        for row, name in enumerate(names, first):
            if type(name) not in (str, int):
                with self.source.at(row, name):
                    raise DataError("a sequence's name must be text or a whole number")
        return list(map(str, names))

    def __iter__(self) -> Iterator[str]:
        for first, batch in self.source.batches(0, self.columns):
            yield from self.names(first, batch)

    def hashes(self) -> np.ndarray:
        return np.fromiter(map(_hash, self), np.uint64)


def _hash(name: str) -> int:
    return xxhash.xxh3_64_intdigest(name.encode())


def repeated(hashes: Sequence[np.ndarray]) -> set[int]:
    """Only hashes are kept of all names, at eight bytes a row."""
    ordered = np.sort(np.concatenate([np.empty(0, np.uint64), *hashes]))
    return set(ordered[1:][ordered[1:] == ordered[:-1]][:1000].tolist())


def refuse_repeats(namings: Iterator[Naming], suspects: set[int]) -> None:
    seen: dict[str, str] = {}
    for naming in namings if suspects else ():
        for row, name in enumerate(naming):
            if _hash(name) not in suspects:
                continue
            place = f"{naming.source.folder}, row {row}"
            if name in seen:
                raise DataError(
                    f"{place}: the name {name!r} is repeated from {seen[name]}. Readers find a sequence by its name,"
                    f" so choose a column of unique names in place of {naming.column!r}"
                )
            seen[name] = place
