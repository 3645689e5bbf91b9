"""Tables of utterances, through our readers of CSV, JSON and Parquet."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ....errors import Ambiguous, SpecError
from ...files.base import HeldBytes
from ...files.csv import reader as csv
from ...files.csv.layout import find_layout
from ...files.json import reader as jsonl
from ...files.parquet import reader as parquet
from ..entries import Wrong, name_or_none
from .labels import split_name
from .records import TextFile, TextRecord
from .stm import channel_of
from .times import seconds_in

_READERS = {".jsonl": jsonl.read, ".ndjson": jsonl.read, ".json": jsonl.read, ".parquet": parquet.read}
ENDINGS = (".csv", ".tsv", *_READERS)
# Each role's usual names. Of several that a table has, the first counts.
USUAL_COLUMNS = {
    "name": ("id", "name", "utt_id", "utterance_id", "segment_id"),
    "audio": ("audio", "audio_filepath", "audio_file", "file_name", "filename", "path", "file", "wav"),
    "recording": ("recording", "recording_id"),
    "text": ("text", "txt", "sentence", "transcript", "transcription"),
    "speaker": ("speaker", "speaker_id", "client_id"),
    "start": ("start", "start_time", "begin", "begin_time", "offset"),
    "end": ("end", "end_time"),
    "duration": ("duration", "seconds"),
    "channel": ("channel",),
    "split": ("split",),
}
_NUMBERS = ("start", "end", "duration")
_UNIT = re.compile(r"[ _]*[ _(\[](s|secs?|seconds|(?P<ms>ms|msec|milliseconds))[)\]]?$")
_LIKE_A_TIME = re.compile(r"(start|begin|end|onset|stop)(?![a-z])|(start|end)time|(t?min|t?max|from|timestamps?)$")
_LONG = 300  # seconds. Whole numbers that lie further apart are rather milliseconds

Fields = Mapping[str, "str | None"] | Sequence[str]


def check_fields(fields: Any) -> None:
    names = filter(None, fields.values()) if isinstance(fields, Mapping) else fields
    if not isinstance(fields, Mapping | list | tuple) or not all(isinstance(name, str) for name in names):
        raise SpecError(f"fields must be a dict from roles to columns, or a list of the columns' names: {fields!r}")
    if unknown := isinstance(fields, Mapping) and [key for key in fields if key not in (*USUAL_COLUMNS, "id")]:
        raise SpecError(f"fields: {unknown[0]!r} is no role. Its keys are {list(USUAL_COLUMNS)}, its values columns")


def rows_of(file: TextFile, numbers: Sequence[str] | None = None, **options: Any) -> Iterator[tuple[int, Any]]:
    """
    Each row as a dict, or as a `Wrong`, after its line.

    :param numbers: the only columns that are not kept as text
    """
    with file.reading(**options) as reading:
        if numbers is not None and (layout := find_layout(reading)):
            texts = [name.lower() for name in layout.names if name not in numbers]
            reading.options = {**reading.options, "text_columns": texts}
        if file.ending == ".parquet" and reading.read_at:
            reading.read_at = HeldBytes(reading.read_at(0, file.span.size))
        for rows in _READERS.get(file.ending, csv.read)(reading):
            bad = [(row.place, Wrong(row.error)) for row in rows.bad]
            yield from sorted([*zip(rows.places.tolist(), rows.table.to_pylist()), *bad], key=lambda row: row[0])


def read(file: TextFile, fields: Fields, *, has_namesake: bool) -> Iterator[TextRecord]:
    """:param has_namesake: a recording has the table's name, so that its rows need not name one"""
    stated = {"name" if role == "id" else role: fields[role] for role in fields} if isinstance(fields, Mapping) else {}
    names = [name for role, usual in USUAL_COLUMNS.items() if role not in _NUMBERS for name in usual]
    names += [name.replace("_", " ") for name in names]
    names += [column.strip().lower() for role, column in stated.items() if column and role not in _NUMBERS]
    header = {} if isinstance(fields, Mapping) else {"names": list(fields)}
    known: dict[tuple[str, ...], dict[str, str]] = {}
    for line, row in rows_of(file, text_columns=names, **header):
        try:
            if isinstance(row, Wrong):
                raise row
            if (columns := tuple(row)) not in known:
                known[columns] = _roles(columns, stated, file)
                if _is_no_name(known[columns], fields, has_namesake):
                    del known[columns]["name"]
            yield _record(line, row, known[columns], file)
        except Wrong as error:
            yield TextRecord(line, problem=str(error))


def _roles(columns: Sequence[str], stated: Mapping[str, str | None], file: TextFile) -> dict[str, str]:
    """Each role's column. One that is stated as None has none."""
    spelled, given = {name.lower(): name for name in columns}, {role: name for role, name in stated.items() if name}
    if absent := [name for name in given.values() if name.strip().lower() not in spelled]:
        raise SpecError(f"{file.name}: fields names {absent}, but its columns are {list(columns)}")
    roles = {role: name if name in columns else spelled[name.strip().lower()] for role, name in given.items()}
    free = {name: column for name, column in spelled.items() if column not in roles.values()}
    free = {_UNIT.sub("", name).replace(" ", "_"): column for name, column in free.items()}
    for role, usual in USUAL_COLUMNS.items():
        is_settled = role in stated or (role == "audio" and "recording" in given)
        is_settled |= role in _NUMBERS and "start" in stated and "start" not in given
        if not is_settled and (column := next((free[name] for name in usual if name in free), None)):
            roles[role] = column
    has_times = "end" in roles or ("start" not in stated and any(map(_LIKE_A_TIME.match, free)))
    has_end = "end" in roles or "duration" in roles
    lacking = "text" if "text" not in roles else "end" if "start" in roles and not has_end else None
    lacking = lacking or ("start" if has_times and "start" not in roles else None)
    if lacking:
        raise Ambiguous(
            f"{file.name}: which of its columns {list(columns)} is the {lacking}? Say so with"
            f" fields={{{lacking!r}: COLUMN}}, or list the columns' names in fields if it has no header"
            + ". If each row is a whole file, set fields={'start': None}"
            * (lacking != "text")
        )
    return roles


def _is_no_name(roles: Mapping[str, str], fields: Fields, has_namesake: bool) -> bool:
    """Beside a file's name, ``name`` is rather a person's. In one recording's table, ``id`` only counts its rows."""
    if "name" not in roles or "name" in fields or "id" in fields:
        return False
    return roles["name"].lower() == "name" if roles.keys() & {"audio", "recording"} else has_namesake


def _record(line: int, row: dict[str, Any], roles: Mapping[str, str], file: TextFile) -> TextRecord:
    def word(role: str) -> str | None:
        found = name_or_none(row[roles[role]], role) if role in roles else None
        return found.strip() or None if found else None

    def time(role: str) -> float:
        if row[roles[role]] is None and roles[role] == "offset":  # as NeMo leaves it out
            return 0.0
        if row[roles[role]] is None:
            raise Wrong(f"its {roles[role]!r} is empty")
        return seconds_in(row[roles[role]], role) / (1000 if _unit_of(roles[role], file) == "ms" else 1)

    start = end = None
    if "start" in roles:
        start = time("start")
        end = time("end") if "end" in roles else round(start + time("duration"), 9)
        is_whole_numbers = all(type(row[roles[role]]) is int for role in _NUMBERS if role in roles)
        if is_whole_numbers and end - start >= _LONG and not _unit_of(roles["start"], file):
            raise Ambiguous(
                f"{file.name}, line {line}: it runs from {start:.0f} to {end:.0f}, which may be milliseconds. Set"
                ' time_unit="ms" or "s"'
            )
    naming = next((role for role in ("audio", "recording", "name") if role in roles), None)
    if naming and not word(naming):
        raise Wrong(f"it names no audio: its {roles[naming]!r} is empty")
    if "split" in roles and not word("split"):
        raise Wrong("its split is empty")
    channel = word("channel")
    return TextRecord(
        line,
        word("text") or "",
        [word(naming) or ""] if naming else [],
        word("name") if naming != "name" else None,
        word("recording") if naming != "recording" else None,
        start,
        end,
        word("speaker"),
        None if channel is None else channel_of(channel, 0),
        {name: value for name, value in row.items() if name not in roles.values()},
        row,
        [split_name(word("split") or "")] if "split" in roles else None,
    )


def _unit_of(column: str, file: TextFile) -> str | None:
    in_name = _UNIT.search(column.lower())
    return file.options.get("time_unit") or (in_name and ("ms" if in_name["ms"] else "s"))
