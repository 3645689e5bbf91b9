"""Which buckets hold rows from another version of the user's functions."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from ...engine import code
from ...errors import OutputError
from ...store.model import State
from ...store.output import Output, Watcher

_NAMED_BUCKETS = 20
_watcher = lru_cache(4096)(Watcher)  # so that `--watch` reads only the new records


def _states(output: Output) -> dict[int, State]:
    states = {}
    for number, folder in output.buckets.items():
        with suppress(OutputError):  # it shows as that bucket's error
            states[number] = _watcher(folder).state()
    return states


def old_rows(output: Output) -> dict[int, int]:
    """By bucket, the rows from other code than that of the latest run."""
    latest = code.latest(output.root)
    return code.old_rows_by_bucket(_states(output), latest) if latest else {}


def made_rows(output: Output) -> dict[int, int]:
    """By bucket, the rows that any version of the functions has made, and that an edit would thus make old."""
    return {
        number: sum(code.rows_made(state).values())
        for number, state in _states(output).items()
        if code.has_progress(state) and any(version.functions for version in state.notes.code)
    }


def sentence(rows: Mapping[int, int]) -> str:
    named = [f"{count:,} in bucket {bucket}" for bucket, count in rows.items()]
    more = f" and more in {len(named) - _NAMED_BUCKETS} others" if len(named) > _NAMED_BUCKETS else ""
    return f"{sum(rows.values()):,} rows came from other code: {', '.join(named[:_NAMED_BUCKETS])}{more}."


def warning(report: Mapping) -> str | None:
    """:param report: what `status` returns"""
    if not report["old_code"]:
        return None
    rows = {int(bucket): count for bucket, count in report["old_code"]["buckets"].items()}
    return f"{sentence(rows)} `{'resume' if report['job'] else 'run'} --redo-old-code` makes them again."
