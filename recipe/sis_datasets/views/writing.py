"""What `select` and `combine` share: they build their result out of sight, and then move it into place."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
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

_OURS = ".ours"


@contextmanager
def draft_in(parent: Path, name: str) -> Iterator[Path]:
    """
    A folder of this process alone. Those that killed processes have left are removed: from other nodes only once we
    have succeeded, since nobody can tell that their writers are dead.
    """
    prefix, process = f".{name}.draft@", files.this_process()
    parent.mkdir(parents=True, exist_ok=True)
    _remove_drafts(parent, prefix, files.known_dead)
    draft = parent / f"{prefix}{process['host']}@{process['pid']}@{files.unique()}"
    try:
        draft.mkdir()
        (draft / _OURS).touch()
        yield draft
        _remove_drafts(parent, prefix, lambda other: other["host"] != process["host"])
    except OSError as error:
        if isinstance(error, SisDatasetsError):
            raise
        raise OutputError(f"{error.filename or parent}: {error.strerror or error}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _remove_drafts(parent: Path, prefix: str, is_spent: Callable[[dict[str, Any]], bool]) -> None:
    names = [name for name in os.listdir(parent) if name.startswith(prefix)]
    writers = (name.removeprefix(prefix).rsplit("@", 2) for name in names)
    spent = [name for name, (host, pid, _) in zip(names, writers) if is_spent({"host": host, "pid": int(pid)})]
    files.discard(*(parent / name for name in spent))


def finish_draft(draft: Path) -> None:
    """Before it is moved into place. One that was removed under us may have been made again in part."""
    try:
        (draft / _OURS).unlink()
    except FileNotFoundError:
        raise OutputError(f"{draft.parent}: a process on another node has finished the same work meanwhile") from None


def write_shard(
    path: Path,
    encoder: Encoder,
    batches: Iterable[tuple[int, pa.RecordBatch]],
    source: str,
    label: dict[str, Any],
    first_row: int = 0,
    index: int = 0,
    bucket: Path | None = None,
) -> Shard:
    """
    :param batches: each with the place of its first row in `source`
    :param label: the bucket and split, for the trailer
    :param bucket: its folder, if the shard may hold audio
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
        if bucket:
            writer.save_blocks(bucket)
    finally:
        writer.abandon()
    return measured(shard, writer, "closed")
