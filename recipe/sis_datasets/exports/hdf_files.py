"""HDF5's own structures: those around a bucket's data, and the master."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..diagnose.hdf_master import BUCKETS, INPUTS, TARGETS, digests_of, paths_in
from ..errors import DataError, OutputError, SpecError
from .sequences import Form

DATA_AT = 1 << 16


@dataclass
class HdfArray:
    """The inputs or one target, of a bucket or of all."""

    path: str
    form: Form
    lengths: np.ndarray
    dim: int  # a frame's size, or the number of classes
    digest: str = ""
    offset: int = 0  # in a bucket's file

    @property
    def shape(self) -> tuple[int, ...]:
        return int(self.lengths.sum()), *self.form[1]

    @property
    def size(self) -> int:
        return int(np.prod(self.shape)) * np.dtype(self.form[0]).itemsize


def h5py() -> Any:
    try:
        import h5py
    except ImportError:
        raise SpecError("the HDF5 export needs h5py. Install sis-datasets with its [hdf] extra") from None
    return h5py


def opened(path: Path, mode: str = "r", **options: Any) -> Any:
    try:
        return h5py().File(path, mode, locking=False, **options)
    except OSError as error:
        if error.errno:
            raise
        path.stat()  # a twin may have swept our draft away, which makes the export look again
        raise OutputError(f"{path} cannot be opened ({error}). If it is damaged, remove it and run again") from None


def lay_out(frame: Path, arrays: list[HdfArray], tags: Sequence[str]) -> list[int]:
    """Start `frame` as a sparse file with room for the arrays, and return their offsets."""
    _try_room(frame, sum(array.size for array in arrays), sum(len(tag.encode()) for tag in tags), arrays)
    h5, offsets = h5py(), []
    with opened(frame, "w", meta_block_size=DATA_AT) as file:
        plist = h5.h5p.create(h5.h5p.DATASET_CREATE)
        plist.set_alloc_time(h5.h5d.ALLOC_TIME_EARLY)
        plist.set_fill_time(h5.h5d.FILL_TIME_NEVER)
        plist.set_obj_track_times(False)
        for array in arrays:
            if array.path != INPUTS:
                file.require_group(TARGETS)
            dtype, space = h5.h5t.py_create(np.dtype(array.form[0])), h5.h5s.create_simple(array.shape)
            offsets.append(h5.h5d.create(file.id, array.path.encode(), dtype, space, plist).get_offset() or 0)
    return offsets


def _try_room(frame: Path, data: int, text: int, arrays: list[HdfArray]) -> None:
    """HDF5 crashes the process if a write of its own fails. So a full disk must show before."""
    with open(frame, "wb") as file:
        file.seek(data)
        file.write(bytes(4 * DATA_AT + 2 * text + len(arrays[0].lengths) * (64 + 4 * len(arrays))))


def finish(frame: Path, arrays: list[HdfArray], tags: Sequence[str], identity: str) -> None:
    with opened(frame, "r+") as file:
        _describe(file, arrays, tags)
        file.attrs.update(sis_identity=identity, sis_digest=arrays[0].digest, sis_form=json.dumps(arrays[0].form))
        for array in arrays[1:]:
            file[array.path].attrs.update(sis_digest=array.digest, sis_form=json.dumps(array.form))


def _describe(file: Any, arrays: list[HdfArray], tags: Sequence[Any]) -> None:
    inputs, *targets = arrays
    # Without targets, RETURNN still expects a column of lengths for them.
    lengths = [target.lengths for target in targets] or [np.zeros_like(inputs.lengths)]
    file["seqLengths"] = np.stack([inputs.lengths, *lengths], axis=1).astype(np.int32)
    file.create_dataset("seqTags", data=np.array(tags, object), shape=(len(tags),), dtype=h5py().string_dtype())
    file.attrs.update(inputPattSize=inputs.dim, numSeqs=len(tags), numTimesteps=inputs.shape[0], numDims=1, numLabels=1)
    for target in targets:
        file.require_group("targets/labels")
        file.require_group("targets/size").attrs[target.path.removeprefix(TARGETS)] = [target.dim, len(target.shape)]


def _arrays_of(file: Any) -> list[HdfArray]:
    lengths, arrays = file["seqLengths"][...].astype(np.int64), []
    for number, path in enumerate(paths_in(file)):
        form = json.loads((file if path == INPUTS else file[path]).attrs["sis_form"])
        attrs, key = _dim_place(file, path)
        dim = int(np.ravel(attrs[key])[0])
        arrays.append(HdfArray(path, form, lengths[:, number], dim, offset=file[path].id.get_offset() or 0))
    return arrays


def _dim_place(file: Any, path: str) -> tuple[Any, str]:
    return (file.attrs, "inputPattSize") if path == INPUTS else (file["targets/size"].attrs, path.removeprefix(TARGETS))


def joined(out: Path, parts: list[Path], lacking: list[int], classes: Mapping[str, int]) -> bytes:
    """
    The master's bytes. They are made in memory, where no full disk can crash HDF5.

    :param classes: by path, the least number that sparse labels must state
    """
    sources, tags, own = [], [], {}
    for part in parts:
        with opened(part) as file:
            own[part] = _arrays_of(file)
            digest, *others = digests_of(file)
            source = {"file": part.name, "rows": len(file["seqTags"]), "digest": digest, "shape": file[INPUTS].shape}
            sources.append({**source, "targets": others} if others else source)
            tags += file["seqTags"][...].tolist()
    wholes = [_whole(out, dict(zip(parts, pieces))) for pieces in zip(*own.values())]
    for whole in (whole for whole in wholes if not whole.form[1]):
        whole.dim = max(whole.dim, classes.get(whole.path, 0))
    for part, arrays in own.items():
        _widen(part, arrays, wholes)
    wholes = wholes or [HdfArray(INPUTS, ["<f4", [1], None], np.empty(0, np.int64), 1)]
    master = io.BytesIO()
    with h5py().File(master, "w") as file:
        for number, whole in enumerate(wholes):
            _map(file, whole, {part: arrays[number] for part, arrays in own.items()})
        _describe(file, wholes, tags)
        file.attrs["sis_sources"] = json.dumps({"sources": sources, "lacking": lacking})
    return master.getvalue()


def _whole(out: Path, pieces: dict[Path, HdfArray]) -> HdfArray:
    filled = {part: piece for part, piece in pieces.items() if piece.size} or pieces
    forms = {json.dumps(piece.form): part.name for part, piece in filled.items()}
    first = next(iter(filled.values()))
    if len(forms) > 1:
        raise DataError(f"{out}: the buckets differ in type, shape or rate of their {first.path}: {forms}")
    lengths = np.concatenate([piece.lengths for piece in pieces.values()])
    return HdfArray(first.path, first.form, lengths, max(piece.dim for piece in filled.values()))


def _widen(part: Path, arrays: list[HdfArray], wholes: list[HdfArray]) -> None:
    """RETURNN reads files together only if they state one number of classes, which is known once all are there."""
    for array, whole in zip(arrays, wholes):
        if not array.form[1] and array.dim < whole.dim:
            with opened(part, "r+") as file:  # eight bytes change in their place, so a kill does no harm
                attrs, key = _dim_place(file, array.path)
                attrs.modify(key, whole.dim if array.path == INPUTS else [whole.dim, 1])


def _map(file: Any, whole: HdfArray, pieces: dict[Path, HdfArray]) -> None:
    """
    A virtual dataset fills in what it cannot find, with no error. External storage fails then, but one dataset can
    list only so many files. So each bucket's data is external storage, and those are the virtual dataset's sources.
    """
    h5, dtype, at = h5py(), np.dtype(whole.form[0]), 0
    layout = h5.VirtualLayout(whole.shape, dtype)
    layout.dcpl.set_obj_track_times(False)
    for part, piece in pieces.items():
        if piece.size:
            name, where = f"{BUCKETS}{part.name}/{piece.path}", [(part.resolve(), piece.offset, piece.size)]
            file.create_dataset(name, piece.shape, dtype, external=where, track_times=False)
            layout[at : at + piece.shape[0]] = h5.VirtualSource(".", name, piece.shape, dtype)
            at += piece.shape[0]
    file.create_virtual_dataset(whole.path, layout)
