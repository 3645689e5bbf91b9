"""Lets the Sisyphus manager go on after a failure, and takes work back from a job that was cleared."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from .. import files, jobdir
from ..engine import reloading
from ..engine.validity import code, refusals
from ..errors import OutputError, SpecError
from ..outputs import Output
from ..outputs.held import Linker
from ..plan.planfile import ADOPTED, Plan, difference, read_plan
from ..sources.base import local_stamp
from ..store import layout, progress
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
    """Have the manager run the buckets with rows of other code again, and return them."""
    job = _job_at(job)
    output, _, rows = _old_rows(job)
    if not output or not rows:
        return []
    _refuse_running(output.folders.values())
    if started := jobdir.consumers(job, [layout.STATS, *(output.folders[bucket].name for bucket in rows)]):
        listed = "".join(f"  {consumer}\n" for consumer in started)
        raise OutputError(
            f"These jobs have started on the rows of {job}, and would keep them:\n{listed}"
            "Give the job another `version` instead. That makes it anew, and all jobs that depend on it"
        )
    for bucket in rows:  # first, since the manager hands a bucket with these files to any new job
        folder = output.folders[bucket]
        for mark in (folder / layout.DATASET_DICT, folder / layout.STATE, *folder.glob(f"[!.]*/{layout.STATE}")):
            mark.unlink(missing_ok=True)
    (output.root / layout.STATS).unlink(missing_ok=True)
    (output.root / layout.KEEP_MARK).unlink(missing_ok=True)
    if latest := code.latest(output.root):
        code.remember(output.root, replace(latest, kept=False))
    (output.root / layout.REDO_MARK).touch()
    jobdir.reopen(job, rows)
    return list(rows)


def keep_old_code(job: Path) -> dict[int, int]:
    """Let the rows of other code stay until the next edit, and return them by bucket."""
    output, current, rows = _old_rows(job := _job_at(job))
    if output and not jobdir.is_finished(job):
        # A task may see other values than we do, such as from its environment. So the first one records its own.
        definitions = {} if isinstance(current, str) else current.definitions
        files.replace_json(output.root / layout.KEEP_MARK, definitions)
        (output.root / layout.REDO_MARK).unlink(missing_ok=True)
    if not output or not rows or isinstance(current, str):
        return rows
    code.remember(output.root, replace(current, kept=True))
    if stats := files.read_json(output.root / layout.STATS):
        files.replace_json(output.root / layout.STATS, {**stats, "old_code": code.counted(rows)})
    return rows


def _old_rows(job: Path) -> tuple[Output | None, code.CurrentCode | str, dict[int, int]]:
    """If the job's code cannot be loaded here, why not, and all rows that any code has made."""
    output = Output.find(job)
    made = old_code.made_rows(output) if output else {}
    if not output or not made:
        return output, "", {}
    current = reloading.code_of(job)
    return output, current, made if isinstance(current, str) else current.old_rows_by_bucket(old_code.states(output))


def old_code_notes(job: Path) -> Iterator[str]:
    """Which rows came from other code than the job has now."""
    output, current, rows = _old_rows(_job_at(job))
    if not output or not rows:
        return
    if isinstance(current, str):
        yield f"The job's functions cannot be loaded here ({current})."
        yield f"If you have changed them since they last ran, {old_code.sentence(rows)}"
    else:
        yield old_code.sentence(rows)
    if isinstance(current, str) or not (current.kept or (output.root / layout.REDO_MARK).exists()):
        yield f"No task goes on with such rows. {refusals.code_ways(output.root)}"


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
    _take_held(old.root / layout.HELD, root / layout.HELD)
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
            with files.drafted(target) as draft:
                shutil.copyfile(table, draft)


def _take_held(old: Path, new: Path) -> None:
    """The shards that the buckets of a view share. Their tables come last, since those say that all are there."""
    for path in (*old.glob("*.arrow"), *old.glob("*.json")):
        new.mkdir(exist_ok=True)
        if not (new / path.name).exists():
            Linker().link(str(path), str(new / path.name))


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
