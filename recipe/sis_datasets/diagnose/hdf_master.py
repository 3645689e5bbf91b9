"""Checks an HDF5 master's sources. HDF5 1 itself reads a missing one as the fill value."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import xxhash

from .findings import CHANGED, MISSING, OVERWRITTEN, TRUNCATED, UNFINISHED, Problem, Report

MASTER = "master.hdf"
INPUTS, TARGETS = "inputs", "targets/data/"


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
    except (OSError, KeyError) as error:
        return Report(
            "HDF5", [Problem(TRUNCATED if "truncated" in str(error) else "bad header", str(master), str(error))]
        )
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
            cause = MISSING if not path.exists() else TRUNCATED if "truncated" in str(error) else "bad header"
            detail = "the master cannot read its rows" if cause == MISSING else str(error)
        if cause:
            spans = [(first, first + source["rows"] - 1) for first in (0, report.rows)]
            report.problems.append(Problem(cause, str(path), detail, spans[0], spans[1]))
        report.shards, report.rows = report.shards + 1, report.rows + source["rows"]
    if listed["lacking"]:
        report.problems.append(Problem(UNFINISHED, str(master), f"it lacks the buckets {listed['lacking']}"))
    return report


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
