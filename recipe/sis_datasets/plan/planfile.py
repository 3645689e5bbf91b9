"""The plan on disk: a header line, then a line per bucket, so that a task parses only its own files."""

from __future__ import annotations

import json
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from pathlib import Path

import xxhash

from ..errors import OutputError
from ..spec import Spec
from ..store import layout
from ..store.header import BucketPlan, Header, SplitPlan, read_header
from .buckets import assign
from .filelist import Columns, FileList
from .found import Found, weight_of

ADOPTED = ".adopted"  # this plan was moved here, and must be checked against the sources once
_FIRST_FILES = 4


@dataclass(frozen=True)
class Plan:
    root: Path
    header: Header

    def folder(self, bucket: int) -> Path:
        return self.root / layout.bucket_name(bucket, self.header.concurrent)

    def files(self, bucket: int) -> dict[str, FileList]:
        with open(self.root / layout.PLAN, "rb") as stream:
            line = next(islice(stream, bucket + 1, None), b"")
        if not line.endswith(b"\n"):
            raise OutputError(f"{self.root / layout.PLAN}: the plan is cut off before bucket {bucket}")
        return {split: FileList(columns) for split, columns in json.loads(line).items()}

    def first_files(self, split: str) -> FileList:
        """From which an empty bucket learns its columns."""
        return FileList(self.header.splits[split].first)


def encode(spec: Spec, found: Found, retries: int) -> list[bytes]:
    buckets: list[dict[str, Columns]] = [{} for _ in range(spec.buckets)]
    splits = {}
    for split, items in found.splits.items():
        plain = not any(map(itemgetter(4), items))  # without extras, which is quicker
        weights = list(map(itemgetter(1) if plain else weight_of, items))
        for bucket, numbers in zip(buckets, assign(weights, spec.buckets, spec.balance)):
            bucket[split] = Columns.of(items, numbers)
        first = Columns.of(items, range(min(len(items), _FIRST_FILES)))
        splits[split] = SplitPlan(len(items), sum(filter(None, weights)), list(first))
    lines = [json.dumps(bucket, separators=(",", ":"), check_circular=False).encode() + b"\n" for bucket in buckets]
    header = Header(
        format=layout.FORMAT_VERSION,
        spec=spec.identity,
        sources=xxhash.xxh3_128_hexdigest(b"".join(lines)),
        concurrent=spec.concurrent,
        builder=found.builder,
        options=found.options,
        features=found.features,
        is_dict=found.is_dict,
        slices=found.slices,
        splits=splits,
        buckets=[_sums([FileList(columns) for columns in bucket.values()]) for bucket in buckets],
        retries=retries,
        inputs=[list(file[:3]) for file in found.inputs],
        parents=found.parents,
        duration_column=found.duration_column,
    )
    return [header.encode(), *lines]


def _sums(splits: list[FileList]) -> BucketPlan:
    return BucketPlan(sum(map(len, splits)), sum(sum(filter(None, items.weights())) for items in splits))


def read_plan(root: Path) -> Plan | None:
    header = read_header(root)
    return Plan(root, header) if header else None


def difference(old: dict[str, str], new: dict[str, str]) -> str | None:
    changed = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return (
        "; ".join(f"{key} was {old.get(key, 'not set')} and is now {new.get(key, 'not set')}" for key in changed)
        or None
    )
