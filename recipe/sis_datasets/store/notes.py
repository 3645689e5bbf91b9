"""What a bucket records beside its tracks. Values are replaced and never changed in place, so copies are shallow."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Code(NamedTuple):
    """One version of the user's functions, and where in the bucket it began to apply."""

    functions: dict[str, str]  # a digest of each one's own bytecode, which is all that format 1 holds
    from_row: dict[str, int]  # by split
    details: dict[str, str] | None = None  # format 2, for `transform` and `map_func`: defaults and helpers too
    reach: dict[str, dict[str, str]] | None = None  # format 3, for these two and the tables: a digest by name


@dataclass
class Notes:
    generation: str | None = None  # changes when committed rows are discarded, which `follow` reports
    plan: str | None = None  # the id of the plan that the rows were made under
    bucket: int | None = None
    concurrent: int | None = None
    builder: str | None = None
    is_dict: bool = False
    origins: dict[str, str | None] = field(default_factory=dict)  # the source split that a split's lineage counts in
    code: list[Code] = field(default_factory=list)
    stamps: dict[str, dict[str, list[Any]]] = field(default_factory=dict)  # before format 3: files unlike the plan
    versions: dict[str, dict[str, str]] = field(default_factory=dict)  # of begun remote files without a checksum
    unseen: dict[str, list[str]] = field(default_factory=dict)  # columns that an option names and no row has had yet
    partial: str | None = None  # a file of finished calls whose unit is not written yet
    transformed: str | None = None  # the kept result of a bucket-wide transform
    null_types: dict[str, Any] = field(default_factory=dict)  # by track: the types that its null columns came with
    replaced: list[str] = field(default_factory=list)  # the parent's columns that added ones replace
    reused: dict[str, list[int]] = field(default_factory=dict)  # by split: the items and rows that `reuse` gave
    staged: bool = False  # the source must be staged, whatever its first rows suggest
    record_files: list[str] = field(default_factory=list)  # the names of those that the finished bucket has
    repaired: bool = False  # finished once, and opened again to redo damaged shards
    sealed: bool = False
    history: dict[str, Any] = field(default_factory=dict)  # retries, seconds and a timeline, for `status`
    duration_column: str | None = None  # format 2: the column that the hours were summed from
    corpora: dict[str, list[Any]] = field(default_factory=dict)  # by split: each corpus's prefix and roles
    row_ids: dict[str, list[str]] = field(default_factory=dict)  # by split: the parts of ids that its batches hold
    shard_corpora: dict[str, list[list[int]]] = field(default_factory=dict)  # if combined: each shard's own corpora
    untimed: list[str] = field(default_factory=list)  # the splits with rows of a corpus that has no durations
    dropped: dict[str, dict[str, list[Any]]] = field(default_factory=dict)  # by split and step: rows, microseconds
    parents: list[str] = field(default_factory=list)  # the earlier outputs that the rows come from
    combined: list[str] | None = None  # the buckets that a combined folder links to
    combined_shards: dict[str, list[str]] = field(default_factory=dict)  # and the digests of their shards
    view: dict[str, Any] | None = None  # what a view's rows refer to

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "code": [version._asdict() for version in self.code]}

    def apply(self, changes: dict[str, Any]) -> None:
        defaults = vars(Notes())
        for name, value in changes.items():
            if name == "code":
                value = [Code(**version) for version in value or ()]
            setattr(self, name, defaults[name] if value is None else value)
