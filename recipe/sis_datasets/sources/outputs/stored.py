"""The rows of one finished bucket or `save_to_disk` folder, for an export."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from ... import files
from ...columns.features import Features, kind
from ...errors import DataError, OutputError, SpecError
from ...store import layout, manifest
from ...store.output import find_output, is_bucket
from ...store.reader import ShardReader
from ...views.snapshot import one_split


def buckets_of(out: str | os.PathLike[str]) -> dict[int, Path]:
    output = find_output(out)
    if not output and not layout.is_finished(Path(out)):
        raise SpecError(f"{os.fspath(out)}: no output of sis-datasets and no save_to_disk folder is here")
    return output.buckets if output else {0: Path(out)}


class Finished:
    def __init__(self, folder: Path, split: str | None) -> None:
        if not layout.is_finished(folder):
            raise OutputError(f"{folder} is not finished")
        if is_bucket(folder) and (state := manifest.read_manifest(folder)):
            manifest.check_sizes(folder, state)
        if index := files.read_json(folder / layout.DATASET_DICT):
            folder, split = folder / one_split(split, index["splits"], folder), None
        saved = files.read_json(folder / layout.STATE)
        if split and saved["_split"]:
            one_split(split, [saved["_split"]], folder)
        self.folder, self.fingerprint = folder, saved["_fingerprint"]
        self._shards = [folder / entry["filename"] for entry in saved["_data_files"]]
        with ShardReader(self._shards[0]) as reader:
            self.features: Features = reader.features

    def column(self, option: str, given: str | None, defaults: Sequence[str] = (), of_kind: str | None = None) -> str:
        candidates = [given] if given else [*defaults, *(n for n, f in self.features.items() if kind(f) == of_kind)]
        if name := next((name for name in candidates if name in self.features), None):
            return name
        raise SpecError(f"{self.folder}: {option} must name one of the columns {list(self.features)}, not {given!r}")

    def batches(self, start: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        """From the batch that begins at row `start`."""
        first = 0
        for path in self._shards:
            try:
                with ShardReader(path) as reader:
                    for slot in reader.slots():
                        if first >= start and slot.rows:
                            yield first, reader.batch(slot).data
                        first += slot.rows
            except DataError as error:
                raise error.within(str(path)) from None

    @contextmanager
    def at(self, row: int, name: Any) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            raise error.within(f"{self.folder}, row {row}, name {name!r}") from None


def name_text(value: Any) -> str:
    if value is None or isinstance(value, bool) or not isinstance(value, str | int):
        raise DataError(f"a sequence's name must be text or a whole number, not {value!r:.60}")
    return str(value)


def refuse_other(target: Path, found: str | None, identity: str) -> None:
    if found != identity:
        raise OutputError(f"{target} was exported from other rows or with other options. Use another folder")
