"""All buckets as one memory-mapped dataset."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import numpy as np

from ..columns import buffers
from ..columns.features import Features, show
from ..columns.rows import LOST, ROW_BITS, Rows
from ..errors import OutputError
from ..plan.planfile import Plan
from ..spec import check_choice
from ..store.manifest import fingerprint_of
from ..store.model import Cursor, Shard, Track
from ..store.output import Output, looking_again, one_split, open_output
from ..store.reader import places_of
from .snapshot import Bucket, require_finished, snapshot, splits_of

_END = np.iinfo(np.int64).max


def open_dataset(
    out: str | os.PathLike[str], split: str | None = None, *, missing: str = "error", order: str = "bucket"
) -> Any:
    """
    All buckets as one `datasets.Dataset` or `DatasetDict`. Nothing is copied, and only committed rows show.

    :param out: an output folder, a job's folder or one bucket's folder
    :param split: one split of a `DatasetDict`
    :param missing: for unfinished output: ``"error"``, ``"stop"`` (the longest complete prefix) or ``"skip"``
    :param order: ``"bucket"`` (one after another) or ``"source"`` (as without `concurrent`)
    """
    check_choice("missing", missing, "error", "stop", "skip")
    check_choice("order", order, "bucket", "source")
    output = open_output(out)
    return looking_again(lambda: _open(output, split, missing, order))


class _Part(NamedTuple):
    bucket: Bucket
    track: Track
    shards: list[Shard]

    @property
    def complete(self) -> bool:
        return self.track.done and len(self.shards) == len(self.track.shards)


def _open(output: Output, split: str | None, missing: str, order: str) -> Any:
    from ..hf.convert import bundle

    buckets = snapshot(output)
    if missing == "error":
        require_finished(buckets, ". With missing='stop' or 'skip' you get what is committed")
    names, is_dict = splits_of(output, buckets)
    if split is not None:
        names, is_dict = [one_split(split, names, output.root)], False
    return bundle(
        {name: _split(output, [_part(b, name, missing) for b in buckets], name, missing, order) for name in names},
        is_dict,
    )


def _part(bucket: Bucket, split: str, missing: str) -> _Part:
    track = bucket.state.splits.get(split) or Track(done=bucket.finished)
    void = next((i for i, shard in enumerate(track.shards) if shard.state == "void"), None)
    return _Part(bucket, track, [s for s in track.shards[: void if missing == "stop" else None] if s.state != "void"])


def _split(output: Output, parts: list[_Part], name: str, missing: str, order: str) -> Any:
    from ..hf import convert, tables

    if missing == "stop" and order == "bucket":
        parts = parts[: next((i + 1 for i, part in enumerate(parts) if not part.complete), None)]
    filled = [part for part in parts if any(shard.rows for shard in part.shards)]
    features = _common_features(filled or [part for part in parts if part.track.features][:1])
    if not filled:
        return convert.in_memory(Rows.empty(features).table, features)
    blocks = [
        tables.shard_table(p.bucket.folder / s.file, s, features, p.bucket.finished)
        for p in filled
        for s in p.shards
        if s.rows
    ]
    indices = _source_order(parts, filled, missing, output, name) if order == "source" else None
    digests = [shard.digest for part in filled for shard in part.shards]
    fingerprint = fingerprint_of([*digests, order, str(None if indices is None else len(indices))])
    return tables.joined(
        blocks, name, fingerprint, None if indices is None else buffers.numbers(indices.astype(np.uint64))
    )


def _common_features(parts: list[_Part]) -> Features:
    first = (parts[0].track.features if parts else None) or {}
    for part in parts:
        other = part.track.features or {}
        if other == first:
            continue
        column = next(name for name in {**first, **other} if first.get(name) != other.get(name))
        types = [show(features[column]) if column in features else "absent" for features in (first, other)]
        raise OutputError(
            f"column {column!r} is {types[0]} in {parts[0].bucket.folder} and {types[1]} in {part.bucket.folder}."
            " `sis-datasets combine` or CombineBucketsJob widens them; declared `features` rule this out"
        )
    return first


def _source_order(parts: list[_Part], filled: list[_Part], missing: str, output: Output, split: str) -> np.ndarray:
    places = []
    for part in filled:
        found, spans = places_of(part.bucket.folder, part.shards)
        if (spans == LOST).any() or (np.diff(found) < 0).any():
            raise OutputError(
                f"{part.bucket.folder}: a bucket-wide transform or batch has lost the source order. Use order='bucket'"
            )
        places.append(found)
    everything = np.concatenate(places)
    indices = np.argsort(everything, kind="stable")
    if missing != "stop":
        return indices
    return indices[: np.searchsorted(everything[indices], min(_first_unwritten(part, output, split) for part in parts))]


def _first_unwritten(part: _Part, output: Output, split: str) -> int:
    """No later commit of this bucket holds a row from before this place."""
    if part.complete:
        return _END
    track, place = part.track, 0
    if last := next((shard for shard in reversed(part.shards) if shard.rows), None):
        place = int(places_of(part.bucket.folder, [last])[0][-1])
    # A staged pass counts its cursor in staged rows, which says nothing of the source.
    cursor = track.at.cursor if track.at.cursor.names and len(part.shards) == len(track.shards) else Cursor()
    files = Plan(output.root, output.header).files(part.bucket.number).get(split) if output.header else None
    if files is None:
        return place
    file = next((file.number for file in files if file.number >= cursor.file), None)
    return _END if file is None else max(place, (file << ROW_BITS) + cursor.row)
