"""Finished buckets as one `load_from_disk` folder, made of links."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from .. import files
from ..columns.features import Features
from ..columns.widen import Origins
from ..errors import OutputError, SpecError
from ..store import layout, manifest
from ..store.model import OUT, Position, Shard, State, Track
from ..store.notes import Notes
from ..store.output import open_output
from ..store.reader import ShardReader
from ..store.shard import Encoder, ShardWriter
from ..store.writer import measured, place_of, recast
from .snapshot import Bucket, require_finished, snapshot


def combine(sources: Sequence[str | os.PathLike[str]], out: str | os.PathLike[str]) -> Path:
    """Shards whose types are narrower than the widest are rewritten; all others are linked."""
    out = Path(os.path.abspath(out))
    buckets = [bucket for source in sources for bucket in snapshot(open_output(source))]
    if not buckets:
        raise SpecError("there is nothing to combine")
    require_finished(buckets)
    if len({bucket.state.notes.is_dict for bucket in buckets}) > 1:
        raise SpecError("a Dataset cannot be combined with a DatasetDict")
    if buckets[0].state.notes.is_dict:
        names = dict.fromkeys(split for bucket in buckets for split in bucket.state.splits)
        splits = {name: [(b, b.state.splits[name]) for b in buckets if name in b.state.splits] for name in names}
    else:
        splits = {next(iter(buckets[0].state.splits)): [(b, t) for b in buckets for t in b.state.splits.values()]}
    features = {split: _widest(parts) for split, parts in splits.items()}
    _clear(out, buckets)
    first = buckets[0].state.notes
    notes = Notes(is_dict=first.is_dict, sealed=True, builder=first.builder, combined=[str(b.folder) for b in buckets])
    state = State(notes=notes)
    for split, parts in splits.items():
        state.tracks[OUT + split] = _join(parts, features[split], out, manifest.split_folder(state, split))
    manifest.write_index(out, state)
    return out


def _widest(parts: list[tuple[Bucket, Track]]) -> Features:
    types = Origins()
    for bucket, track in [part for part in parts if part[1].rows] or parts[:1]:
        types.add(track.features or {}, lambda _: str(bucket.folder))  # noqa: B023
    return types.features


def _clear(out: Path, buckets: list[Bucket]) -> None:
    """Only an earlier combined folder is replaced, whole or half made."""
    if any(out.resolve() == bucket.folder or bucket.folder in out.resolve().parents for bucket in buckets):
        raise SpecError(f"{out} lies inside a bucket. Choose another folder")
    out.mkdir(parents=True, exist_ok=True)
    mark = out / ".combined"
    if not mark.exists() and any(out.iterdir()):
        raise OutputError(f"{out} is not empty. Choose another folder")
    mark.touch()
    for pattern in (layout.DATASET_DICT, layout.STATE, f"*/{layout.STATE}", "data-*-of-*.arrow", "*/data-*-of-*.arrow"):
        for path in out.glob(pattern):
            path.unlink()


def _join(parts: list[tuple[Bucket, Track]], features: Features, out: Path, prefix: str) -> Track:
    shards = [(bucket, shard) for bucket, track in parts for shard in track.shards if shard.rows]
    shards = shards or [(parts[0][0], parts[0][1].shards[0])]
    (out / prefix).mkdir(exist_ok=True)
    encoder, joined = Encoder(features), Track(features=features, done=True)
    rows = 0
    for index, (bucket, shard) in enumerate(shards):
        name = prefix + layout.shard_name(index, len(shards))
        source, target = os.path.join(bucket.folder, shard.file), os.path.join(out, name)
        if shard.types == encoder.types:
            _link(source, target)
        else:
            shard = _rewritten(Path(source), Path(target), shard, encoder, index)
        joined.shards.append(shard._replace(file=name, first_row=rows))
        rows += shard.rows
    sums = {
        key: sum(getattr(track.at, key) or 0 for _, track in parts) for key in ("rows_in", "dropped", "microseconds")
    }
    joined.at = Position(
        rows_in=sums["rows_in"], rows_out=rows, dropped=sums["dropped"], microseconds=sums["microseconds"] or None
    )
    files.sync(out / prefix)
    return joined


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)  # outlives the removal of the buckets
    except OSError:  # another file system, or another user's file
        os.symlink(source, target)


def _rewritten(source: Path, target: Path, shard: Shard, encoder: Encoder, index: int) -> Shard:
    writer = ShardWriter(target, encoder)
    try:
        recast(source, None, writer)
        with ShardReader(source) as reader:
            label = {key: (reader.trailer or {}).get(key) for key in ("bucket", "concurrent", "split")}
        writer.close(place_of(shard, label, index))
    finally:
        writer.abandon()
    return measured(shard, writer, "closed")
