"""An output's rows as bare references, to which `add_columns` adds. Bucket `i` of the input becomes bucket `i`."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ... import formats
from ...columns import buffers
from ...columns.features import INT64, Features
from ...columns.rows import Rows
from ...columns.sift import PIECE_BYTES, PIECE_ROWS
from ...errors import OutputError, SpecError
from ...outputs import BucketSplit, Output
from ...outputs.held import HeldShards, Linker
from ...outputs.view import View, ViewSplit, share_again
from ...plan.found import Found, Item
from ...spec import Spec
from ...store.manifest import fingerprint_of
from ...transport.source import ItemFacts
from ..base import WEIGHT, ParentColumns, Planning, Reading
from .source import OutputSource
from .spans import Span, spans_of

BUILDER = "references"
_WEIGHT_SHARE = 16  # most functions read little of a row, and none of it passes through the reading process


@dataclass
class _Parent(ParentColumns):
    part: BucketSplit
    _lock: threading.Lock = field(default_factory=threading.Lock)  # a thread reads ahead of a `Batched` function

    @property
    def features(self) -> Features:
        return self.part.features

    @property
    def references(self) -> Features:
        return dict.fromkeys(self.part.thin(0, 0).schema.names, INT64)

    def column(self, references: pa.Table, name: str) -> pa.ChunkedArray:
        with self._lock:
            return self.part.resolver.table(references, [name])[name]


class ReferenceSource(OutputSource):
    def find(self, planning: Planning) -> Found | None:
        spec = planning.spec
        if not spec.adds_columns:
            return None
        output = Output.open(list(spec.paths))
        first, *others = buckets = list(output.buckets.values())
        if len(buckets) != spec.buckets:
            raise SpecError(f"{spec.path} has {len(buckets)} buckets. Give each of them, as in a job's out_dirs")
        if unfinished := [bucket for bucket in buckets if not bucket.is_finished]:
            raise OutputError(f"{unfinished[0].path} is not finished, so no column can be added yet")
        for bucket in others:
            may_differ = not first.is_dict and formats.follows_0_2()
            if bucket.is_dict != first.is_dict or (set(bucket.splits) != set(first.splits) and not may_differ):
                raise SpecError(
                    f"{bucket.path} has the splits {bucket.splits}, and {first.path} has {first.splits}. Add columns"
                    " to each on its own, or join them with select first"
                )
        splits = {name: [_item(name, b.split(name if b.is_dict else None)) for b in buckets] for name in first.splits}
        return Found(BUILDER, splits, is_dict=first.is_dict, parents=output.roots, of_outputs=True)

    def read(self, reading: Reading) -> Iterator[Rows]:
        parent = _Parent(parent_of(reading.file))
        part, features = parent.part, {**parent.references, WEIGHT: INT64}
        weight = part.resolver.row_bytes(part.features) // _WEIGHT_SHARE
        step = max(min(PIECE_BYTES // (weight + 8 * len(features)), PIECE_ROWS), 1)
        yield Rows.empty(features)
        for start in range(reading.start - reading.start % step, part.rows, step):
            thin = pa.Table.from_batches([part.thin(start, start + step)])
            table = thin.append_column(WEIGHT, buffers.numbers(np.full(thin.num_rows, weight)))
            yield Rows(table, features, np.arange(start, start + thin.num_rows))

    def parent_columns(self, item: Item) -> ParentColumns:
        return _Parent(parent_of(item))

    def view(self, items: Mapping[str, Iterable[Item]], spec: Spec, folder: Path) -> dict[str, Any]:
        parents = {split: parent_of(item) for split, (item,) in items.items()}
        hidden, linker = spec.map_options().remove_columns, Linker()
        splits = {}
        for name, part in parents.items():
            features = {column: feature for column, feature in part.features.items() if column not in hidden}
            held = tuple(_held_again(each.without(hidden), folder, linker) for each in part.held)
            splits[name] = ViewSplit(features, held, part.layers)
        return View(splits, any(part.is_chosen for part in parents.values())).to_json()


def _held_again(held: HeldShards, bucket: Path, linker: Linker) -> HeldShards:
    """What all buckets of the parent share, those of this view share too."""
    if held.table:
        return share_again(held, bucket.parent)
    return HeldShards(linker.hold(held.shards, bucket, bucket.parent))


def _item(split: str, part: BucketSplit) -> Item:
    span = Span.of(part)
    extra: ItemFacts = {"split": split, "range": [0, part.rows], "samples": part.rows, "spans": [list(span)]}
    return Item(span.folder, part.size, fingerprint_of([span.fingerprint]), extra=extra)


def parent_of(item: Item) -> BucketSplit:
    return spans_of(item)[0].open()
