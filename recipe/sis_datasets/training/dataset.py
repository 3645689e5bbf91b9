"""The rows of an output by their index, for a data loader."""

from __future__ import annotations

import operator
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import buffers
from ..columns.features import MEDIA, kind
from ..columns.roles import moved_aside
from ..spec import as_folders, check_count
from .clips import Clips, durations_of
from .index import RowIndex
from .padding import EmptyList

_OWN_KEYS = ("name", "audio", "sampling_rate")


class TrainingDataset:
    """
    Each row is a dict of ``name``, ``audio`` as float32 samples, ``sampling_rate`` and the columns.
    The dataset pickles as paths.

    :param dirs: any output, such as a job's `out_dirs`
    :param split: needed if it has several
    :param columns: by default all but media. ``text`` and ``speaker`` mean those roles in each corpus
    :param sampling_rate: resample to this. Without it, all clips must have one rate
    :param corpus_name: makes the names the full segment names of `ExportBlissJob` with this name
    """

    __module__ = "sis_datasets.training"  # as it is pickled

    def __init__(
        self,
        dirs: Any,
        *,
        split: str | None = None,
        columns: Sequence[str] | None = None,
        sampling_rate: int | None = None,
        corpus_name: str | None = None,
    ) -> None:
        check_count("sampling_rate", sampling_rate)
        folders = [os.path.realpath(os.path.expanduser(folder)) for folder in as_folders(dirs)]
        listed = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
        self._open(folders, split, listed, sampling_rate, corpus_name, None)

    def _open(
        self,
        folders: list[str],
        split: str | None,
        columns: list[str] | None,
        sampling_rate: int | None,
        corpus_name: str | None,
        fingerprint: str | None,
    ) -> None:
        index = self._index = RowIndex.open(folders, split, None, corpus_name, fingerprint)
        self._arguments = folders, split, columns, sampling_rate, corpus_name, index.fingerprint
        self.fingerprint = index.fingerprint
        audio = index.needed("audio", index.column("audio", "audio", None), "For texts alone, use open_dataset")
        self._clips = Clips(index, audio, sampling_rate, "sampling_rate=", mono=True)
        self._columns = _columns_by_key(index, columns)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._arguments

    def __setstate__(self, arguments: tuple[Any, ...]) -> None:
        self._open(*arguments)

    def __len__(self) -> int:
        return self._index.rows

    @cached_property
    def durations(self) -> np.ndarray:
        """The seconds of each row. No audio is read where the output has durations."""
        return durations_of(self._index, self._clips.column)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """A data loader asks for a whole batch through this, which is quicker than row by row."""
        rows = np.fromiter(map(operator.index, indices), np.int64)
        if len(outside := rows[(rows < -len(self)) | (rows >= len(self))]):
            raise IndexError(f"there is no index {outside[0]} in {len(self)} rows")
        rows, index, audio = rows % len(self), self._index, self._clips.column
        batch = index.read(rows, [audio, *self._columns.values(), *index.naming_columns])
        values = {key: _values_of(batch[column]) for key, column in self._columns.items()}
        found = []
        for at, (name, value) in enumerate(zip(index.names(rows, batch, allows_null=True), batch[audio])):
            with index.at(int(rows[at]), name):
                samples, rate = self._clips.decode(int(rows[at]), value.as_py())
            row = {"name": name, "audio": samples.astype(np.float32, copy=False), "sampling_rate": rate}
            found.append(row | {key: column[at] for key, column in values.items()})
        return found


def _values_of(column: pa.Array) -> list[Any]:
    values, item = column.to_pylist(), column.type
    if not buffers.is_list(item) or pa.types.is_integer(item.value_type):
        return values
    while buffers.is_list(item):
        item = item.value_type
    return [EmptyList(of_floats=pa.types.is_floating(item)) if value == [] else value for value in values]


def _columns_by_key(index: RowIndex, asked: list[str] | None) -> dict[str, str]:
    """A column that is called as one of a row's own keys shows as ``original_name`` and so on."""
    media = {name for name, feature in index.features.items() if kind(feature) in MEDIA}
    audio = {"audio", *index.roles.columns("audio")}
    if asked is None:
        asked = [name for name in index.features if name not in media | audio]
    found = {}
    for name in asked:
        if name not in _OWN_KEYS:
            found[name] = index.checked("columns", index.roles.resolve(name))
        elif name in index.features and name not in audio:
            found[moved_aside(name, index.features)] = index.checked("columns", name)
    return found
