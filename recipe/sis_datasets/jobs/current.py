"""Run as a module by `engine.current`: loads a job as its worker would, and records its functions' code."""

from __future__ import annotations

import gzip
import pickle
import sys
import tarfile
from pathlib import Path

from ..engine import code
from .preparing import BucketJob


def _saved(job: Path) -> bytes:
    if (job / "job.save").exists():
        return (job / "job.save").read_bytes()
    with tarfile.open(job / "finished.tar.gz") as archive:  # the manager has cleaned up
        member = next(member for member in archive if Path(member.name).name == "job.save")
        return archive.extractfile(member).read()  # type: ignore[union-attr]


def main(folder: Path) -> None:
    job = pickle.loads(gzip.decompress(_saved(folder)))
    if isinstance(job, BucketJob) and (spec := job._spec()).code:
        code.remember(folder / "output", code.of(spec))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
