"""RETURNN's `HDFDataset` layout: a file per bucket, and a master that joins them with no copy.

A kill can wreck an open HDF5 file. So the samples are written as plain bytes at the offset where HDF5 will
expect them, and its own structures are put around them at the end.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from ..columns.features import kind
from ..diagnose.hdf_master import INPUTS, MASTER, TARGETS
from ..errors import DataError, OutputError, SpecError
from ..files import draft_of
from ..outputs import Bucket, BucketSplit
from ..outputs.split import PartsReader
from ..store.layout import DATASET_DICT
from . import hdf_files
from .file_format import BucketWriter, FileFormat, NamedBatch
from .file_sink import FileSink
from .hdf_files import DATA_AT, HdfArray
from .names import Naming
from .options import HdfOptions
from .sequences import Form, check_numbers, item_of, label_names, largest_label, sequence_of


def sink(out: Path, **options: Any) -> FileSink:
    return FileSink(Hdf(**options), out)


@dataclass(kw_only=True)
class Hdf(HdfOptions, FileFormat):
    suffix, joined, joins_early = ".hdf", MASTER, True

    def __post_init__(self) -> None:
        super().__post_init__()
        hdf_files.h5py()
        self._classes: dict[str, int] = {}  # by path, at least so many

    def writer(self, source: BucketSplit, stem: Path) -> BucketWriter:
        return _HdfWriter(source, stem.with_suffix(".hdf"), self)

    def check(self, writers: Sequence[BucketWriter]) -> None:
        named: dict[str, tuple[Any, Path]] = {}
        for part in writers:
            for column in self._columns(part.source):
                names = label_names(part.source.feature(column.name))
                first, folder = named.setdefault(column.name, (names, part.source.folder))
                if names != first:
                    raise DataError(
                        f"the labels of {column.name!r} mean other things in {folder} than in {part.source.folder}."
                        " Cast the column to one ClassLabel whose names you give"
                    )

    def before_join(self, sources: Sequence[BucketSplit]) -> None:
        """A model has one number of classes for all splits."""
        by_name: dict[str, list[tuple[BucketSplit, bool]]] = {}
        for source in sources:
            is_inside = (source.folder.parent / DATASET_DICT).exists()
            whole = Bucket(source.folder.parent, None, source.bucket.learned) if is_inside else source.bucket
            for part in map(whole.split, whole.splits):
                by_name.setdefault(part.name, []).append((part, part.fingerprint == source.fingerprint))
        for parts in by_name.values():
            readers: dict[str, PartsReader] = {}
            for part, is_exported in parts:
                with suppress(SpecError):  # this split lacks the column
                    for column in (column for column in self._columns(part) if not column.dim):
                        if column.path not in readers:
                            readers[column.path] = PartsReader([each for each, _ in parts])
                        classes = _classes(part, column.name, readers[column.path], is_exported=is_exported)
                        self._classes[column.path] = max(self._classes.get(column.path, 0), classes)

    def _columns(self, source: BucketSplit) -> list[_Dataset]:
        dims = self.target_dims or {}
        targets = (
            _Dataset(TARGETS + name, source.column("text", f"targets[{name!r}]", column), dims.get(name))
            for name, column in sorted((self.targets or {}).items())
        )
        return [_Dataset(INPUTS, source.column("audio", "column", self.column), self.dim), *targets]

    def identity_of(self, path: Path) -> str | None:
        with hdf_files.opened(path) as file:
            return file.attrs.get("sis_identity")

    def is_empty(self, path: Path) -> bool:
        with hdf_files.opened(path) as file:
            return "sis_identity" in file.attrs and not len(file["seqTags"])

    def join(self, out: Path, parts: list[Path], lacking: list[int], file: BinaryIO) -> None:
        file.write(hdf_files.joined(out, parts, lacking, self._classes))


@dataclass
class _Dataset:
    """A column that becomes the dataset at `path`."""

    path: str
    name: str
    dim: int | None


class _HdfWriter(BucketWriter):
    """A chunk's note has its tags, and the lengths, largest label and form of the inputs and of each target."""

    start = DATA_AT

    def __init__(self, source: BucketSplit, target: Path, options: Hdf) -> None:
        self.target = target
        self.inputs, *self.targets = options._columns(source)
        for column in (self.inputs, *self.targets):
            check_numbers(column.name, source.feature(column.name), source.folder)
        naming = Naming.of(source, options.tag_column, options.corpus_name, "tag_column")
        super().__init__(source, naming, [column.name for column in (self.inputs, *self.targets)])
        self.audio = self.inputs.name if kind(source.feature(self.inputs.name)) == "Audio" else None
        # As release 0.1.0 has it, unless a newer option is set.
        newer = [self.identity, [vars(column) for column in self.targets]] if self.targets or naming.corpus else []
        self.identity = json.dumps([source.fingerprint, self.inputs.name, naming.column, options.dim, *newer])

    def write(self, chunk: NamedBatch, file: BinaryIO, notes: Sequence[Any]) -> Any:
        for row, tag in enumerate(chunk.names, chunk.first):
            if "\0" in tag:
                with self.source.at(row, tag):
                    raise DataError("HDF5 cannot store a name with a NUL character")
        before = notes[-1] if notes else {}
        note = {"tags": chunk.names, **self._append(self.inputs, chunk, before.get("form"), file)}
        for column in self.targets:  # only checked and measured, since they lie behind all inputs
            note[column.path] = self._append(column, chunk, before.get(column.path, {}).get("form"), None)
        return note

    def _append(self, column: _Dataset, chunk: NamedBatch, form: Form | None, file: BinaryIO | None) -> dict[str, Any]:
        lengths, top = [], 0
        array, feature = chunk.batch[column.name], self.source.feature(column.name)
        for row, tag in enumerate(chunk.names):
            with self.source.at(chunk.first + row, tag):
                values, own = sequence_of(array, row, feature, column.name)
                if len(values) and own != (form := form or own):
                    raise DataError(f"type, shape and rate of its {column.name} are {own}, and earlier {form}")
                if values.ndim == 1 and len(values):
                    top = max(top, _top(values, column))
            if file:
                file.write(values.tobytes())
            lengths.append(len(values))
        return {"lengths": lengths, "top": top, "form": form}

    def _array(self, column: _Dataset, notes: Sequence[Any]) -> HdfArray:
        form = notes[-1]["form"]
        if not form:  # all sequences are empty, so only the column's type tells
            batch = self.source.between(0, 1, [column.name])
            form = sequence_of(batch[column.name], 0, self.source.feature(column.name), column.name)[1]
        lengths = np.array([length for note in notes for length in note["lengths"]], np.int64)
        dim = form[1][0] if form[1] else column.dim or max(1, *(note["top"] for note in notes))
        return HdfArray(column.path, form, lengths, dim)

    def seal(self, file: BinaryIO, notes: Sequence[Any]) -> None:
        arrays = [self._array(self.inputs, notes)]
        arrays += [self._array(column, [note[column.path] for note in notes]) for column in self.targets]
        tags, frame = [tag for note in notes for tag in note["tags"]], draft_of(self.target)
        try:
            offsets = hdf_files.lay_out(frame, arrays, tags)
            if arrays[0].size and offsets[0] != DATA_AT:
                raise SpecError(f"this HDF5 release puts the data at byte {offsets[0]}, and not at {DATA_AT}")
            for column, offset in zip(self.targets, offsets[1:]):
                file.seek(offset)
                for first, batch in self.source.batches(0, [column.name]):
                    self._append(column, NamedBatch(first, batch, tags[first : first + len(batch)], 1), None, file)
            spans = [(offset, offset + array.size) for offset, array in zip(offsets, arrays)]
            for array, span in zip(arrays, spans):
                array.digest = _digest(file, *span, self.target)
            hdf_files.finish(frame, arrays, tags, self.identity)
            _copy_around(frame, file, [span for span in spans if span[0] < span[1]])
        finally:
            frame.unlink(missing_ok=True)


def _classes(source: BucketSplit, column: str, reader: PartsReader, *, is_exported: bool) -> int:
    """Those of a column of labels, or 0. The parts tell the largest label of the exported split."""
    feature = source.feature(column)
    if names := label_names(feature):
        return len(names)
    item = item_of(feature)
    if is_exported or kind(item) != "Value" or "int" not in item["dtype"]:
        return 0
    return 1 + largest_label(batch[column] for _, batch in reader.batches(source, 0, [column]))


def _top(labels: np.ndarray, column: _Dataset) -> int:
    low, high = int(labels.min()), int(labels.max())
    if low < 0 or (column.dim and high >= column.dim):
        raise DataError(f"the labels of its {column.name} run from {low} to {high}, outside 0 to dim={column.dim}")
    return high + 1


def _digest(file: BinaryIO, start: int, stop: int, target: Path) -> str:
    digest = xxhash.xxh3_64()
    file.seek(start)
    while block := file.read(min(8 << 20, stop - file.tell())):
        digest.update(block)
    if file.tell() != stop:
        raise OutputError(f"{target}: its draft was cut short meanwhile. Run this again")
    return digest.hexdigest()


def _copy_around(frame: Path, file: BinaryIO, spans: list[tuple[int, int]]) -> None:
    """All of `frame` but these spans, which `file` holds already."""
    size, at = frame.stat().st_size, 0
    with open(frame, "rb") as source:
        for start, stop in [*sorted(spans), (size, size)]:
            source.seek(at)
            file.seek(at)
            file.write(source.read(start - at))
            at = stop
    file.seek(size)
