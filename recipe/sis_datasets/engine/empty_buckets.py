"""A split without rows gets the columns of its siblings, whichever code ran in it and whenever."""

from __future__ import annotations

from pathlib import Path

from .. import files
from ..columns.features import Features
from ..columns.widen import widen_all
from ..errors import TypeConflict
from ..plan.planfile import Plan
from ..store import manifest
from ..store.model import State
from ..store.shard import Encoder, ShardWriter
from ..store.writer import measured, place_of


def give_siblings_columns(plan: Plan, states: dict[int, State]) -> None:
    for split in dict.fromkeys(split for state in states.values() for split in state.splits):
        tracks = {bucket: state.splits[split] for bucket, state in states.items() if split in state.splits}
        features = _widest([track.features or {} for track in tracks.values() if track.rows])
        for bucket, track in tracks.items():
            if features and not track.rows and track.features != features:
                _rewrite(plan.folder(bucket), states[bucket], split, features)


def _widest(siblings: list[Features]) -> Features:
    features: Features = {}
    for other in siblings:
        try:
            features = widen_all(features, other)
        except TypeConflict:  # for whoever joins the buckets to report
            break
    return features


def _rewrite(folder: Path, state: State, split: str, features: Features) -> None:
    """The shards first and the manifest last, so that the next `finish` does it again if this one is killed."""
    track, label = state.splits[split], {"bucket": state.notes.bucket, "concurrent": state.notes.concurrent}
    for index, shard in enumerate(track.shards):
        with files.drafted(folder / shard.file, durable=False) as draft:
            writer = ShardWriter(draft, Encoder(features))
            writer.close(place_of(shard, {**label, "split": split}, index))
        track.shards[index] = measured(shard, writer, "closed")
    track.features = features
    manifest.write_index(folder, state)
