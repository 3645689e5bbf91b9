"""Learns what a Sisyphus job's functions are today, which takes loading the job as its worker would."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from .. import files
from ..jobdir import SETUP
from ..redact import redact
from .validity.code import CurrentCode

_SECONDS = 300


def note_setup(root: Path, folder: str, work: str) -> None:
    """:param folder: the Sisyphus setup's, which holds `settings.py` and the recipes"""
    sisyphus = os.path.dirname(os.path.dirname(sys.modules["sisyphus"].__file__ or ""))
    path = [*map(os.path.abspath, sys.path), sisyphus]
    setup = {"folder": folder, "work": work, "python": sys.executable, "path": path}
    if (files.read_json(root / SETUP) or {}).get("folder") != folder:
        files.replace_json(root / SETUP, setup)


def code_of(job: Path) -> CurrentCode | str:
    """The job's code as it is today, or why that cannot be loaded."""
    job = job.absolute()
    setup = files.read_json(job / "output" / SETUP)
    if not setup or not os.path.isdir(setup["folder"]):  # release 0.1.0 left none, and a setup may be renamed
        folder = next((str(parent) for parent in job.parents if (parent / "settings.py").exists()), ".")
        sis = Path(shutil.which("sis") or "sis").resolve()
        setup = {"folder": folder, "python": sys.executable, "path": [*sys.path, str(sis.parent)]}
    command = [setup["python"], "-m", "sis_datasets.jobs.reloading", str(job)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(setup["path"])}
    try:
        done = subprocess.run(
            command, cwd=setup["folder"], env=environment, capture_output=True, text=True, timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if done.returncode:
        return redact(done.stderr.strip().rpartition("\n")[2]) or "it ended without a word"
    return CurrentCode.from_json(json.loads(done.stdout.strip().rpartition("\n")[2]))
