"""Which version of the user's functions each committed row came from."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from .. import files
from ..describe import digest
from ..spec import Spec
from ..store import layout
from ..store.model import MAPPED, OUT, State
from ..store.notes import Code

REDO_MARK = ".redo-old-code"  # in an output whose tasks cannot be given the flag


def of(spec: Spec) -> Code:
    return Code(spec.code, {}, spec.code_details)


def tag(version: Code) -> str:
    return digest(json.dumps([version.functions, version.details], sort_keys=True).encode())


def is_same(version: Code, current: Code) -> bool:
    if version.details and current.details:
        return version.details == current.details
    return not changed_names(version, current)  # format 1 holds no details


def changed_names(version: Code, current: Code) -> list[str]:
    return [name for name, own in version.functions.items() if current.functions.get(name) != own]


def what_changed(version: Code, current: Code) -> str:
    names = changed_names(version, current)
    if names:
        return f"the code of {', '.join(names)}"
    return f"a default, helper, constant or Lookup table of {', '.join(current.functions) or 'map_func'}"


def remember(root: Path, current: Code) -> None:
    """The code of the latest run, against which `status` and the statistics count."""
    if current != latest(root):
        files.replace_json(root / layout.CODE, current._asdict())


def latest(root: Path) -> Code | None:
    record = files.read_json(root / layout.CODE)
    return Code(**record) if record else None


def rows_made(state: State) -> dict[str, int]:
    """By split, the rows that have been through the functions."""
    rows: dict[str, int] = {}
    for name, track in state.tracks.items():
        if name.startswith((OUT, MAPPED)):
            split = name.partition("/")[2]
            rows[split] = max(rows.get(split, 0), track.rows)
    return rows


def has_progress(state: State) -> bool:
    """Whether any row has been through the functions, even if they kept none."""
    return any(
        any(t.at.cursor[:2]) and t.at.rows_in for name, t in state.tracks.items() if name.startswith((OUT, MAPPED))
    )


def old_rows(state: State, current: Code) -> int | None:
    """How many of the bucket's rows came from other code. None if other code has had no part in it."""
    versions = state.notes.code
    if not has_progress(state) or all(is_same(version, current) for version in versions):
        return None
    ends = [*(version.from_row for version in versions[1:]), rows_made(state)]
    old = ((version, end) for version, end in zip(versions, ends) if not is_same(version, current))
    return sum(max(rows - version.from_row.get(split, 0), 0) for version, end in old for split, rows in end.items())


def old_rows_by_bucket(states: Mapping[int, State], current: Code | None) -> dict[int, int]:
    counts = {bucket: old_rows(state, current) for bucket, state in states.items()} if current else {}
    return {bucket: rows for bucket, rows in counts.items() if rows is not None}


def begin(state: State, current: Code) -> None:
    """Note that rows come from `current` from here on."""
    made = rows_made(state)
    versions = [
        version._replace(from_row={split: min(row, made.get(split, 0)) for split, row in version.from_row.items()})
        for version in (state.notes.code if has_progress(state) else ())
    ]
    while len(versions) > 1 and all(versions[-1].from_row.get(split, 0) == rows for split, rows in made.items()):
        versions.pop()  # it has left no row
    if not versions or not is_same(versions[-1], current):
        versions.append(current._replace(from_row=made))
    state.notes.code = versions
