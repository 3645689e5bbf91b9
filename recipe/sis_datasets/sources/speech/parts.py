"""An item's own part of the table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgpack
import numpy as np
import pyarrow as pa
import xxhash

from ...columns import buffers
from ...errors import OutputError
from ...plan.found import Item
from ..base import LOAD, WEIGHT, Preview
from .entries import COMMAND, NO_AUDIO_WEIGHT, Cut

_PREVIEWED = 3


def batches(folder: Path, item: Item) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each with the place of its first row. The places of a range count from the start of its recording."""
    extra = item.facts
    (first, end), place = extra.get("range", (0, extra["samples"])), 0
    try:
        with pa.OSFile(str(folder / extra["table"])) as stream:
            schema = pa.ipc.read_schema(pa.ipc.read_message(stream))
            stream.seek(extra["at"])
            while place < end:
                batch = pa.ipc.read_record_batch(pa.ipc.read_message(stream), schema)
                if place + len(batch) > first:
                    yield max(place, first), batch[max(first - place, 0) : end - place]
                place += len(batch)
    except (OSError, EOFError, pa.ArrowException) as error:
        raise OutputError(f"{folder / extra['table']}: the plan's table cannot be read: {error}. Restart") from None


def weights_of(batch: pa.RecordBatch) -> np.ndarray:
    return buffers.values_of(batch[WEIGHT], np.int64)


def cuts_of(batch: pa.RecordBatch) -> list[Cut]:
    return [Cut(*msgpack.unpackb(packed)) for packed in batch[LOAD].to_pylist()]


def _runs_command(cut: Cut) -> bool:
    return any(location.startswith(COMMAND) for location, _ in cut.tracks)


def pieces(folder: Path, item: Item, weight: int) -> list[Item]:
    extra = item.facts
    if extra["weight"] <= weight or extra["samples"] == 1:
        return [item]
    if "point" in extra or extra.get("whole"):  # each piece would decompress or download all of it
        return [item]
    weights = []
    for _, batch in batches(folder, item):
        if _runs_command(cuts_of(batch[:1])[0]):
            return [item]  # so that it runs once
        weights.append(weights_of(batch).copy())
    joined = np.concatenate(weights)
    edges = buffers.cuts(joined, weight)
    return [
        item._replace(extra=extra | {"range": [a, b], "samples": b - a, "weight": int(joined[a:b].sum())})
        for a, b in zip(edges, edges[1:])
    ]


def content(folder: Path, item: Item) -> object:
    """A digest of the item's rows, wherever in the manifest they stand. What a command will print is never known."""
    digest = xxhash.xxh3_128()
    for place, batch in batches(folder, item):
        cuts = cuts_of(batch)
        if any(map(_runs_command, cuts)):
            return object()
        said = [cut if cut.problem else cut._replace(manifest=0, line=0, siblings=0, secret=0) for cut in cuts]
        digest.update(repr((place, batch.schema.metadata, batch.drop_columns([LOAD]).to_pydict(), said)).encode())
    return digest.hexdigest()


def preview(folder: Path, items: Sequence[Item]) -> Preview:
    found = Preview()
    for _, batch in (each for item in items for each in batches(folder, item)):
        if found.rows >= _PREVIEWED and weights_of(batch).min() > NO_AUDIO_WEIGHT:
            found.rows += len(batch)
            continue
        for row, cut in enumerate(cuts_of(batch)):
            if cut.problem:
                found.bad_rows += 1
            elif cut.dropped:
                found.dropped[cut.dropped] = found.dropped.get(cut.dropped, 0) + 1
            else:
                found.rows += 1
                if found.rows <= _PREVIEWED:
                    found.first.append((batch["id"][row].as_py(), batch["text"][row].as_py()))
    return found
