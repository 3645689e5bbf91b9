"""What a source lists: its items by split, and what all tasks must know of them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..columns.features import Features
from ..store.versions import FileVersion, hashed, look_at
from ..transport.source import SourceFile, is_remote

# What the plan gives to a bucket. A range of a file keeps the file's size and stamp, and has a range among its facts.
Item = SourceFile
FEW_INPUTS = 100  # more are left to the last check, or each task would look at all of them


@dataclass
class Found:
    builder: str
    splits: dict[str, list[SourceFile]]
    options: dict[str, Any] = field(default_factory=dict)  # from the card and the listing; the user's are not stored
    features: Features | None = None
    is_dict: bool = True
    slices: list[list[int | None]] | None = None  # first file, end file, first row, end row
    inputs: list[FileVersion] = field(default_factory=list)  # manifests, cards and indexes, which no task reads again
    named: list[FileVersion] = field(default_factory=list)  # a manifest's text files, and what it names in vain
    listing: str | None = None  # a kept table of all the files that a corpus was planned from
    parents: list[str] = field(default_factory=list)  # the earlier outputs that the rows come from
    duration_column: str | None = None  # where the source knows it, and the usual names may not tell
    of_outputs: bool = False  # the items are shards or ranges of earlier outputs, whose rows have roles and ids
    inherited: dict[str, Any] = field(default_factory=dict)  # by split, as in `Header`
    patterns: dict[str, list[str]] | None = None  # of a user's source, if they may match other files later


def weight_of(item: Item) -> int | None:
    """The item's share of the work, in bytes."""
    return item.extra.get("weight", item.size) if item.extra else item.size


def with_digest(version: FileVersion) -> FileVersion:
    """For a file that planning reads. A remote one gets none, nor one that has changed since."""
    now = None if is_remote(version.url) or version.digest else look_at(version.url)
    return hashed(now) if now and now[:3] == version[:3] else version
