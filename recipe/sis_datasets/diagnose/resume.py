"""Lets the Sisyphus manager go on after a failure, and takes work back from a job that was cleared."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from .. import files, jobdir
from ..engine import code, current
from ..errors import OutputError, SpecError
from ..plan.planfile import ADOPTED, Plan, difference, read_plan
from ..sources.base import local_stamp
from ..store import layout, progress
from ..store.output import find_output
from ..transport.source import is_remote
from .status import old_code


def _job_at(path: Path) -> Path:
    job = path.parent if path.name == "output" else path
    if not (job / "info").is_file():
        raise SpecError(f"{job} is not a Sisyphus job's folder. Without Sisyphus, run the same command again")
    return job


def _refuse_running(folders: Iterable[Path]) -> None:
    for folder in folders:
        if progress.state_of(folder, progress.read(folder)) == "running":
            raise OutputError(f"{folder} is being written. Stop the manager and its tasks first")


def resume(job: Path) -> list[tuple[str, int]]:
    """Clear the marks of the failed tasks, and return those tasks."""
    job = _job_at(job)
    failed, plan = jobdir.resume(job), read_plan(job / "output")
    for task, task_id in failed:
        if plan and task == "run":
            progress.clear_error(plan.folder(task_id - 1))
    return failed


def redo_old_code(job: Path) -> list[int]:
    """Only a task knows the code as it is now, so each bucket with rows gets one that compares. Returns those."""
    job = _job_at(job)
    output = find_output(job)
    buckets = list(old_code.made_rows(output)) if output else []
    if output and buckets:
        _refuse_running(output.buckets.values())
        (output.root / code.REDO_MARK).touch()
        (output.root / layout.STATS).unlink(missing_ok=True)
        jobdir.reopen(job, buckets)
    return buckets


def old_code_notes(job: Path) -> Iterator[str]:
    """Which rows came from other code than the job has now."""
    output = find_output(job)
    made = old_code.made_rows(output) if output else {}
    if not output or not made:
        return
    failure = current.refresh(_job_at(job))
    old = old_code.old_rows(output)
    if old:
        yield f"{'As of the latest run, ' if failure else ''}{old_code.sentence(old)}"
    if failure:
        yield f"The job's functions cannot be loaded here ({failure})."
        yield f"If you have changed them since they last ran, {old_code.sentence(made)}"
    if old or failure:
        yield "Such rows stay, unless you add --redo-old-code."


def adopt(job: Path, cleared: Path) -> list[int]:
    """Move each bucket that got further in `cleared` into `job`, and return those buckets."""
    if not (old := read_plan(cleared / "output")):
        raise SpecError(f"{cleared} holds no planned output")
    if job.resolve() == cleared.resolve():
        raise SpecError("--from must name the cleared copy, not the job itself")
    root = job / "output"
    new = read_plan(root)
    _check_same(old, new, job, cleared)
    pairs = {i: (old.folder(i), root / old.folder(i).name) for i in range(old.header.concurrent or 1)}
    _refuse_running(folder for pair in pairs.values() for folder in pair)
    root.mkdir(parents=True, exist_ok=True)
    _take_tables(old.root, root)
    if not new:
        # Only the job's planning task can list remote sources, so it checks them before any bucket runs.
        (root / ADOPTED).touch()
        files.replace(root / layout.PLAN, (old.root / layout.PLAN).read_bytes())
    adopted = [
        i for i, (source, target) in pairs.items() if progress.fraction_of(source) > progress.fraction_of(target)
    ]
    for bucket in adopted:
        source, target = pairs[bucket]
        if target.exists():
            target.rename(old.root / f"{target.name}.replaced-{files.unique()}")
        os.rename(source, target)
        progress.clear_error(target)
    return adopted


def _take_tables(old: Path, new: Path) -> None:
    """Copied, since the cleared job stays whole until its buckets have moved. A table's name follows from its bytes."""
    for table in (old / layout.TABLES).glob("[!.]*"):
        target = new / layout.TABLES / table.name
        target.parent.mkdir(exist_ok=True)
        if not target.exists():
            draft = shutil.copyfile(table, target.with_name(f".draft.{files.unique()}"))
            files.sync(draft)
            os.replace(draft, target)


def _check_same(old: Plan, new: Plan | None, job: Path, cleared: Path) -> None:
    if new and (changed := difference(old.header.spec, new.header.spec)):
        raise OutputError(f"{cleared} was made with other options: {changed}")
    if not new and re.sub(r"\.cleared\.\d+$", "", cleared.name) != job.name:
        raise OutputError(f"{cleared} is not a cleared copy of {job}")
    for bucket in range(old.header.concurrent or 1):
        now = {file[:3] for listed in new.files(bucket).values() for file in listed} if new else None
        for listed in old.files(bucket).values():
            for url, size, stamp, *_ in listed:
                moved = now is not None and (url, size, stamp) not in now
                if moved or (not is_remote(url) and size is not None and local_stamp(url) != [size, stamp]):
                    raise OutputError(f"the sources have changed since {cleared} was made, such as {url}")
    if new and new.header.sources != old.header.sources:
        raise OutputError(f"the sources have changed since {cleared} was made: files were added")
