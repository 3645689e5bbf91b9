"""A sample of clip durations from the committed rows, for the status page."""

from __future__ import annotations

import os
from contextlib import suppress

from ...audio import codec
from ...columns.features import kind
from ...errors import SisDatasetsError
from ...store.output import Watcher, open_output
from ...store.reader import ShardReader

_SHARDS, _BATCHES, _CLIPS_PER_BATCH = 40, 160, 200


def sample(out: str | os.PathLike[str]) -> tuple[list[float], str]:
    """The seconds that the headers of evenly spread clips state, and a line on how they were chosen."""
    folders = list(open_output(out).buckets.values())
    shards = []
    for folder in folders[:: max(len(folders) // _SHARDS, 1)]:
        with suppress(SisDatasetsError):
            shards += [(folder, s) for track in Watcher(folder).state().splits.values() for s in track.shards if s.rows]
    shards = shards[:: max(len(shards) // _SHARDS, 1)]
    seconds, column = [], None
    for folder, shard in shards:
        with (
            suppress(OSError, SisDatasetsError),
            ShardReader(folder / shard.file, shard.limit) as reader,
        ):
            if not (column := next((name for name, f in reader.features.items() if kind(f) == "Audio"), None)):
                continue
            slots = list(reader.slots())
            for slot in slots[:: max(len(slots) * len(shards) // _BATCHES, 1)]:
                for audio in reader.batch(slot).data[column][:_CLIPS_PER_BATCH].to_pylist():
                    with suppress(SisDatasetsError, TypeError):
                        clip = codec.open_clip(audio["bytes"])
                        seconds.append(clip.frames / clip.samplerate)
    return (
        seconds,
        f"A sample of {len(seconds):,} clips from the column {column}." if seconds else "No audio is committed.",
    )
