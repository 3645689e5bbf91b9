"""What `verify` reports and `peek` shows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

TRUNCATED, BAD_HEADER, CHANGED, MISSING = "truncated", "bad header", "changed bytes", "missing"
OVERWRITTEN, EDITED, UNFINISHED = "overwritten under a stale index", "index edited by hand", "unfinished"
STRAY, BAD_SAMPLE, NEWER, UNCHECKED = "stray", "bad sample", "newer than its index", "not checked"


@dataclass
class Problem:
    """`rows` counts in the shard and `indices` in the whole split. Both hold the first and the last, if known."""

    cause: str
    shard: str
    detail: str
    rows: tuple[int, int] | None = None
    indices: tuple[int, int] | None = None
    split: str | None = None
    bucket: int | None = None
    sources: list[str] = field(default_factory=list)  # the source files whose rows are lacking

    def __str__(self) -> str:
        where = [self.shard]
        for name, span in (("rows", self.rows), ("global indices", self.indices)):
            where += [f"{name} {span[0]}-{span[1]}"] if span else []
        more = f" and {len(self.sources) - 5} more" if len(self.sources) > 5 else ""
        sources = f" Source files: {', '.join(self.sources[:5])}{more}" if self.sources else ""
        return f"{', '.join(where)}: {self.cause}: {self.detail.rstrip('.')}.{sources}"


@dataclass
class Report:
    """`hints` are no reason for alarm."""

    kind: str
    problems: list[Problem] = field(default_factory=list)
    hints: list[Problem] = field(default_factory=list)
    shards: int = 0
    rows: int = 0

    @property
    def ok(self) -> bool:
        return not self.problems


@dataclass
class Field:
    value: Any  # plain JSON, with a summary in place of media and bytes
    data: bytes | None = None  # what --save writes
    extension: str = "json"
    error: str | None = None


@dataclass
class Sample:
    row: int
    fields: dict[str, Field]
    key: str | None = None
    source: str | None = None  # its first source file, with the member or line
    warning: str | None = None
    shard: str = ""
    index: int | None = None
    split: str | None = None
    via: tuple[str, ...] = ()  # its places in earlier outputs, the latest first
