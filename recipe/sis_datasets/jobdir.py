"""A Sisyphus job's folder, read and re-armed without Sisyphus."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Collection
from pathlib import Path

from . import files

_ARCHIVE = "finished.tar.gz"


def job_of(output: Path) -> Path | None:
    """The job whose `output/` this is."""
    return output.parent if output.name == "output" and (output.parent / "info").is_file() else None


def recovery_hint(job: Path | str) -> str:
    return (
        f"Committed work is kept. After fixing the cause, run: sis-datasets resume {shlex.quote(os.fspath(job))}\n"
        "Do not clear the job (-co, or 'y' at the manager's prompt): that restarts all of it from zero."
    )


def failed_tasks(job: Path) -> list[tuple[str, int]]:
    marks = filter(None, (re.fullmatch(r"error\.(\w+)\.(\d+)", name) for name in os.listdir(job)))
    return sorted((mark[1], int(mark[2])) for mark in marks)


def rearm(job: Path, task: str, task_id: int) -> None:
    """Make the manager see this task as not yet started. Its log is kept under another name."""
    log = job / f"log.{task}.{task_id}"
    if log.exists():
        log.rename(job / f"{log.name}.before-{files.unique()}")
    for mark in ("usage", "finished", "error"):
        (job / f"{mark}.{task}.{task_id}").unlink(missing_ok=True)


def reopen(job: Path, buckets: Collection[int]) -> None:
    """Make the manager run these buckets and the last task again, also in a job that it has cleaned up."""
    if (job / _ARCHIVE).exists():
        subprocess.run(["tar", "-xzf", _ARCHIVE], cwd=job, check=True)
    (job / "work").mkdir(exist_ok=True)
    for bucket in buckets:
        rearm(job, "run", bucket + 1)
    rearm(job, "finish", 1)
    (job / "finished").unlink(missing_ok=True)
    (job / _ARCHIVE).unlink(missing_ok=True)
