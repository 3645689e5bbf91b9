"""What `select` and `combine` share: they build their result out of sight, and then move it into place."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from .. import files
from ..columns.cast import to_batch
from ..columns.rows import Rows
from ..errors import OutputError, SisDatasetsError
from ..store import lineage
from ..store.model import Position, Shard
from ..store.shard import Encoder, ShardWriter
from ..store.writer import measured, place_of


@contextmanager
def draft_in(parent: Path, name: str) -> Iterator[Path]:
    """A folder of this process alone. Those that killed processes have left are removed."""
    prefix, process = f".{name}.draft@", files.this_process()
    parent.mkdir(parents=True, exist_ok=True)
    for other in (entry for entry in os.listdir(parent) if entry.startswith(prefix)):
        host, pid, _ = other.removeprefix(prefix).rsplit("@", 2)
        if files.known_dead({"host": host, "pid": int(pid)}):
            shutil.rmtree(parent / other, ignore_errors=True)
    draft = parent / f"{prefix}{process['host']}@{process['pid']}@{files.unique()}"
    try:
        draft.mkdir()
        yield draft
    except OSError as error:
        if isinstance(error, SisDatasetsError):
            raise
        raise OutputError(f"{error.filename or parent}: {error.strerror or error}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_shard(
    path: Path,
    encoder: Encoder,
    batches: Iterable[tuple[int, pa.RecordBatch]],
    source: str,
    label: dict[str, Any],
    first_row: int = 0,
    index: int = 0,
) -> Shard:
    """
    :param batches: each with the place of its first row in `source`
    :param label: the bucket and split, for the trailer
    """
    writer = ShardWriter(path, encoder)
    try:
        for place, batch in batches:
            table = pa.Table.from_batches([batch])
            rows = Rows(table, encoder.features, np.arange(place, place + batch.num_rows))
            metadata = lineage.encode(rows, first_row + writer.rows, lambda _: source)
            writer.append(len(rows), encoder.encode(to_batch(table, encoder.features, encoder.schema), metadata))
        start, end = Position(rows_out=first_row), Position(rows_out=first_row + writer.rows)
        shard = Shard(path.name, 0, 0, 0, "", first_row, start, 0, end, "")
        writer.close(place_of(shard, label, index))
    finally:
        writer.abandon()
    return measured(shard, writer, "closed")
