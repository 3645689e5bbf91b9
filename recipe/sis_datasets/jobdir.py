"""
A Sisyphus job's folder, read and re-armed without Sisyphus.

Task ids count from 1 through all arrays of a task, so bucket N is always ("run", N + 1).
"""

from __future__ import annotations

import ast
import os
import re
import shlex
import subprocess
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from . import files

ARRAY_LIMIT = 1000  # the highest index under Slurm's default MaxArraySize. Marks on disk depend on it
SETUP = "setup.json"  # in the output: where the job's tasks have found their code
_ARCHIVE = "finished.tar.gz"
_RETRIES = 3  # Sisyphus's default MAX_SUBMIT_RETRIES


def job_of(output: Path) -> Path | None:
    """The job whose `output/` this is."""
    return output.parent if output.name == "output" and (output.parent / "info").is_file() else None


def inputs_of(job: Path) -> list[str]:
    lines = (job / "info").read_text(errors="replace").splitlines()
    return [line.removeprefix("INPUT:").strip() for line in lines if line.startswith("INPUT:")]


def is_finished(job: Path) -> bool:
    return (job / "info").is_file() and any((job / mark).exists() for mark in ("finished", _ARCHIVE))


def consumers(job: Path, paths: Collection[str]) -> list[Path]:
    """The jobs of this setup that have started, and that have one of these paths of the job's output as an input."""
    job, work = job.resolve(), _work_of(job)
    ours = re.compile(rf"/{re.escape(job.name)}/output/*($|({'|'.join(map(re.escape, paths))})(/|$))")
    found = []
    for parent, folders, names in os.walk(work, followlinks=True):
        if "info" not in names:
            continue
        folders.clear()
        if ".cleared." in os.path.basename(parent) or not any(n.startswith(("log.", "finished")) for n in names):
            continue
        inputs = inputs_of(Path(parent))
        if any(ours.search(path) or ours.search(real := os.path.realpath(path)) or real == str(job) for path in inputs):
            found.append(Path(parent))
    return sorted(found)


def _work_of(job: Path) -> Path:
    """A job lies below the path of its class's module, which is another for a user's subclass."""
    job, setup = job.resolve(), files.read_json(job / "output" / SETUP) or {}
    named = Path(setup.get("folder", "."), setup.get("work", "work")).resolve()
    if job.is_relative_to(named):
        return named
    ours = next((parent.parent for parent in job.parents if parent.name == "sis_datasets"), None)
    return ours or next((parent for parent in job.parents if parent.name == "work"), job.parent.parent)


def recovery_hint(job: Path | str) -> str:
    return (
        f"Committed work is kept. After fixing the cause, run: sis-datasets resume {shlex.quote(os.fspath(job))}\n"
        "Do not clear the job (-co, or 'y' at the manager's prompt): that restarts all of it from zero."
    )


def array_name(task: str, before: int) -> str:
    """The name of the task's array that follows its first `before` ids."""
    return f"{task}_plus_{before}" if before else task


def _counted_on(array: str, index: int) -> tuple[str, int]:
    task, _, before = array.partition("_plus_")
    return task, int(before or 0) + index


def _places(task: str, task_id: int) -> list[tuple[str, int]]:
    """The array and index of this id, then those under which release 0.1.0 ran it."""
    before = (task_id - 1) // ARRAY_LIMIT * ARRAY_LIMIT
    return list(dict.fromkeys([(array_name(task, before), task_id - before), (task, task_id)]))


def log_of(job: Path, task: str, task_id: int) -> Path:
    array, index = _places(task, task_id)[0]
    return job / f"log.{array}.{index}"


def failed_tasks(job: Path) -> list[tuple[str, int]]:
    marks = filter(None, (re.fullmatch(r"error\.(\w+)\.(\d+)", name) for name in os.listdir(job)))
    return sorted({_counted_on(mark[1], int(mark[2])) for mark in marks})


def rearm(job: Path, task: str, task_id: int) -> None:
    """Make the manager see this task as not yet started. Its log is kept under another name."""
    for array, index in _places(task, task_id):
        log = job / f"log.{array}.{index}"
        if log.exists():
            log.rename(job / f"{log.name}.before-{files.unique()}")
        for mark in ("usage", "finished", "error"):
            (job / f"{mark}.{array}.{index}").unlink(missing_ok=True)


def resume(job: Path) -> list[tuple[str, int]]:
    """Let the manager go on with the tasks in error or out of tries, and return them. All get their tries back."""
    failed = failed_tasks(job)
    for task, task_id in failed:
        rearm(job, task, task_id)
    return sorted({*failed, *_forget_tries(job)})


def _forget_tries(job: Path) -> list[tuple[str, int]]:
    """The manager counts the submissions that began no further back than the last. Returns who had used them up."""
    spent = []
    for log in job.glob("submit_log.*"):
        array = log.name.partition(".")[2]
        submissions = [ast.literal_eval(line) for line in log.read_text().splitlines()]
        lines_of: dict[int, list[int]] = {}
        for line, (indices, _) in enumerate(submissions):
            for index in indices:
                lines_of.setdefault(index, []).append(line)
        for index, lines in lines_of.items():
            fractions = [submissions[line][1].get("completed_fraction") or 0 for line in lines]
            tries = sum(fraction >= fractions[-1] for fraction in fractions)
            if tries > _RETRIES and not (job / f"finished.{array}.{index}").exists():
                spent.append(_counted_on(array, index))
        files.replace(log, "".join(_first_and_last(submissions, lines_of)).encode())
    return spent


def _first_and_last(submissions: list[Any], lines_of: dict[int, list[int]]) -> Iterator[str]:
    """These stay, since the next request follows from them: with the memory as raised, and the time as first asked."""
    for line, (indices, request) in enumerate(submissions):
        kept = [index for index in indices if line in (lines_of[index][0], lines_of[index][-1])]
        if kept:
            yield f"{(kept, request | {'completed_fraction': -1, 'time': submissions[0][1].get('time')})}\n"


def reopen(job: Path, buckets: Collection[int]) -> None:
    """Make the manager run these buckets and the last task again, also in a job that it has cleaned up."""
    if (job / _ARCHIVE).exists():
        subprocess.run(["tar", "-xzf", _ARCHIVE], cwd=job, check=True)
    (job / "work").mkdir(exist_ok=True)
    for bucket in buckets:
        rearm(job, "run", bucket + 1)
    rearm(job, "finish", 1)
    _forget_tries(job)
    (job / "finished").unlink(missing_ok=True)
    (job / _ARCHIVE).unlink(missing_ok=True)
