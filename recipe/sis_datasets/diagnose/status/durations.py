"""A sample of clip durations from the committed rows, for the status page."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from ...audio.info import from_headers
from ...columns import roles
from ...errors import SisDatasetsError
from ...outputs import Output
from ...outputs.reading.references import Resolver, references_in
from ...store.model import Shard
from ...store.reader import ShardReader

_SHARDS, _BATCHES, _CLIPS_PER_BATCH, _CLIPS_PER_VIEW = 40, 160, 200, 1000


def sample(out: str | os.PathLike[str]) -> tuple[list[float], str]:
    """The seconds of evenly spread clips, and a line on how they were chosen."""
    buckets = list(Output.of_ours(out).buckets.values())
    shards: list[tuple[Path, Shard, Resolver | None]] = []
    for bucket in buckets[:: max(len(buckets) // _SHARDS, 1)]:
        with suppress(SisDatasetsError):
            views = bucket.view.splits if bucket.view else {}
            for split, track in bucket.state.splits.items():
                resolver = Resolver(views[split].held, views[split].features) if views else None
                shards += [(bucket.folder, shard, resolver) for shard in track.shards if shard.rows]
    shards = shards[:: max(len(shards) // _SHARDS, 1)]
    seconds: list[float] = []
    column = None
    for folder, shard, resolver in shards:
        with suppress(OSError, SisDatasetsError), ShardReader(folder / shard.file, shard.limit) as reader:
            for batch in _audio_in(reader, resolver, len(shards)):
                column = batch.schema.names[0]
                seconds += _seconds(batch[0])
    if not seconds:
        return [], "No audio is committed."
    return seconds, f"A sample of {len(seconds):,} clips from the column {column}."


def _audio_in(reader: ShardReader, resolver: Resolver | None, shards: int) -> Iterator[pa.RecordBatch]:
    own, held = roles.find("audio", reader.features), resolver and roles.find("audio", resolver.features)
    slots = list(reader.slots()) if own or held else []
    slots = slots[:: max(len(slots) * shards // _BATCHES, 1)]
    for slot in slots:
        batch = reader.batch(slot).data
        if own:
            yield batch.select([own])[:_CLIPS_PER_BATCH]
        elif resolver and held:
            step = max(len(batch) * len(slots) * shards // _CLIPS_PER_VIEW, 1)
            yield resolver.batch(references_in(batch)[:, ::step], [held])


def _seconds(clips: pa.Array) -> Iterator[float]:
    for clip in clips.to_pylist():
        with suppress(SisDatasetsError, TypeError):
            if info := from_headers(clip["bytes"]):
                yield info.seconds
