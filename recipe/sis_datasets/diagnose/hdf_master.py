"""Checks an HDF5 master's sources. HDF5 itself reads the rest of one that was cut off as zeros."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import xxhash

from .findings import BAD_HEADER, CHANGED, MISSING, OVERWRITTEN, TRUNCATED, UNFINISHED, Problem, Report

MASTER = "master.hdf"
INPUTS, TARGETS, BUCKETS = "inputs", "targets/data/", "buckets/"


def find(path: Path) -> Path | None:
    if path.suffix in (".hdf", ".h5", ".hdf5") and path.is_file():
        return path
    return next((master for master in (path / MASTER, path / "output" / MASTER) if master.is_file()), None)


def verify(master: Path, deep: bool) -> Report:
    import h5py

    report = Report("HDF5")
    try:
        with h5py.File(master, "r", locking=False) as file:
            digest, *others = digests_of(file)
            own = {"file": master.name, "rows": len(file["seqTags"]), "digest": digest, "targets": others}
            listed = json.loads(file.attrs.get("sis_sources", "null")) or {"sources": [own], "lacking": []}
            elsewhere = [path for path in _files_read(file) if path.resolve().parent != master.resolve().parent]
    except (OSError, KeyError) as error:
        return Report("HDF5", [Problem(_cause(master, error), str(master), str(error))])
    if elsewhere:
        detail = (
            f"it reads its rows from {elsewhere[0]}, and not from beside itself. Export again, which mends only this"
        )
        report.problems.append(Problem(MISSING, str(master), detail))
    for source in listed["sources"]:
        path, cause, detail = master.resolve().parent / source["file"], None, ""
        try:
            with h5py.File(path, "r", locking=False) as file:
                digests = [source["digest"], *source.get("targets", ())]
                if digests_of(file) != digests:
                    cause, detail = OVERWRITTEN, "it is not the file that the master was made of"
                elif deep and source["digest"] and [digest_of(file[name]) for name in paths_in(file)] != digests:
                    cause, detail = CHANGED, "its samples do not match their hash"
        except (OSError, KeyError) as error:
            cause = _cause(path, error)
            detail = "the master cannot read its rows" if cause == MISSING else str(error)
        if cause:
            spans = [(first, first + source["rows"] - 1) for first in (0, report.rows)]
            report.problems.append(Problem(cause, str(path), detail, spans[0], spans[1]))
        report.shards, report.rows = report.shards + 1, report.rows + source["rows"]
    if listed["lacking"]:
        report.problems.append(Problem(UNFINISHED, str(master), f"it lacks the buckets {listed['lacking']}"))
    return report


def _cause(path: Path, error: Exception) -> str:
    """HDF5 tells it only in words."""
    if not path.exists():
        return MISSING
    return TRUNCATED if "(truncated file: eof" in str(error) else BAD_HEADER


def _files_read(master: Any) -> list[Path]:
    pieces = (bucket.get(path) for bucket in master.get(BUCKETS, {}).values() for path in paths_in(master))
    return [Path(piece.external[0][0]) for piece in pieces if piece is not None]


def paths_in(file: Any) -> list[str]:
    """The inputs and the targets, in the order of the columns of ``seqLengths``."""
    return [INPUTS, *(TARGETS + name for name in sorted(file.get(TARGETS, ())))]


def digests_of(file: Any) -> list[str | None]:
    """As the file states them."""
    return [(file if path == INPUTS else file[path]).attrs.get("sis_digest") for path in paths_in(file)]


def digest_of(inputs: Any) -> str:
    digest, step = xxhash.xxh3_64(), max((8 << 20) * len(inputs) // max(inputs.nbytes, 1), 1)
    for at in range(0, len(inputs), step):
        digest.update(inputs[at : at + step].tobytes())
    return digest.hexdigest()
