"""Writes a whole shard in one go, for `select` and `combine`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns.cast import to_batch
from ..columns.rows import Rows
from ..store import lineage
from ..store.model import Position, Shard
from ..store.shard import Encoder, ShardWriter
from ..store.writer import measured, place_of


def write_shard(
    path: Path,
    encoder: Encoder,
    batches: Iterable[tuple[int, pa.RecordBatch]],
    source: str,
    label: dict[str, Any],
    first_row: int = 0,
    index: int = 0,
    bucket: Path | None = None,
    metadata_of: Callable[[int, int], dict[bytes, bytes]] = lambda start, stop: {},
) -> Shard:
    """
    It is not synced, since it lies in a draft folder.

    :param batches: each with the place of its first row in `source`
    :param label: the bucket and split, for the trailer
    :param bucket: its folder, if the shard may hold audio
    :param metadata_of: what a batch stores of these rows of `source`, besides their lineage
    """
    writer = ShardWriter(path, encoder)
    try:
        for place, batch in batches:
            table = pa.Table.from_batches([batch])
            rows = Rows(table, encoder.features, np.arange(place, place + batch.num_rows))
            metadata = lineage.encode(rows, first_row + writer.rows, lambda _: source)
            metadata |= metadata_of(place, place + batch.num_rows)
            writer.append(len(rows), encoder.encode(to_batch(table, encoder.features, encoder.schema), metadata))
        start, end = Position(rows_out=first_row), Position(rows_out=first_row + writer.rows)
        shard = Shard(path.name, 0, 0, 0, "", first_row, start, 0, end, "")
        writer.close(place_of(shard, label, index), durable=False)
        if bucket:
            writer.save_blocks(bucket)
    finally:
        writer.abandon()
    return measured(shard, writer, "closed")
