"""
The format versions, and all that tells them apart. No other module compares a format's number.

Release 0.1.0 wrote format 1, and 0.2.0 wrote format 2. Their records are upgraded in memory as they are read, and the
files stay as they are. An output that they began is finished by their rules, so that all its rows are read alike.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from .errors import OutputError

CURRENT = 3  # of plans, log records and manifests

# A state of the process, since it must reach the reading threads and the audio values inside a user's function.
_begun_in: list[int] = []


def check_readable(number: int, where: object) -> None:
    if number > CURRENT:
        raise OutputError(f"{where}: its format {number} comes from a newer release of sis-datasets. Please upgrade")


def is_current(number: int) -> bool:
    return number == CURRENT


def describes_lambda_defaults(number: int) -> bool:
    """Whether a plan's options include the default arguments of lambdas."""
    return number >= 2


# The rules by which values are read


@contextmanager
def rules_of(number: int) -> Iterator[None]:
    """The oldest counts, so that a `Lookup`'s table is read by the rules of the output that it serves."""
    _begun_in.append(number)
    try:
        yield
    finally:
        _begun_in.remove(number)


def rules_of_0_2() -> AbstractContextManager[None]:
    return rules_of(2)


def follows_0_2() -> bool:
    """Whether the output in hand was begun by release 0.2.0 or an earlier one."""
    return min(_begun_in, default=CURRENT) <= 2


def follows_0_1() -> bool:
    return min(_begun_in, default=CURRENT) <= 1


# Records


def upgraded_plan(header: dict[str, Any]) -> dict[str, Any]:
    """Format 1 lists only a folder's metadata as its inputs, and keeps that among the options."""
    if header["format"] > 1:
        return header
    return {**header, "inputs": [[*file[:3]] for file in header["options"].get("metadata", ())]}


def upgraded_view(note: dict[str, Any]) -> dict[str, Any]:
    """
    Format 2 has no roles, and each held shard states its own prefix. So each split gets `corpora_by_columns`: for
    each corpus its prefix, its columns and the preferred durations, from which the roles follow by their usual names.
    """
    if "shared" not in note:
        return note
    values = note["shared"]
    splits = {name: _upgraded_split(split, values, note["durations"]) for name, split in note["splits"].items()}
    return {"chosen": note["chosen"], "splits": splits}


def _upgraded_split(split: dict[str, Any], values: list[Any], durations: list[str]) -> dict[str, Any]:
    kinds = {entry[3]: values[entry[3]] for entry in split["held"]}
    added = [name for columns, is_first, _, _ in kinds.values() if not is_first for name in columns]
    upgraded = list(values)
    corpora: list[list[Any]] = []
    for number, (columns, is_first, label, prefix) in kinds.items():
        corpus = [prefix, [*columns, *added], durations]
        if is_first and corpus not in corpora:
            corpora.append(corpus)
        constants = [["corpus", label]] if label is not None and "corpus" in columns else []
        upgraded[number] = [columns, is_first, constants, [], corpora.index(corpus) if is_first else 0]
    record = {"features": values[split["features"]], "layers": split["layers"], "table": None, "hidden": []}
    return {**record, "held": {"shards": split["held"], "values": upgraded}, "corpora_by_columns": corpora}


def upgraded_observed(pairs: frozenset[tuple[str, str]]) -> dict[str, Any]:
    """The fields of `Observed`. With their finished calls, earlier releases have saved one set of (kind, name)."""
    fields = {"returned None": "silent", "returned a dict": "answering"}
    found: dict[str, Any] = {field: frozenset(n for k, n in pairs if k == kind) for kind, field in fields.items()}
    columns = frozenset(pair for pair in pairs if pair[0] not in (*fields, "mixed", "picked"))
    return {**found, "columns": columns}


def rows_in_journal(record: dict[str, Any], steps: list[Any]) -> int:
    """The rows that an export's journal stands for. Release 0.1.0 did not count them, but listed them."""
    if "rows" in record:
        return record["rows"]
    return sum(len(step["tags"] if isinstance(step, dict) else step) for step in steps)
