"""A list that can grow past what memory holds. Committed entries stay in the log's records, and are read from there."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

Entry = dict[str, Any]


class LoggedEntries(NamedTuple):
    record: int  # its number in the log
    length: int  # how many of the entries that it added still count


@dataclass
class Entries:
    runs: tuple[LoggedEntries, ...] = ()
    pending: list[Entry] = field(default_factory=list)  # not committed yet

    def __len__(self) -> int:
        return self._committed + len(self.pending)

    @property
    def _committed(self) -> int:
        return sum(run.length for run in self.runs)

    def first(self, count: int) -> Entries:
        runs = []
        for run in self.runs:
            if count > 0:
                runs.append(run._replace(length=min(run.length, count)))
            count -= run.length
        return Entries(tuple(runs), self.pending[: max(count, 0)])

    def changes_since(self, old: Entries) -> dict[str, Any] | None:
        return None if self == old else {"keep": self._committed, "add": self.pending}

    def after(self, changes: dict[str, Any], record: int) -> Entries:
        added = [LoggedEntries(record, len(changes["add"]))] if changes["add"] else []
        return Entries((*self.first(changes["keep"]).runs, *added))
