"""
A copy of the small columns of rows that are large. In their shards a few bytes of them lie in every batch, so each
pass over one of them would cost a read for every two megabytes of audio.

Five steps over 1 GB of clips read 36 MB in 6,000 calls this way, and 131 MB in 31,000 without it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..columns import buffers, roles
from ..columns.features import LISTS, Features, holds

_NUMBER = "__number__"


def light_columns(features: Features) -> list[str]:
    return [name for name, feature in features.items() if not roles.is_bulky(feature) and not holds(feature, LISTS)]


class LightCopy:
    """:param batches: all rows of a pool, each batch with its rows' numbers"""

    def __init__(self, path: Path, batches: Iterable[tuple[np.ndarray, pa.RecordBatch]], features: Features) -> None:
        self._path, self._features = path, features
        self._sizes: list[int] = []
        self._rows = 0
        with open(path, "wb") as stream:
            for numbers, batch in batches:
                numbered = batch.append_column(_NUMBER, buffers.numbers(numbers))
                self._sizes.append(stream.write(numbered.serialize()))
                self._schema, self._rows = numbered.schema, self._rows + len(numbers)

    def read(self, numbers: np.ndarray, columns: Sequence[str]) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        """As `Pool.read`."""
        wanted = np.zeros(self._rows, bool)
        wanted[numbers] = True
        with open(self._path, "rb") as stream:
            for size in self._sizes:
                stored = pa.ipc.read_record_batch(stream.read(size), self._schema)
                batch = pa.record_batch([roles.values(stored, name, self._features) for name in columns], list(columns))
                own = buffers.values_of(stored[_NUMBER], np.int64)
                positions = np.flatnonzero(wanted[own])
                if len(positions) == len(own):
                    yield own, batch
                elif len(positions):
                    yield own[positions], batch.take(buffers.numbers(positions))
