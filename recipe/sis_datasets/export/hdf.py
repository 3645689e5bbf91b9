"""RETURNN's `HDFDataset` layout: a file per bucket, and a master that joins them as a virtual dataset.

A kill can wreck an open HDF5 file. So the samples are written as plain bytes at the offset where HDF5 will
expect them, and its own structures are put around them at the end.
"""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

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
from .journal import Journal
from .names import name_text, refuse_other

_DATA_AT = 1 << 16


def _h5py() -> Any:
    try:
        import h5py
    except ImportError:
        raise SpecError("the HDF5 export needs h5py. Install sis-datasets with its [hdf] extra") from None
    return h5py


def bucket_file(bucket: int) -> str:
    return f"bucket_{bucket}.hdf"


def export_bucket(
    folder: Path, target: Path, *, column: str | None, tag_column: str | None, split: str | None, dim: int | None
) -> None:
    h5py, source = _h5py(), Stored(folder, split)
    column = source.column("audio", "column", column)
    tag_column = source.column("name", "tag_column", tag_column)
    identity = json.dumps([source.fingerprint, column, tag_column, dim])
    if target.exists():
        with h5py.File(target, "r", locking=False) as file:
            return refuse_other(target, file.attrs.get("sis_identity"), identity)
    with Journal(target, identity, _DATA_AT) as journal:
        form = journal.steps[-1]["form"] if journal.steps else None
        for first, batch in source.batches(sum(len(step["tags"]) for step in journal.steps)):
            step: dict[str, Any] = {"tags": [], "lengths": [], "top": 0}
            for row, tag in enumerate(batch[tag_column].to_pylist()):
                with source.at(first + row, tag):
                    if "\0" in (tag := name_text(tag)):
                        raise DataError("HDF5 cannot store a name with a NUL character")
                    values, rate = _sequence(batch[column], row, source.features[column])
                    own = [values.dtype.str, list(values.shape[1:]), rate]
                    if len(values) and own != (form := form or own):
                        raise DataError(f"its type, shape and rate are {own}, and those of earlier rows {form}")
                    if values.ndim == 1 and len(values):
                        step["top"] = max(step["top"], _top(values, dim))
                journal.file.write(np.ascontiguousarray(values).data.cast("B") if values.size else b"")
                step["tags"].append(tag)
                step["lengths"].append(len(values))
            journal.step({**step, "form": form})
        _wrap(journal, form or ["<f4", [1], None], dim, identity)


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


def _wrap(journal: Journal, form: list[Any], dim: int | None, identity: str) -> None:
    h5py, end = _h5py(), journal.file.tell()
    lengths = np.array([length for step in journal.steps for length in step["lengths"]], np.int64)
    digest = xxhash.xxh3_64()
    journal.file.seek(_DATA_AT)
    while chunk := journal.file.read(min(8 << 20, end - journal.file.tell())):
        digest.update(chunk)
    with tempfile.NamedTemporaryFile(dir=journal.target.parent, prefix=".frame") as frame:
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
            top = max([1, *(step["top"] for step in journal.steps)])
            _describe(
                file,
                [tag for step in journal.steps for tag in step["tags"]],
                lengths,
                form[1][0] if form[1] else dim or top,
            )
            file.attrs.update(sis_identity=identity, sis_digest=digest.hexdigest(), sis_form=json.dumps(form))
        size = os.path.getsize(frame.name)
        for start, stop in ((0, _DATA_AT), (end, size)):
            frame.seek(start)
            journal.file.seek(start)
            journal.file.write(frame.read(max(stop - start, 0)))
    journal.publish(size)


def write_master(out: Path, buckets: Sequence[int]) -> list[int]:
    """Map the buckets that are exported, and return the others. Tasks may call this at the same time."""
    mapped = None
    while mapped != (mapped := [bucket for bucket in buckets if (out / bucket_file(bucket)).exists()]):
        _write_master(out, mapped, [bucket for bucket in buckets if bucket not in mapped])
    return [bucket for bucket in buckets if bucket not in mapped]


def _write_master(out: Path, mapped: list[int], lacking: list[int]) -> None:
    h5py = _h5py()
    sources, tags, lengths, forms, dim = [], [], [np.empty(0, np.int64)], {}, 1
    for name in map(bucket_file, mapped):
        with h5py.File(out / name, "r", locking=False) as file:
            if len(file["seqTags"]):
                sources.append(
                    {
                        "file": name,
                        "rows": len(file["seqTags"]),
                        "digest": file.attrs["sis_digest"],
                        "shape": file["inputs"].shape,
                    }
                )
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
