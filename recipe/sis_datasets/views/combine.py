"""Finished buckets as one `load_from_disk` folder, made of links."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import pyarrow as pa

from .. import files
from ..columns.features import Features
from ..console import size_text
from ..engine.validity import check_usable
from ..errors import OutputError, SpecError
from ..files.folders import draft_in, finish_draft, move_into_place
from ..sources.outputs.audio_forms import warn_if_mixed
from ..sources.outputs.held import Held, Linker, opened
from ..sources.outputs.joined import by_split, widest
from ..sources.outputs.stored import Stored, buckets_of, is_dict, outputs_of
from ..spec import DEFAULT_SHARD_BYTES
from ..store import blocks, layout, manifest, records
from ..store.entries import Entry
from ..store.model import BAD, DROPPED, OUT, Position, Shard, State, Track
from ..store.notes import Notes
from ..store.shard import Encoder, ShardWriter
from ..store.writer import measured, place_of, recast
from .snapshot import bucket_at, require_finished
from .writing import write_shard

log = logging.getLogger("sis_datasets")

_MARK = ".combined"


def combine(sources: Any, out: str | os.PathLike[str], split: str | None = None, *, restart: bool = False) -> Path:
    """
    Our own shards are linked, or rewritten if their types are narrower than the widest. `load_from_disk` cannot follow
    references, so the rows of a view are copied, and so are those of a `save_to_disk` folder.

    :param sources: any output, or a list of them
    :param split: only this one, as a `Dataset`
    :param restart: replace other combined rows in `out`
    """
    shown, out = Path(os.path.abspath(out)), Path(os.path.realpath(out))
    folders = list(buckets_of(sources).values())
    if not folders:
        raise SpecError("there is nothing to combine")
    require_finished(map(bucket_at, folders))
    check_usable(folders)
    if split is None and len(set(map(is_dict, folders))) > 1:
        raise SpecError("a Dataset cannot be combined with a DatasetDict. Choose a split")
    splits, several = by_split([(None, folder) for folder in folders], split)
    features = {name: widest(parts) for name, parts in splits.items()}
    _check_place(out, folders)
    stored = {name: [part.stored for part in parts] for name, parts in splits.items()}
    _warn(list(chain.from_iterable(stored.values())))
    state, linker = State(notes=_notes(stored, several, folders)), Linker()
    with draft_in(out.parent, out.name) as draft:
        (draft / _MARK).touch()
        for name, parts in stored.items():
            state.tracks[OUT + name] = _join(parts, features[name], draft, manifest.split_folder(state, name), linker)
        for kind in (BAD, DROPPED):
            records.write(draft, kind, _entries(stored, kind))
        manifest.write_index(draft, state)
        finish_draft(draft)
        _put_in_place(draft, out, folders, restart)
    return shown


def _warn(parts: list[Stored]) -> None:
    warn_if_mixed(parts)
    if copied := sum(stored.size for stored in parts if stored.view):
        log.warning(
            "load_from_disk cannot read a view, so about %s are copied. open_dataset needs no copy, and the main job"
            " makes one in tasks that resume",
            size_text(copied),
        )


def _check_place(out: Path, folders: list[Path]) -> None:
    """Only an earlier combined folder is replaced."""
    if any(out.is_relative_to(folder) or folder.is_relative_to(out) and (out / _MARK).exists() for folder in folders):
        raise SpecError(f"{out} lies inside a bucket, or holds one. Choose another folder")
    if out.exists() and not (out / _MARK).exists() and any(out.iterdir()):
        raise OutputError(f"{out} is not empty. Choose another folder")


def _notes(splits: dict[str, list[Stored]], several: bool, folders: list[Path]) -> Notes:
    notes = Notes(is_dict=several, sealed=True, combined=list(map(str, folders)), parents=outputs_of(folders))
    for name, stored in ((name, stored) for name, parts in splits.items() for stored in parts):
        notes.duration_column = notes.duration_column or stored.find("duration")
        notes.combined_shards.setdefault(str(stored.bucket), []).extend(
            shard.digest for shard in (stored.track.shards if stored.track else ())
        )
        notes.builder = notes.builder or (stored.state.notes.builder if stored.state else None)
        for step, counts in (stored.state.notes.dropped.get(stored.track_name, {}) if stored.state else {}).items():
            before = notes.dropped.setdefault(name, {}).get(step, [0, None])
            notes.dropped[name][step] = list(map(_sum, zip(before, counts)))
    return notes


def _sum(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _entries(splits: dict[str, list[Stored]], kind: str) -> Iterator[Entry]:
    for name, stored in ((name, stored) for name, parts in splits.items() for stored in parts if stored.state):
        several = is_dict(stored.bucket)
        found = (entry for entry in records.read(stored.bucket, kind) if not several or entry["split"] == stored.split)
        yield from ({**entry, "split": name} for entry in found)


def _join(parts: list[Stored], features: Features, out: Path, prefix: str, linker: Linker) -> Track:
    folder, encoder, joined = out / prefix, Encoder(features), Track(features=features, done=True)
    folder.mkdir(exist_ok=True)
    rows = 0
    for stored in [stored for stored in parts if stored.rows] or parts[:1]:
        plain = stored.track is not None and not stored.view
        for shard in (_linked if plain else _copied)(stored, encoder, out, folder, linker):
            joined.shards.append(shard._replace(first_row=rows))
            rows += shard.rows
    for index, shard in enumerate(joined.shards):
        joined.shards[index] = shard._replace(file=prefix + layout.shard_name(index, len(joined.shards)))
        os.rename(folder / shard.file, out / joined.shards[index].file)
    ends = [stored.track.at if stored.track else Position(rows_in=stored.rows) for stored in parts]
    timed = all(at.microseconds is not None or not stored.rows for at, stored in zip(ends, parts))
    joined.at = Position(
        rows_in=sum(at.rows_in for at in ends),
        rows_out=rows,
        dropped=sum(at.dropped for at in ends),
        bad=sum(at.bad for at in ends),
        microseconds=_sum(at.microseconds for at in ends) if timed else None,
        unread=sum(at.unread for at in ends),
    )
    return joined


def _linked(stored: Stored, encoder: Encoder, out: Path, folder: Path, linker: Linker) -> Iterator[Shard]:
    assert stored.track
    pairs = list(zip(stored.track.shards, stored.resolver.held))
    for shard, held in [pair for pair in pairs if pair[0].rows] or pairs[:1]:
        target = folder / files.unique()
        if shard.types == encoder.types:
            linker.link(held.path, str(target))
            blocks.share(held.block_hashes, out, shard.digest)
            with opened(held._replace(path=str(target)), held.path):  # its bucket may have been redone meanwhile
                yield shard._replace(file=target.name)
        else:
            yield _rewritten(held, target, shard, encoder, out)._replace(file=target.name)


def _rewritten(source: Held, target: Path, shard: Shard, encoder: Encoder, out: Path) -> Shard:
    writer = ShardWriter(target, encoder)
    try:
        recast(Path(source.path), None, writer)
        with opened(source) as reader:
            trailer = reader.trailer or {}
        writer.close(
            place_of(shard, {key: trailer[key] for key in ("bucket", "concurrent", "split")}, trailer["index"])
        )
        writer.save_blocks(out)
    finally:
        writer.abandon()
    return measured(shard, writer, "closed")


def _copied(stored: Stored, encoder: Encoder, out: Path, folder: Path, linker: Linker) -> Iterator[Shard]:
    label = {"bucket": 0, "concurrent": None, "split": stored.split}
    size = rows = 0

    def shard_of(found: tuple[int, pa.RecordBatch]) -> int:
        nonlocal size
        size += found[1].nbytes
        return size // DEFAULT_SHARD_BYTES

    groups = (group for _, group in groupby(stored.batches(), shard_of)) if stored.rows else [iter(())]
    for index, batches in enumerate(groups):
        shard = write_shard(folder / files.unique(), encoder, batches, stored.bucket.name, label, rows, index, out)
        rows += shard.rows
        yield shard


def _put_in_place(draft: Path, out: Path, folders: list[Path], restart: bool) -> None:
    """By renaming whole folders, so that no reader and no other `combine` meets a mixture."""
    while not move_into_place(draft, out):
        _check_place(out, folders)
        if not restart and _rows_in(out) not in (None, _rows_in(draft)):
            raise OutputError(
                f"{out} holds other rows, and may hold the last links to them. Use another folder, or restart"
            )
        with draft_in(out.parent, out.name) as old:
            finish_draft(old)
            try:
                os.rename(out, old)
            except FileNotFoundError:  # another `combine` has just done so
                continue
            for path in old.iterdir():
                if not _is_ours(path) and not (draft / path.name).exists():
                    path.rename(draft / path.name)
    files.sync(out.parent)


def _rows_in(folder: Path) -> object:
    """Equal for the same rows. None if another `combine` has just taken the folder away."""
    with suppress(manifest.BrokenManifest):
        if state := manifest.read_manifest(folder):
            return {split: [shard.digest for shard in track.shards] for split, track in state.splits.items()}
    return "unknown" if any(folder.glob("**/*.arrow")) else None


def _is_ours(path: Path) -> bool:
    """Other files in a combined folder are the user's, and stay."""
    names = (layout.MANIFEST, layout.STATE, layout.INFO, layout.DATASET_DICT, layout.BAD_ROWS, layout.DROPPED)
    return path.name in (*names, layout.BLOCK_HASHES) or path.suffix == ".arrow" or any(path.glob("data-*-of-*.arrow"))
