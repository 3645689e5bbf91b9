"""The plan's first line: what was asked for and what was found."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from .. import formats
from ..columns.features import Features
from ..errors import OutputError
from . import layout


class SplitPlan(NamedTuple):
    files: int
    bytes: int
    first: list[Any]  # its first items, from which an empty bucket learns its columns


class BucketPlan(NamedTuple):
    files: int
    bytes: int


@dataclass(frozen=True)
class Header:
    format: int
    spec: dict[str, str]  # the options that decide the rows, as text
    sources: str  # a digest of all buckets' items
    concurrent: int | None
    builder: str
    options: dict[str, Any]  # for the source, from the card and the listing
    features: Features | None
    is_dict: bool
    slices: list[list[Any]] | None
    splits: dict[str, SplitPlan]
    buckets: list[BucketPlan]
    retries: int = 0
    inputs: list[list[Any]] = field(default_factory=list)  # a `FileVersion` of each manifest, card and index
    parents: list[str] = field(default_factory=list)  # the earlier outputs that the rows come from
    duration_column: str | None = None  # where the source knows it, and the usual names may not tell
    measured: list[str] = field(default_factory=list)  # the columns of seconds that a `Transcode` makes
    inherited: dict[str, Any] = field(default_factory=dict)  # by split: an `Inheritance` from the parents

    @cached_property
    def id(self) -> str:
        """Equal for two plans that give the same rows."""
        return xxhash.xxh3_64_hexdigest(json.dumps([self.spec, self.sources, self.options, self.features]).encode())

    def encode(self) -> bytes:
        record = {name: value for name, value in vars(self).items() if name != "id"}
        record["splits"] = {name: split._asdict() for name, split in self.splits.items()}
        record["buckets"] = [bucket._asdict() for bucket in self.buckets]
        return json.dumps(record).encode() + b"\n"

    @classmethod
    def decode(cls, line: bytes, where: Path | str) -> Header:
        try:
            record = json.loads(line)
            formats.check_readable(record["format"], where)
            record["splits"] = {name: SplitPlan(**split) for name, split in record["splits"].items()}
            record["buckets"] = [BucketPlan(**bucket) for bucket in record["buckets"]]
            return cls(**formats.upgraded_plan(record))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise OutputError(f"{where}: the plan is damaged ({error})") from None


def read_header(root: Path) -> Header | None:
    try:
        with open(root / layout.PLAN, "rb") as stream:
            return Header.decode(stream.readline(), root / layout.PLAN)
    except (FileNotFoundError, NotADirectoryError):
        return None
