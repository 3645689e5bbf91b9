"""An output's rows as bare references, to which `add_columns` adds. Bucket `i` of the input becomes bucket `i`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import buffers
from ..columns.features import INT64, Features
from ..columns.rows import Rows
from ..columns.sift import PIECE_BYTES, PIECE_ROWS
from ..errors import OutputError, SpecError
from ..plan.found import Found, Item
from ..spec import Spec
from ..store import layout
from ..store.manifest import fingerprint_of
from .base import WEIGHT, Lender, Planning, Reading
from .outputs.source import OutputSource, Span
from .outputs.stored import Stored, buckets_of, hold, is_dict, outputs_of, splits_in

BUILDER = "references"
_WEIGHT_SHARE = 16  # most functions read little of a row, and none of it passes through the reading process


@dataclass
class _Parent(Lender):
    stored: Stored

    @property
    def features(self) -> Features:
        return self.stored.features

    @property
    def references(self) -> Features:
        return dict.fromkeys(self.stored.thin(0, 0).schema.names, INT64)

    def column(self, references: pa.Table, name: str) -> pa.ChunkedArray:
        return self.stored.resolver.table(references, [name])[name]


class ReferenceSource(OutputSource):
    def find(self, planning: Planning) -> Found | None:
        spec = planning.spec
        if not spec.adds_columns:
            return None
        folders = list(buckets_of(list(spec.paths)).values())
        if len(folders) != spec.buckets:
            raise SpecError(f"{spec.path} has {len(folders)} buckets. Give each of them, as in a job's out_dirs")
        if unfinished := [folder for folder in folders if not layout.is_finished(folder)]:
            raise OutputError(f"{unfinished[0]} is not finished, so no column can be added yet")
        found = Found(BUILDER, {name: [] for name in splits_in(folders[0])}, is_dict=is_dict(folders[0]))
        for folder in folders:
            own = splits_in(folder)
            if is_dict(folder) != found.is_dict or (found.is_dict and set(own) != set(found.splits)):
                raise SpecError(f"{folder} has the splits {own}, and {folders[0]} has {list(found.splits)}")
            for name, items in found.splits.items():
                stored = Stored(folder, name if found.is_dict else None)
                found.duration_column = found.duration_column or stored.find("duration")
                items.append(_item(name, stored))
        found.parents = outputs_of(folders)
        return found

    def read(self, reading: Reading) -> Iterator[Rows]:
        parent = _Parent(_stored(reading.file))
        stored, features = parent.stored, {**parent.references, WEIGHT: INT64}
        weight = stored.resolver.row_bytes(stored.features) // _WEIGHT_SHARE
        step = max(min(PIECE_BYTES // (weight + 8 * len(features)), PIECE_ROWS), 1)
        yield Rows.empty(features)
        for start in range(reading.start - reading.start % step, stored.rows, step):
            thin = pa.Table.from_batches([stored.thin(start, start + step)])
            table = thin.append_column(WEIGHT, buffers.numbers(np.full(thin.num_rows, weight)))
            yield Rows(table, features, np.arange(start, start + thin.num_rows))

    def lender(self, item: Item) -> Lender:
        return _Parent(_stored(item))

    def view(self, items: Mapping[str, Iterable[Item]], spec: Spec, folder: Path) -> dict[str, Any]:
        parents = {split: _stored(item) for split, (item,) in items.items()}
        return hold(parents, folder, without=spec.map_options().remove_columns)


def _item(split: str, stored: Stored) -> Item:
    span = Span(str(stored.folder), stored.split, stored.fingerprint, 0, stored.rows)
    extra = {"split": split, "range": [0, stored.rows], "samples": stored.rows, "spans": [list(span)]}
    return Item(span.folder, stored.size, fingerprint_of([span.fingerprint]), extra=extra)


def _stored(item: Item) -> Stored:
    return Span(*(item.extra or {})["spans"][0]).open().stored
