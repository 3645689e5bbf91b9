"""The plan on disk: a header line, a line per bucket, so that a task parses only its own files, and an appendix."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import xxhash

from .. import formats
from ..columns.features import declared
from ..errors import OutputError
from ..redact import redact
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
        return next(self.each_bucket([bucket]))

    def each_bucket(self, buckets: Iterable[int] | None = None) -> Iterator[dict[str, FileList]]:
        """The files of these buckets in ascending order, in one pass."""
        with open(self.root / layout.PLAN, "rb") as stream:
            at = -1
            for bucket in range(len(self.header.buckets)) if buckets is None else sorted(buckets):
                line, at = next(islice(stream, bucket - at, None), b""), bucket + 1
                if not line.endswith(b"\n"):
                    raise OutputError(f"{self.root / layout.PLAN}: the plan is cut off before bucket {bucket}")
                yield {split: FileList(columns) for split, columns in json.loads(line).items()}

    def appendix(self) -> dict[str, Any]:
        """What no task needs: how the sources were ``asked`` for, and ``named`` and ``listing`` as in `Found`."""
        with open(self.root / layout.PLAN, "rb") as stream:
            return json.loads(next(islice(stream, len(self.header.buckets) + 1, None), b"{}"))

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
        format=formats.CURRENT,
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
        inputs=list(map(list, found.inputs)),
        parents=found.parents,
        duration_column=found.duration_column,
        measured=spec.duration_columns,
        inherited=found.inherited,
    )
    appendix = {"asked": _asked(spec, found), "named": found.named, "listing": found.listing}
    return [header.encode(), *lines, json.dumps(appendix).encode() + b"\n"]


def _asked(spec: Spec, found: Found) -> dict[str, Any] | None:
    """None if that is no plain JSON, or may hold a secret."""
    if spec.source is not None and not found.patterns:
        return None
    options = {key: value for key, value in spec.load_opts.items() if key != "filters"}
    arguments: dict[str, Any] = {"patterns": found.patterns} if found.patterns else {"path": spec.paths}
    arguments |= {"load_dataset_opts": options, "on_error": "skip" if spec.skip_bad_rows else "fail"}
    arguments |= {name: getattr(spec, name) for name in ("name", "concurrent", "balance", "max_files")}
    if "features" in options:
        options["features"] = None if callable(options["features"]) else declared(options["features"])
    with suppress(TypeError, ValueError):
        if "://" not in (text := json.dumps(arguments)) and "pipe:" not in text and redact(text) == text:
            return {"folder": os.getcwd(), "arguments": arguments, "adds_columns": spec.adds_columns}
    return None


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
