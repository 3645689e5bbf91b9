"""Which version of the user's code each committed row came from."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ... import files
from ...describe import digest
from ...reach.definitions import changed_definitions
from ...redact import public_name
from ...spec import Spec
from ...store import layout
from ...store.model import MAPPED, OUT, State
from ...store.notes import Code
from ...store.versions import FileVersion, look_at
from ...transport.source import is_remote
from .today import CurrentFiles

TABLES = "tables"  # in `Code.reach`, beside the roles of the functions


@dataclass(frozen=True)
class CurrentCode:
    """The code of a run, against which the rows are counted. That of an output's latest run is its `functions.json`."""

    code: Code
    kept: bool = False  # the user has asked that the rows of other code stay
    met: list[Code] = field(default_factory=list)  # tells what the code of formats 1 and 2 has reached
    definitions: dict[str, dict[str, str]] = field(default_factory=dict)  # as `Reach.definitions`
    tables: list[FileVersion] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "code": self.code._asdict(), "met": [version._asdict() for version in self.met]}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> CurrentCode:
        if "code" not in record:  # format 2
            return cls(Code(**record))
        met, tables = [Code(**each) for each in record["met"]], [FileVersion(*each) for each in record["tables"]]
        return cls(Code(**record["code"]), record["kept"], met, record["definitions"], tables)

    def differences(self, version: Code, role: str | None = None) -> list[str]:
        """The names of what is not as in `version`."""
        if version.reach is None:
            version = next((other for other in self.met if not _by_bytecode(version, other)), version)
        then, now = version.reach, self.code.reach
        if then is None or now is None:
            return _by_bytecode(version, self.code, role)
        roles = [role] if role else [each for each in now if each != TABLES]
        edited = [
            name for each in roles for name in now[each] if then[each].get(name, now[each][name]) != now[each][name]
        ]
        others = [name for each in roles for name in sorted(then[each].keys() ^ now[each].keys())]
        # Of a table that is gone or out of reach nothing is known.
        tables = [] if role else [name for name, found in now[TABLES].items() if then[TABLES].get(name, found) != found]
        return [*dict.fromkeys(edited or others), *tables]

    def old_rows(self, state: State) -> int | None:
        """How many of the bucket's rows came from other code. None if other code has had no part in it."""
        versions = state.notes.code
        if not has_progress(state) or not any(map(self.differences, versions)):
            return None
        ends = [*(version.from_row for version in versions[1:]), rows_made(state)]
        old = ((version, end) for version, end in zip(versions, ends) if self.differences(version))
        return sum(max(rows - each.from_row.get(split, 0), 0) for each, end in old for split, rows in end.items())

    def old_rows_by_bucket(self, states: Mapping[int, State]) -> dict[int, int]:
        counts = {bucket: self.old_rows(state) for bucket, state in states.items()}
        return {bucket: rows for bucket, rows in counts.items() if rows is not None}

    def what_changed(self, state: State) -> list[str]:
        return list(dict.fromkeys(name for version in state.notes.code for name in self.differences(version)))

    def tags_in(self, state: State) -> set[str]:
        """Those of the bucket's units that this code has made."""
        same = [version for version in state.notes.code if not self.differences(version)]
        return set(map(tag, [self.code, *same, *(each for each in self.met if not self.differences(each))]))

    def begin(self, state: State) -> None:
        """Note that rows come from this code from here on."""
        made = rows_made(state)
        versions = [
            each._replace(from_row={split: min(row, made.get(split, 0)) for split, row in each.from_row.items()})
            for each in (state.notes.code if has_progress(state) else ())
        ]
        while len(versions) > 1 and all(versions[-1].from_row.get(split, 0) == rows for split, rows in made.items()):
            versions.pop()  # it has left no row
        if not versions or self.differences(versions[-1]):
            versions.append(self.code._replace(from_row=made))
        state.notes.code = versions


def of(spec: Spec, root: Path) -> CurrentCode:
    """Today's code. Take it before any function can change its own state."""
    reach = {role: each.parts for role, each in spec.reach.items()}
    reach[TABLES] = {}
    earlier, tables, definitions = latest(root), list[FileVersion](), dict[str, dict[str, str]]()
    for each in spec.reach.values():
        for file, names in each.definitions.items():
            definitions.setdefault(file, {}).update(names)
    known = {table[:4]: table for table in earlier.tables} if earlier else {}
    today = CurrentFiles()
    for label, listed in _tables(spec, root, earlier.tables if earlier else []).items():
        own = [known.get(f[:4]) or f._replace(digest=f.stamp if is_remote(f.url) else today.digest(f)) for f in listed]
        before = (earlier.code.reach or {}).get(TABLES, {}).get(label) if earlier else None
        if found := digest(repr([(file.size, file.digest) for file in own]).encode()) if own else before:
            reach[TABLES][label] = found  # a table that is gone is taken to be as it was
        tables += own
    code = Code(spec.code, {}, spec.code_details, reach)
    met = earlier.met if earlier else []
    met = met if any(not _by_bytecode(code, other) for other in met) else [*met, code]
    current = CurrentCode(code, False, met, definitions, tables)
    return replace(current, kept=bool(earlier and earlier.kept and not current.differences(earlier.code)))


def _tables(spec: Spec, root: Path, known: list[FileVersion]) -> dict[str, list[FileVersion]]:
    """By their names, the tables of Lookups, the models, and the data files that the code names."""
    holders = {id(holder): holder for each in spec.reach.values() for holder in each.versioned}
    tables = [(each, *table) for each in holders.values() for table in each._tables(spec.access, str(root), known)]
    named: dict[str, list[FileVersion]] = {}
    for number, (holder, name, found) in enumerate(tables, 1):
        named.setdefault(holder._label(_last_part(name), number), []).extend(found)
    inside = f"{root.resolve()}/"
    for path in sorted(
        {path for each in spec.reach.values() for path in each.data_files if not path.startswith(inside)}
    ):
        named.setdefault(f"the file {_last_part(path)}", []).append(look_at(path))
    return named


def _last_part(path: str) -> str:
    """The rest changes when a setup is renamed."""
    return public_name(path).rstrip("/").rpartition("/")[2]


def tag(version: Code) -> str:
    return digest(json.dumps(version.reach or [version.functions, version.details], sort_keys=True).encode())


def _by_bytecode(version: Code, other: Code, role: str | None = None) -> list[str]:
    """The differences as formats 1 and 2 can tell them. Format 1 holds no details."""
    names = [name for name, own in version.functions.items() if other.functions.get(name) != own]
    if not (version.details and other.details):
        return names
    if all(version.details[each] == other.details[each] for each in ([role] if role else version.details)):
        return []
    return names or [f"a default, helper, constant or Lookup table of {', '.join(other.functions) or 'map_func'}"]


def latest(root: Path) -> CurrentCode | None:
    record = files.read_json(root / layout.CODE)
    return CurrentCode.from_json(record) if record else None


def is_to_keep(root: Path) -> bool:
    """Whether `resume --keep-old-code` has left its mark, and nothing was edited since."""
    definitions = files.read_json(root / layout.KEEP_MARK)
    return definitions is not None and not changed_definitions(definitions)


def remember(root: Path, current: CurrentCode) -> None:
    if current != latest(root):
        files.replace_json(root / layout.CODE, current.to_json())


def counted(old_rows: Mapping[int, int]) -> dict[str, Any]:
    """As `old_code` in the statistics."""
    return {"rows": sum(old_rows.values()), "buckets": {str(bucket): rows for bucket, rows in old_rows.items()}}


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
