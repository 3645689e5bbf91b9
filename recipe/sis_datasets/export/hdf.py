"""RETURNN's `HDFDataset` layout: a file per bucket, and a master that joins them as a virtual dataset.

A kill can wreck an open HDF5 file. So the samples are written as plain bytes at the offset where HDF5 will
expect them, and its own structures are put around them at the end.
"""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import xxhash

from .. import files
from ..audio.value import AudioValue
from ..columns import buffers
from ..columns.features import Feature, kind, show
from ..diagnose.hdf_master import MASTER
from ..errors import DataError, SpecError
from ..sources.outputs.stored import Stored
from .base import BucketPart, Chunk, Exporter

_DATA_AT = 1 << 16


def _h5py() -> Any:
    try:
        import h5py
    except ImportError:
        raise SpecError("the HDF5 export needs h5py. Install sis-datasets with its [hdf] extra") from None
    return h5py


@dataclass
class Hdf(Exporter):
    column: str | None = None
    tag_column: str | None = None
    dim: int | None = None
    suffix = ".hdf"

    def part(self, source: Stored, target: Path) -> BucketPart:
        return _Part(source, target, self)

    def identity_of(self, path: Path) -> str | None:
        with _h5py().File(path, "r", locking=False) as file:
            return file.attrs.get("sis_identity")

    def join(self, out: Path, parts: dict[int, Path], lacking: list[int]) -> list[Path]:
        _write_master(out, [path.name for path in parts.values()], lacking)
        return [out / MASTER]


class _Part(BucketPart):
    start = _DATA_AT

    def __init__(self, source: Stored, target: Path, options: Hdf) -> None:
        self.column, self.dim, self.target = source.column("audio", "column", options.column), options.dim, target
        super().__init__(source, source.column("name", "tag_column", options.tag_column), [self.column])
        self.identity = json.dumps([source.fingerprint, self.column, self.name, self.dim])

    def write(self, chunk: Chunk, file: BinaryIO, notes: Sequence[Any]) -> Any:
        form, lengths, top = notes[-1]["form"] if notes else None, [], 0
        for row, tag in enumerate(chunk.names):
            with self.source.at(chunk.first + row, tag):
                if "\0" in tag:
                    raise DataError("HDF5 cannot store a name with a NUL character")
                values, rate = _sequence(chunk.batch[self.column], row, self.source.features[self.column])
                own = [values.dtype.str, list(values.shape[1:]), rate]
                if len(values) and own != (form := form or own):
                    raise DataError(f"its type, shape and rate are {own}, and those of earlier rows {form}")
                if values.ndim == 1 and len(values):
                    top = max(top, _top(values, self.dim))
            file.write(values.tobytes())
            lengths.append(len(values))
        return {"tags": chunk.names, "lengths": lengths, "top": top, "form": form}

    def seal(self, file: BinaryIO, notes: Sequence[Any]) -> None:
        _wrap(self, file, notes, notes[-1]["form"] or ["<f4", [1], None])


def _top(labels: np.ndarray, dim: int | None) -> int:
    if labels.min() < 0 or (dim and labels.max() >= dim):
        raise DataError(f"its labels run from {labels.min()} to {labels.max()}, outside 0 to dim={dim}")
    return int(labels.max()) + 1


def _sequence(column: pa.Array, row: int, feature: Feature) -> tuple[np.ndarray, int | None]:
    """Floats as (time, dim), and a list of integers as sparse labels."""
    if not column[row].is_valid:
        raise DataError("its value is null")
    if kind(feature) == "Audio":
        audio = AudioValue.of(column[row].as_py(), feature)
        return np.atleast_2d(audio["array"]).T, audio["sampling_rate"]
    items = (column.storage if isinstance(column, pa.ExtensionArray) else column).slice(row, 1)
    shape = []
    while buffers.is_list(items.type) and not items.null_count:
        lengths = set(np.diff(buffers.offsets_of(items)).tolist())
        if len(lengths) > 1:
            raise DataError("its inner lists differ in length")
        shape.append(lengths.pop() if lengths else 0)
        items = items.flatten()
    if items.null_count:
        raise DataError("it holds nulls")
    if not shape or len(shape) > 2 or not (pa.types.is_integer(items.type) or pa.types.is_floating(items.type)):
        raise SpecError(f"the column must hold audio, or numbers with one or two axes, not {show(feature)}")
    values = buffers.values_of(items, items.type.to_pandas_dtype()).reshape(shape)
    return (values[:, None] if values.ndim == 1 and values.dtype.kind == "f" else values), None


def _describe(file: Any, tags: Sequence[Any], lengths: Any, dim: int) -> None:
    # Without targets, RETURNN still expects a column of lengths for them.
    file["seqLengths"] = np.stack([lengths, np.zeros_like(lengths)], axis=1).astype(np.int32)
    file.create_dataset("seqTags", data=np.array(tags, object), shape=(len(tags),), dtype=_h5py().string_dtype())
    file.attrs.update(inputPattSize=dim, numSeqs=len(tags), numTimesteps=int(np.sum(lengths)), numDims=1, numLabels=1)


def _wrap(part: _Part, out: BinaryIO, notes: Sequence[Any], form: list[Any]) -> None:
    h5py, end = _h5py(), out.tell()
    lengths = np.array([length for step in notes for length in step["lengths"]], np.int64)
    digest = xxhash.xxh3_64()
    out.seek(_DATA_AT)
    while chunk := out.read(min(8 << 20, end - out.tell())):
        digest.update(chunk)
    with tempfile.NamedTemporaryFile(dir=part.target.parent, prefix=".frame") as frame:
        with h5py.File(frame.name, "w", locking=False, meta_block_size=_DATA_AT) as file:
            plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            plist.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            plist.set_fill_time(h5py.h5d.FILL_TIME_NEVER)  # so the frame stays a sparse file
            plist.set_obj_track_times(False)
            space = h5py.h5s.create_simple((int(lengths.sum()), *form[1]))
            offset = h5py.h5d.create(
                file.id, b"inputs", h5py.h5t.py_create(np.dtype(form[0])), space, plist
            ).get_offset()
        if end > _DATA_AT and offset != _DATA_AT:
            raise SpecError(f"this HDF5 release puts the data at byte {offset}, and not at {_DATA_AT}")
        with h5py.File(frame.name, "r+", locking=False) as file:
            dim = form[1][0] if form[1] else part.dim or max(1, *(note["top"] for note in notes))
            _describe(file, [tag for note in notes for tag in note["tags"]], lengths, dim)
            file.attrs.update(sis_identity=part.identity, sis_digest=digest.hexdigest(), sis_form=json.dumps(form))
        size = os.path.getsize(frame.name)
        for start, stop in ((0, _DATA_AT), (end, size)):
            frame.seek(start)
            out.seek(start)
            out.write(frame.read(max(stop - start, 0)))
        out.seek(size)


def _write_master(out: Path, names: list[str], lacking: list[int]) -> None:
    h5py = _h5py()
    sources, tags, lengths, forms, dim = [], [], [np.empty(0, np.int64)], {}, 1
    for name in names:
        with h5py.File(out / name, "r", locking=False) as file:
            rows, digest = len(file["seqTags"]), file.attrs["sis_digest"]
            sources.append({"file": name, "rows": rows, "digest": digest, "shape": file["inputs"].shape})
            tags += file["seqTags"][...].tolist()
            lengths.append(file["seqLengths"][:, 0])
            if len(file["inputs"]):
                forms[file.attrs["sis_form"]], dim = name, max(dim, int(file.attrs["inputPattSize"]))
    if len(forms) > 1:
        raise DataError(f"{out}: the buckets differ in type, shape or rate: {forms}")
    dtype, shape, _ = json.loads(next(iter(forms), '["<f4", [1], null]'))
    whole, at = h5py.VirtualLayout((sum(source["shape"][0] for source in sources), *shape), dtype), 0
    for source in sources:
        if frames := source["shape"][0]:
            whole[at : at + frames] = h5py.VirtualSource(source["file"], "inputs", source["shape"], dtype)
            at += frames
    draft = out / f".{MASTER}.{files.unique()}"
    with h5py.File(draft, "w", locking=False) as file:
        file.create_virtual_dataset("inputs", whole)
        _describe(file, tags, np.concatenate(lengths), dim)
        file.attrs["sis_sources"] = json.dumps({"sources": sources, "lacking": lacking})
    files.sync(draft)
    os.replace(draft, out / MASTER)
    files.sync(out)
