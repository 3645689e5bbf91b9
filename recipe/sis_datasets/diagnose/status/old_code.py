"""Which buckets hold rows from another version of the user's functions."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from ...engine.validity import code
from ...errors import OutputError
from ...outputs import Output
from ...store.model import State
from ...store.watcher import Watcher

_NAMED_BUCKETS = 20
_watcher = lru_cache(4096)(Watcher)  # so that `--watch` reads only the new records


def states(output: Output) -> dict[int, State]:
    found = {}
    for number, folder in output.folders.items():
        with suppress(OutputError):  # it shows as that bucket's error
            found[number] = _watcher(folder).state()
    return found


def old_rows(output: Output) -> dict[int, int]:
    """By bucket, the rows from other code than that of the latest run."""
    latest = code.latest(output.root)
    return latest.old_rows_by_bucket(states(output)) if latest else {}


def made_rows(output: Output) -> dict[int, int]:
    """By bucket, the rows that any version of the functions has made, and that an edit would thus make old."""
    return {
        number: sum(code.rows_made(state).values())
        for number, state in states(output).items()
        if code.has_progress(state) and any(v.functions or any((v.reach or {}).values()) for v in state.notes.code)
    }


def sentence(rows: Mapping[int, int]) -> str:
    named = [f"{count:,} in bucket {bucket}" for bucket, count in rows.items()]
    more = f" and more in {len(named) - _NAMED_BUCKETS} others" if len(named) > _NAMED_BUCKETS else ""
    return f"{sum(rows.values()):,} rows came from other code: {', '.join(named[:_NAMED_BUCKETS])}{more}."


def remarks(report: Mapping) -> list[str]:
    """:param report: what `status` returns"""
    lines = [f"Out of date: {reason}." for reason in report["out_of_date"]]
    if lines and report["job"]:
        lines.append(
            "Sisyphus never runs a finished job again. Give another `version` to the job whose code or source has"
            " changed. That job is then made anew, and so are all that depend on it."
        )
    elif lines:
        lines.append("Run the commands that made it again, from the source on. Each says which option it needs.")
    if report["old_code"]:
        rows = {int(bucket): count for bucket, count in report["old_code"]["buckets"].items()}
        lines.append(f"{sentence(rows)} `{'resume' if report['job'] else 'run'} --redo-old-code` makes them again.")
    return lines
