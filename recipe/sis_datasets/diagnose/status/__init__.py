"""A row per bucket, from its heartbeat or its manifest."""

from __future__ import annotations

import os
from itertools import islice
from pathlib import Path
from typing import Any

from ... import jobdir
from ...engine import reloading, validity
from ...engine.validity import code
from ...errors import OutputError
from ...outputs import Bucket, Output
from ...store import progress, records, totals
from ...store.model import BAD
from . import old_code

LISTED_BAD_ROWS = 200


def status(out: str | os.PathLike[str], *, bad_rows: int = LISTED_BAD_ROWS) -> dict[str, Any]:
    output, split = Output.of_ours(out), Bucket(Path(os.path.realpath(out))).only_split
    job = jobdir.job_of(output.root)
    marks = {}
    for task, task_id in jobdir.failed_tasks(job) if job else ():
        if job and task == "run":
            marks[task_id - 1] = jobdir.log_of(job, task, task_id)
    rows = [_bucket(output, number, split, marks.get(number)) for number in output.buckets]
    listed: list[dict[str, Any]] = []
    for row in rows:
        if row["bad_rows"] and len(listed) < bad_rows:
            found = _bad_rows(output.buckets[row["bucket"]].folder, bad_rows - len(listed))
            listed += [{"bucket": row["bucket"], **bad} for bad in found]
    summed = (*totals.COUNTS, "files", "files_done", "retries", "seconds_lost", "rows_per_second", "bytes_per_second")
    total: dict[str, Any] = {key: sum(row[key] or 0 for row in rows) for key in summed}
    total["rows_per_second"], total["bytes_per_second"] = (
        sum(row[key] for row in rows if row["state"] == "running") for key in summed[-2:]
    )
    total["retries"] += output.header.retries if output.header else 0  # while listing
    hours = [row["hours"] for row in rows if row["hours"] is not None or row["rows"]]
    total["hours"] = sum(hours) if hours and None not in hours else None
    total["fraction"] = sum(row["fraction"] for row in rows) / len(rows)
    states = {state: sum(row["state"] == state for row in rows) for state in progress.STATES}
    old = old_code.old_rows(output)
    return {
        "out": str(output.root),
        "job": job and str(job),
        "states": states,
        "total": total,
        "buckets": rows,
        "bad_rows": listed,
        "old_code": code.counted(old) if old else None,
        "out_of_date": _out_of_date(output, job) if states["done"] == len(rows) else [],
    }


def of_inputs(job: Path) -> list[str]:
    """For a job without rows of its own, such as an export: why the outputs that it has read are out of date."""
    roots = {found.root: None for found in map(Output.find, jobdir.inputs_of(job)) if found}
    reports = (status(root, bad_rows=0) for root in roots)
    return [f"its input {report['out']} is, since {reason}" for report in reports for reason in report["out_of_date"]]


def _out_of_date(output: Output, job: Path | None) -> list[str]:
    latest = code.latest(output.root)
    is_known = latest and latest.definitions and all(map(os.path.exists, latest.definitions))
    # Loading a job runs its code, which is not for a colleague's.
    must_load = job and not is_known and old_code.made_rows(output) and job.stat().st_uid == os.getuid()
    current = reloading.code_of(job) if job and must_load else None
    return validity.why_out_of_date(output, None if isinstance(current, str) else current)


def _bucket(output: Output, number: int, split: str | None, failed_log: Path | None) -> dict[str, Any]:
    folder = output.buckets[number].folder
    beat = progress.read(folder)
    state = progress.state_of(folder, beat)
    files = output.header.buckets[number].files if output.header else None
    if state == "done":
        try:
            beat = _from_manifest(output.buckets[number], split, files)
        except OutputError as error:
            state, beat = "failed", {"error": str(error)}
    elif failed_log and state != "failed":
        state, beat = "failed", {**beat, "error": f"its task is marked as failed; see {failed_log.name}"}
    moving = state in ("running", "done")
    return {
        "bucket": number,
        "state": state,
        "phase": beat.get("phase") if state == "running" else None,
        "files": files,
        **{key: beat.get(key, 0) for key in ("files_done", "fraction", *totals.COUNTS, "retries", "seconds_lost")},
        "hours": totals.with_hours(beat).get("hours"),
        **{key: beat.get(key, 0) if moving else 0 for key in ("rows_per_second", "bytes_per_second")},
        "seconds_left": beat.get("seconds_left") if state == "running" else None,
        "error": beat.get("error"),
        "timeline": beat.get("timeline", []),
    }


def _from_manifest(bucket: Bucket, split: str | None, files: int | None) -> dict[str, Any]:
    bucket.check_whole()
    state = bucket.state
    sums = totals.of_track(state.splits[split]) if split and split in state.splits else totals.of_bucket(state)
    beat = {**state.notes.history, **sums, "fraction": 1.0, "files_done": files}
    seconds = beat.get("seconds") or float("inf")
    return {**beat, "rows_per_second": beat["rows"] / seconds, "bytes_per_second": beat["bytes"] / seconds}


def _bad_rows(folder: Path, count: int) -> list[dict[str, Any]]:
    try:
        return list(islice(records.read(folder, BAD), count))
    except (OSError, OutputError):  # its writer has just finished, or the file is damaged
        return []
