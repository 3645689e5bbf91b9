"""Learns what a Sisyphus job's functions are today, which takes loading the job as its worker would."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

from .. import files
from ..redact import redact

SETUP = "setup.json"  # in the output: where the job's tasks have found their code
_SECONDS = 300


def note_setup(root: Path, folder: str) -> None:
    """:param folder: the Sisyphus setup's, which holds `settings.py` and the recipes"""
    sisyphus = os.path.dirname(os.path.dirname(sys.modules["sisyphus"].__file__ or ""))
    setup = {"folder": folder, "python": sys.executable, "path": [*map(os.path.abspath, sys.path), sisyphus]}
    if files.read_json(root / SETUP) is None:
        files.replace_json(root / SETUP, setup)


def refresh(job: Path) -> str | None:
    """Make `code.latest` tell of today's code. Returns why that failed, if it did."""
    job = job.absolute()
    setup = files.read_json(job / "output" / SETUP)
    if not setup:  # release 0.1.0 left none
        folder = next((str(parent) for parent in job.parents if (parent / "settings.py").exists()), ".")
        sis = Path(shutil.which("sis") or "sis").resolve()
        setup = {"folder": folder, "python": sys.executable, "path": [*sys.path, str(sis.parent)]}
    command = [setup["python"], "-m", "sis_datasets.jobs.current", str(job)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(setup["path"])}
    try:
        done = subprocess.run(
            command, cwd=setup["folder"], env=environment, capture_output=True, text=True, timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return redact(done.stderr.strip().rpartition("\n")[2]) or "it ended without a word" if done.returncode else None
