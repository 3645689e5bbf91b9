"""A folder for the Hub: ``data/SPLIT-00000-of-N.parquet``, and a card with the configs, features and split sizes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..columns import buffers
from ..columns.cast import cast_table
from ..columns.features import LISTS, MEDIA, Feature, holds, kind, schema_of
from ..errors import DataError
from ..outputs import BucketSplit
from .card import card_fields
from .names import Naming
from .options import ParquetOptions
from .places import place_of
from .shard_format import ShardFeed, ShardFormat, ShardMark, ShardPlan, ShardRun
from .shard_sink import ShardSink

# The Hub's viewer reads a whole row group for a page of 100 rows, and refuses large ones.
_GROUP_BYTES, _MEDIA_ROWS = 32 << 20, 100


def sink(out: str | os.PathLike[str], **options: Any) -> ShardSink:
    form = ParquetFormat(**options)
    return ShardSink(form, place_of(out, form.storage_options, form.retry))


class ParquetFormat(ParquetOptions, ShardFormat):
    """A file's name holds the number of all, so a run is cut beforehand, into shards of equally many rows."""

    @property
    def identity(self) -> str:
        return f"Parquet(shard_bytes={self.shard_bytes})"

    def folder(self, split: str) -> str:
        return "data"

    def naming(self, source: BucketSplit) -> Naming | None:
        """The names that are made up for repeats must not be taken."""
        column = source.find("name")
        return Naming(source, column, allows_null=True) if column and source.has_repeats else None

    def _count(self, run: ShardRun) -> int:
        return max(min(run.rows, -(-run.size // self.shard_bytes)), 1)

    def name(self, plan: ShardPlan, run: ShardRun, number: int) -> str:
        counts = [(other.bucket, self._count(other)) for other in plan.runs if other.split == run.split]
        number += sum(count for bucket, count in counts if bucket < run.bucket)
        return f"data/{run.published}-{number:05d}-of-{sum(count for _, count in counts):05d}.parquet"

    def write(
        self, path: Path, feed: ShardFeed, source: BucketSplit, plan: ShardPlan, run: ShardRun, number: int
    ) -> None:
        features, stop = plan.features, run.rows * (number + 1) // self._count(run)
        # Media are packed already, and copies of them in statistics or a dictionary would only cost time.
        plain = [leaf for name, feature in features.items() for leaf in _leaves(name, feature)]
        options = {"compression": dict.fromkeys(plain, "snappy") or "none", "write_page_index": True}
        most = _MEDIA_ROWS if any(holds(feature, MEDIA) for feature in features.values()) else run.rows
        try:
            with (
                pa.OSFile(str(path), "wb") as file,
                pq.ParquetWriter(
                    file, schema_of(features), use_dictionary=plain, write_statistics=plain, **options
                ) as writer,
            ):
                while feed.row < stop:
                    group = _group(feed, min(stop, feed.row + most))
                    same = group.schema.equals(writer.schema)
                    writer.write_table(group if same else cast_table(group, features))
        except (pa.ArrowNotImplementedError, DataError) as error:
            raise DataError(f"{source.folder}, up to row {feed.row}: cannot be written as Parquet: {error}") from None

    def join(self, plan: ShardPlan, splits: dict[str, list[ShardMark]]) -> tuple[dict[str, Any], dict[str, bytes]]:
        sizes = [
            {"name": name, "num_bytes": sum(s.data_size for s in shards), "num_examples": sum(s.rows for s in shards)}
            for name, shards in splits.items()
        ]
        everything = [shard for shards in splits.values() for shard in shards]
        info = {
            "features": card_fields(plan.features),
            "splits": sizes,
            "download_size": sum(shard.size for shard in everything),
            "dataset_size": sum(shard.data_size for shard in everything),
        }
        data_files = [{"split": name, "path": f"data/{name}-*"} for name in splits]
        return {"dataset_info": info, "configs": [{"config_name": "default", "data_files": data_files}]}, {}


def _group(feed: ShardFeed, stop: int) -> pa.Table:
    batches, room = [], _GROUP_BYTES
    while feed.row < stop and room > 0 and (chunk := feed.peek()):
        batch = chunk.batch.slice(0, stop - feed.row)
        if batch.nbytes > room:
            batch = batch.slice(0, buffers.cuts(buffers.row_bytes(pa.Table.from_batches([batch])), room)[1])
            room = 0
        feed.take(batch.num_rows)
        batches.append(batch)
        room -= batch.nbytes
    return pa.Table.from_batches(batches)


def _leaves(path: str, feature: Feature) -> Iterator[str]:
    """Parquet's paths of all that is not the bytes of media."""
    name = kind(feature)
    if name == "struct":
        yield from (leaf for key, item in feature.items() for leaf in _leaves(f"{path}.{key}", item))
    elif name in LISTS:
        yield from _leaves(f"{path}.list.element", feature["feature"])
    else:
        yield f"{path}.path" if name in MEDIA else path
