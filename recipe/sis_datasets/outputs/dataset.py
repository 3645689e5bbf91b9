"""All buckets as one memory-mapped dataset."""

from __future__ import annotations

from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from ..columns.features import Features, show
from ..columns.rows import ROW_BITS, Rows
from ..errors import OutputError
from ..plan.planfile import read_plan
from ..spec import check_choice
from ..store.manifest import check_sizes, fingerprint_of
from ..store.model import Cursor, Shard, Track
from ..store.reader import places_of
from ..store.watcher import looking_again
from .bucket import Bucket, one_split
from .mapped import Mapper, Piece
from .output import NoOutput, Output
from .reading.references import references_in
from .source_order import held_places, if_ascending
from .view import ViewSplit

_END = np.iinfo(np.int64).max


def open_dataset(out: Any, split: str | None = None, *, missing: str = "error", order: str = "bucket") -> Any:
    """
    All buckets as one `datasets.Dataset` or `DatasetDict`. Nothing is copied, and only committed rows show.

    :param out: any output, such as a folder, a job's `out_dirs`, one bucket or a view; or a list of them
    :param split: one split of a `DatasetDict`
    :param missing: for unfinished output: ``"error"``, ``"stop"`` (the longest complete prefix) or ``"skip"``
    :param order: ``"bucket"`` (one after another) or ``"source"`` (as without `concurrent`). What `select`
        has made is always in the chosen order
    """
    check_choice("missing", missing, "error", "stop", "skip")
    check_choice("order", order, "bucket", "source")
    return looking_again(lambda: _open(out, split, missing, order))


class _Committed(NamedTuple):
    """What one bucket shows of one split."""

    bucket: Bucket
    track: Track
    shards: list[Shard]
    viewed: ViewSplit | None
    chosen: bool

    @property
    def complete(self) -> bool:
        return self.track.done and len(self.shards) == len(self.track.shards)

    @property
    def features(self) -> Features:
        own = self.track.features or {}
        return {**self.viewed.features, **self.viewed.added(own)} if self.viewed else own

    def blocks(self) -> list[Any]:
        from ..hf.tables import shard_table

        features, folder = self.track.features or {}, self.bucket.folder
        return [shard_table(folder / s.file, s, features, self.bucket.is_finished) for s in self.shards if s.rows]


def _open(out: Any, split: str | None, missing: str, order: str) -> Any:
    from ..hf.convert import bundle

    try:
        output = Output.open(out)
    except NoOutput as error:
        raise OutputError(f"{error}, or it has not been planned yet") from None
    output.require_one_version()
    if missing == "error":
        output.require_finished(". With missing='stop' or 'skip' you get what is committed")
    buckets = list(output.buckets.values())
    for bucket in buckets:
        if bucket.is_finished:
            check_sizes(bucket.folder, bucket.state)
    names = output.split_names if split is None else [one_split(split, output.split_names, output.root)]
    parts = {name: [_committed(bucket, name, missing) for bucket in buckets] for name in names}
    return bundle({name: _split(parts[name], name, missing, order) for name in names}, split is None and output.is_dict)


def _committed(bucket: Bucket, split: str, missing: str) -> _Committed:
    track, view = bucket.state.splits.get(split) or Track(done=bucket.is_finished), bucket.view
    void = next((i for i, shard in enumerate(track.shards) if shard.state == "void"), None)
    shards = [s for s in track.shards[: void if missing == "stop" else None] if s.state != "void"]
    return _Committed(bucket, track, shards, view.splits.get(split) if view else None, bool(view and view.chosen))


def _split(parts: list[_Committed], name: str, missing: str, order: str) -> Any:
    from ..hf import convert, tables

    order = "bucket" if all(part.chosen for part in parts if part.track.shards) else order
    if missing == "stop" and order == "bucket":
        parts = parts[: next((i + 1 for i, part in enumerate(parts) if not part.complete), None)]
    filled = [part for part in parts if any(shard.rows for shard in part.shards)]
    features = _common_features(filled or [part for part in parts if part.features][:1])
    if not filled:
        return convert.in_memory(Rows.empty(features).table, features)
    indices = _source_order(parts, missing, name) if order == "source" else None
    digests = [shard.digest for part in filled for shard in part.shards]
    digests += [order, str(None if indices is None else len(indices))]
    if not any(part.viewed for part in filled):
        return tables.joined(
            [block for part in filled for block in part.blocks()], name, fingerprint_of(digests), indices
        )
    pieces = [Piece(table, part.track.features or {}, part.viewed) for part in filled for table in part.blocks()]
    mapper = Mapper(pieces, features)
    table, rows = mapper.mapped()
    indices = rows if indices is None else indices if rows is None else rows[indices]
    digests += [repr((shard.digest, shard.columns, shard.constants, shard.renamed)) for shard in mapper.held]
    return tables.joined([tables.Rebuilt.of(table, mapper.table)], name, fingerprint_of(digests), indices)


def _common_features(parts: list[_Committed]) -> Features:
    first = parts[0].features if parts else {}
    for part in parts:
        other = part.features
        if other == first:
            continue
        column = next(name for name in {**first, **other} if first.get(name) != other.get(name))
        types = [show(features[column]) if column in features else "absent" for features in (first, other)]
        raise OutputError(
            f"column {column!r} is {types[0]} in {parts[0].bucket.folder} and {types[1]} in {part.bucket.folder}."
            " `sis-datasets combine` and `select` widen them; declared `features` rule this out"
        )
    return first


def _source_order(parts: list[_Committed], missing: str, split: str) -> np.ndarray:
    """One output after another, each in the order of its source."""
    found, first = [], 0
    for _, group in groupby(parts, lambda part: part.bucket.folder.parent):
        own = list(group)
        places = list(map(_places, own))
        everything = np.concatenate(places)
        indices = np.argsort(everything, kind="stable")
        end = min(_first_unwritten(*pair, split) for pair in zip(own, places)) if missing == "stop" else _END
        found.append(first + indices[: np.searchsorted(everything[indices], end)])
        first += len(everything)
        if end != _END:
            break
    return np.concatenate(found)


def _places(part: _Committed) -> np.ndarray:
    rows = sum(shard.rows for shard in part.shards)
    if part.chosen or not rows:
        return np.zeros(rows, np.int64)
    if part.viewed:
        references = np.concatenate([references_in(block.table)[0] for block in part.blocks()])
        found = held_places([shard for held in part.viewed.held for shard in held.shards], references)
    else:
        places, spans = places_of(part.bucket.folder, part.shards)
        places = places if len(places) else np.zeros(rows, np.int64)  # `save_to_disk` has written them
        found = if_ascending(places, spans)
    if found is None:
        raise OutputError(
            f"{part.bucket.folder}: a bucket-wide transform or batch has lost the source order. Use order='bucket'"
        )
    return found


def _first_unwritten(part: _Committed, places: np.ndarray, split: str) -> int:
    """No later commit of this bucket holds a row from before this place."""
    if part.complete:
        return _END
    track, place = part.track, int(places[-1]) if len(places) else 0
    plan = None if part.viewed else read_plan(part.bucket.folder.parent)
    # A staged pass counts its cursor in staged rows, which says nothing of the source.
    cursor = track.at.cursor if track.at.cursor.is_in_source and len(part.shards) == len(track.shards) else Cursor()
    files = plan.files(part.bucket.number).get(split) if plan else None
    if files is None:
        return place
    file = next((file.number for file in files if file.number >= cursor.file), None)
    return _END if file is None else max(place, (file << ROW_BITS) + cursor.row)
