"""One bucket from claim to finished folder, however often it is interrupted or started twice."""

from __future__ import annotations

import errno
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .. import files, formats
from ..errors import OutputError, SisDatasetsError
from ..outputs import Bucket
from ..sources.shaping import Shape
from ..store import layout, manifest, progress
from ..store.log import Attempt, TakenOver
from ..store.model import State
from . import budget, rewinding, sealing, validity
from .listing import client_for
from .reporter import Reporter
from .reuse import set_aside
from .route import fill
from .run import BucketRun, Run
from .validity import code

log = logging.getLogger("sis_datasets")


def run_bucket(job: Run, bucket: int, *, patient: bool = False) -> State:
    """A bucket is taken from whoever has it, since they may hang. A `patient` caller waits for a live writer."""
    folder = job.plan.folder(bucket)
    try:
        with disk_errors(folder), formats.rules_of(job.plan.header.format):
            if patient and progress.state_of(folder, progress.read(folder)) == "running":
                _wait_for_successor(folder)
            while True:
                validity.check_plan_stands(job.plan)
                if not layout.is_finished(folder):
                    _attempt(job, bucket)
                elif state := _if_it_stands(job, bucket):
                    return state
    except SisDatasetsError as error:
        raise error.within(f"bucket {bucket}")  # noqa: B904


def _attempt(job: Run, bucket: int) -> None:
    attempt = Attempt(job.plan.folder(bucket))
    try:
        attempt.claim()
        if not layout.is_finished(attempt.folder):
            _work(job, bucket, attempt)
    except Exception as error:
        # Once replaced, any error may come of the files that our successor has removed.
        if not isinstance(error, TakenOver) and not (attempt.claimed and attempt.replaced):
            raise
        _wait_for_successor(attempt.folder)


def _work(job: Run, bucket: int, attempt: Attempt) -> None:
    title = f"bucket {bucket}" if job.shows_progress else None
    with client_for(job.spec) as client, Reporter(attempt, title, client.meter) as reporter:
        try:
            items, shape = job.plan.files(bucket), Shape.of(job.spec, job.plan, job.workers.processes)
            validity.check_plan_stands(job.plan)  # so these are its items
            attempt.sweep()
            verdict = validity.judge(job, bucket, items, attempt)
            if verdict.old_code:
                return set_aside(attempt.folder)
            rewinding.apply(attempt, verdict)
            task = BucketRun(job, bucket, items, attempt, client, reporter, shape)
            if not attempt.state.notes.sealed:
                _fill(task)
                sealing.seal(task)
            sealing.publish(attempt)
        except OSError as error:
            raise _as_ours(error, attempt.folder, reporter.where)  # noqa: B904
    return None


def _fill(task: BucketRun) -> None:
    budget.check(task, final=False)
    while True:
        sealing.begin(task)
        rewind = fill(task)
        if not rewind:
            break
        task.attempt.roll_back()
        where = "its first item" if rewind.from_start else "its last commit"
        log.warning("bucket %d starts again from %s: %s", task.bucket, where, rewind.reason)
        notes = task.state.notes
        notes.staged, notes.replaced = notes.staged or rewind.staged, [*notes.replaced, *rewind.replaced]
        if rewind.from_start:
            rewinding.to_start(task.state)
    budget.check(task, final=True)


def _if_it_stands(job: Run, bucket: int) -> State | None:
    """A finished bucket's state. None if it has been discarded."""
    folder = job.plan.folder(bucket)
    files.discard(folder / layout.STORE)
    state = manifest.read_manifest(folder)
    if not state and layout.is_finished(folder):
        raise OutputError(
            f"{folder} holds a dataset without {layout.MANIFEST}. If it is ours, run `sis-datasets repair`"
        )
    if not state:
        return None
    verdict = validity.judge_finished(job, bucket, state)
    if verdict == validity.Verdict():
        Bucket(folder).check_whole(shared=False)  # the last check looks at those
        return state
    validity.check_plan_stands(job.plan)  # or it is we who are out of date
    (job.plan.root / layout.STATS).unlink(missing_ok=True)
    if verdict.old_code and (latest := code.latest(job.plan.root)) and job.code.differences(latest.code):
        raise OutputError("a run with newer code has started meanwhile, so this one stops")
    (set_aside if verdict.old_code else files.discard)(folder)
    return None


@contextmanager
def disk_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _as_ours(error, folder, "")  # noqa: B904


def _as_ours(error: OSError, folder: Path, where: str) -> Exception:
    if isinstance(error, SisDatasetsError):
        return error
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    advice = ". The disk or the quota is full. Finished shards are kept: make room and run again" if full else ""
    return OutputError(f"{error.filename or folder}: {error.strerror or error}{where}{advice}")


def _wait_for_successor(folder: Path) -> None:
    """Returns when it has finished, or has died so that the bucket is ours again."""
    said = False
    while (state := progress.state_of(folder, beat := progress.read(folder))) == "running":
        if not said and beat["pid"] != os.getpid():
            log.warning("%s: process %s on %s has taken over. Waiting for it", folder, beat["pid"], beat["host"])
            said = True
        time.sleep(0.2)
    if state == "failed":
        raise OutputError(f"process {beat['pid']} on {beat['host']} took over, and failed: {beat['error']}")
