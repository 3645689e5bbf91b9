"""Run as a module by `engine.reloading`: loads a job as its worker would, and prints its functions' code."""

from __future__ import annotations

import gzip
import json
import pickle
import sys
import tarfile
from pathlib import Path

from ..engine.validity import code


def _saved(job: Path) -> bytes:
    if (job / "job.save").exists():
        return (job / "job.save").read_bytes()
    with tarfile.open(job / "finished.tar.gz") as archive:  # the manager has cleaned up
        member = next(member for member in archive if Path(member.name).name == "job.save")
        return archive.extractfile(member).read()  # type: ignore[union-attr]


def main(folder: Path) -> None:
    job = pickle.loads(gzip.decompress(_saved(folder)))
    print("\n" + json.dumps(code.of(job._spec(), folder / "output").to_json()))  # the user's modules may print too


if __name__ == "__main__":
    main(Path(sys.argv[1]))
