"""A row per bucket, from its heartbeat or its manifest."""

from __future__ import annotations

import os
from itertools import islice
from pathlib import Path
from typing import Any

from ... import jobdir
from ...errors import OutputError
from ...store import layout, progress, records, totals
from ...store.manifest import read_manifest
from ...store.model import BAD
from ...store.output import Output, open_output

LISTED_BAD_ROWS = 200


def status(out: str | os.PathLike[str], *, bad_rows: int = LISTED_BAD_ROWS) -> dict[str, Any]:
    output = open_output(out)
    job = jobdir.job_of(output.root)
    marked = {task_id - 1 for task, task_id in jobdir.failed_tasks(job) if task == "run"} if job else set()
    rows = [_bucket(output, number, folder, number in marked) for number, folder in output.buckets.items()]
    listed: list[dict[str, Any]] = []
    for row in rows:
        if row["bad_rows"] and len(listed) < bad_rows:
            found = _bad_rows(output.buckets[row["bucket"]], bad_rows - len(listed))
            listed += [{"bucket": row["bucket"], **bad} for bad in found]
    summed = (*totals.COUNTS, "files", "files_done", "retries", "seconds_lost", "rows_per_second", "bytes_per_second")
    total: dict[str, Any] = {key: sum(row[key] or 0 for row in rows) for key in summed}
    total["rows_per_second"], total["bytes_per_second"] = (
        sum(row[key] for row in rows if row["state"] == "running") for key in summed[-2:]
    )
    total["retries"] += output.header.retries if output.header else 0  # while listing
    hours = [row["hours"] for row in rows if row["hours"] is not None]
    total |= {"hours": sum(hours) if hours else None, "fraction": sum(row["fraction"] for row in rows) / len(rows)}
    states = {state: sum(row["state"] == state for row in rows) for state in progress.STATES}
    return {
        "out": str(output.root),
        "job": job and str(job),
        "states": states,
        "total": total,
        "buckets": rows,
        "bad_rows": listed,
    }


def _bucket(output: Output, number: int, folder: Path, marked: bool) -> dict[str, Any]:
    beat = progress.read(folder)
    state = progress.state_of(folder, beat)
    files = output.header.buckets[number].files if output.header else None
    if state == "done":
        try:
            beat = _from_manifest(folder, files)
        except OutputError as error:
            state, beat = "failed", {"error": str(error)}
    elif marked and state != "failed":
        state, beat = "failed", {**beat, "error": f"its task is marked as failed; see log.run.{number + 1}"}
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


def _from_manifest(folder: Path, files: int | None) -> dict[str, Any]:
    if not (state := read_manifest(folder)):
        raise OutputError(f"{folder / layout.MANIFEST} is missing. `sis-datasets repair` rebuilds it")
    beat = {**state.notes.history, **totals.of_bucket(state), "fraction": 1.0, "files_done": files}
    seconds = beat.get("seconds") or float("inf")
    return {**beat, "rows_per_second": beat["rows"] / seconds, "bytes_per_second": beat["bytes"] / seconds}


def _bad_rows(folder: Path, count: int) -> list[dict[str, Any]]:
    try:
        return list(islice(records.read(folder, BAD), count))
    except (OSError, OutputError):  # its writer has just finished, or the file is damaged
        return []
