"""The one reader of finished outputs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from ... import files
from ...columns import roles
from ...columns.features import MEDIA, Features, holds
from ...errors import DataError, OutputError, SpecError
from ...store import layout, manifest
from ...store.output import find_output, is_bucket, one_split
from ...store.reader import ShardReader, Slot


def buckets_of(dirs: Any) -> dict[int, Path]:
    """The bucket folders of one output, or of a list or dict of outputs or buckets."""
    if not isinstance(dirs, str | os.PathLike):
        listed = [dirs[key] for key in sorted(dirs)] if isinstance(dirs, Mapping) else dirs
        return dict(enumerate(folder for each in listed for folder in buckets_of(each).values()))
    output = find_output(dirs)
    if not output and not layout.is_finished(Path(dirs)):
        raise SpecError(f"{os.fspath(dirs)}: no output of sis-datasets and no save_to_disk folder is here")
    return output.buckets if output else {0: Path(dirs)}


def splits_in(folder: Path) -> list[str]:
    """The splits of a finished bucket."""
    if index := files.read_json(folder / layout.DATASET_DICT):
        return index["splits"]
    return [Stored(folder, None).split]


class Stored:
    """One split of one finished bucket, of any output."""

    def __init__(self, folder: Path, split: str | None) -> None:
        if not layout.is_finished(folder):
            raise OutputError(f"{folder} is not finished")
        state = manifest.read_manifest(folder) if is_bucket(folder) else None
        if state:
            manifest.check_sizes(folder, state)
        index = files.read_json(folder / layout.DATASET_DICT)
        if index:
            split = one_split(split, index["splits"], folder)
            folder = folder / split
        saved = files.read_json(folder / layout.STATE)
        if split and saved["_split"] and not index:
            one_split(split, [saved["_split"]], folder)
        self.folder, self.fingerprint = folder, saved["_fingerprint"]
        self.split: str = split or saved["_split"] or "train"
        self._shards = [folder / entry["filename"] for entry in saved["_data_files"]]
        with ShardReader(self._shards[0]) as reader:
            self.features: Features = reader.features
        self._duration_column = state.notes.duration_column if state else None

    @cached_property
    def rows(self) -> int:
        total = 0
        for path in self._shards:
            with ShardReader(path) as reader:
                total += sum(slot.rows for slot in reader.slots())
        return total

    def find(self, role: str) -> str | None:
        """The column of the ``name``, ``text``, ``speaker``, ``duration`` or ``audio``, if there is one."""
        if role == "duration" and self._duration_column in self.features:
            return self._duration_column
        return roles.find(role, self.features)

    def column(self, role: str, option: str, given: str | None) -> str:
        """As `find`, for a column that is needed, and that the option called `option` may have named."""
        try:
            return roles.require(role, self.features, option, given or self.find(role))
        except SpecError as error:
            raise error.within(str(self.folder)) from None

    def batches(self, start: int = 0, columns: Sequence[str] | None = None) -> Iterator[tuple[int, pa.RecordBatch]]:
        """
        Each batch with its first row's number, from the one that begins at row `start`. The cuts are the same on
        every read of the same `columns`, and the bytes of other columns are not touched.
        """
        first = 0
        for path in self._shards:
            try:
                with ShardReader(path if columns is None else pa.memory_map(str(path))) as reader:
                    for slot in reader.slots():
                        if first >= start and slot.rows:
                            yield first, self._chosen(reader, slot, columns)
                        first += slot.rows
            except DataError as error:
                raise error.within(str(path)) from None

    def _chosen(self, reader: ShardReader, slot: Slot, columns: Sequence[str] | None) -> pa.RecordBatch:
        if columns is None:
            return reader.batch(slot).data
        # The hash covers the whole batch, so it is checked only where the bulk of that is read anyway.
        bulky = any(holds(self.features[name], MEDIA) for name in columns)
        check = bulky or not any(holds(feature, MEDIA) for feature in self.features.values())
        return reader.batch(slot, check=check).data.select(list(dict.fromkeys(columns)))

    def names(self, first: int, batch: pa.RecordBatch, column: str) -> list[Any]:
        """The names of one batch's rows. In a view, corpora and repeats get names of their own."""
        return batch[column].to_pylist()

    @contextmanager
    def at(self, row: int, name: Any) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            raise error.within(f"{self.folder}, row {row}, name {name!r}") from None
