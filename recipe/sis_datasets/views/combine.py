"""Finished buckets as one `load_from_disk` folder, made of links."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa

from .. import files
from ..console import size_text
from ..engine.usable import check_usable
from ..errors import OutputError, SpecError
from ..files.folders import draft_in, finish_draft, move_into_place, sync_all
from ..outputs import BucketSplit, Output, Split, row_ids
from ..outputs.audio_forms import warn_if_mixed
from ..outputs.held import HeldShard, Linker, opened
from ..outputs.row_ids import CORPUS_NUMBER, ORIGIN, REPEAT
from ..outputs.split import PartsReader
from ..spec import DEFAULT_SHARD_BYTES
from ..store import blocks, layout, manifest, records
from ..store.entries import Entry
from ..store.model import BAD, DROPPED, OUT, Position, Shard, State, Track
from ..store.notes import Notes
from ..store.shard import Encoder, ShardWriter
from ..store.writer import measured, place_of, recast
from .writing import write_shard

log = logging.getLogger("sis_datasets")

_MARK = ".combined"


def combine(sources: Any, out: str | os.PathLike[str], split: str | None = None, *, restart: bool = False) -> Path:
    """
    Our own shards are linked, or rewritten if their types are narrower than the widest. `load_from_disk` cannot follow
    references, so the rows of a view are copied, and so are those of a `save_to_disk` folder.

    :param sources: any output, or a list of them
    :param split: only this one, as a `Dataset`. ``a+b`` takes the rows of both
    :param restart: replace other combined rows in `out`
    """
    shown, out = Path(os.path.abspath(out)), Path(os.path.realpath(out))
    output = Output.open(sources)
    folders = list(output.folders.values())
    output.require_finished()
    check_usable(folders)
    splits = output.splits(split)
    _check_place(out, folders)
    _warn([part for each in splits.values() for part in each.parts])
    state, linker = State(notes=_notes(splits, output)), Linker()
    state.notes.is_dict = split is None and output.is_dict
    with draft_in(out.parent, out.name) as draft:
        (draft / _MARK).touch()
        for name, each in splits.items():
            _join(each, name, state, draft, linker)
        for kind in (BAD, DROPPED):
            records.write(draft, kind, _entries(splits, kind))
        manifest.write_index(draft, state, durable=False)
        sync_all(draft)
        finish_draft(draft)
        _put_in_place(draft, out, folders, restart)
    return shown


def _warn(parts: list[BucketSplit]) -> None:
    warn_if_mixed((part, part.find("audio")) for part in parts)
    if copied := sum(part.size for part in parts if part.view):
        log.warning(
            "load_from_disk cannot read a view, so about %s are copied. open_dataset needs no copy, and the main job"
            " makes one in tasks that resume",
            size_text(copied),
        )


def _check_place(out: Path, folders: list[Path]) -> None:
    """Only an earlier combined folder is replaced."""
    if any(out.is_relative_to(folder) or folder.is_relative_to(out) and (out / _MARK).exists() for folder in folders):
        raise SpecError(f"{out} lies inside a bucket, or holds one. Choose another folder")
    with suppress(FileNotFoundError):  # another `combine` may move the folder away at any moment
        if (names := os.listdir(out)) and _MARK not in names and _MARK not in os.listdir(out):
            raise OutputError(f"{out} is not empty. Choose another folder")


def _notes(splits: dict[str, Split], output: Output) -> Notes:
    notes = Notes(sealed=True, combined=list(map(str, output.folders.values())), parents=output.roots)
    for name, part in ((name, part) for name, split in splits.items() for part in split.parts):
        theirs = part.bucket.state.notes
        digests = [shard.digest for shard in part.track.shards] if part.bucket.is_ours else []
        notes.combined_shards.setdefault(str(part.bucket.folder), []).extend(digests)
        notes.builder = notes.builder or theirs.builder
        for step, counts in theirs.dropped.get(part.name, {}).items():
            before = notes.dropped.setdefault(name, {}).get(step, [0, None])
            notes.dropped[name][step] = list(map(_sum, zip(before, counts)))
    return notes


def _sum(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _entries(splits: dict[str, Split], kind: str) -> Iterator[Entry]:
    for name, part in ((name, part) for name, split in splits.items() for part in split.parts if part.bucket.is_ours):
        is_one_of_several = part.bucket.is_dict or part.bucket.only_split
        for entry in records.read(part.bucket.folder, kind):
            if not is_one_of_several or entry["split"] == part.name:
                yield {**entry, "split": name}


def _join(split: Split, name: str, state: State, out: Path, linker: Linker) -> None:
    """Add one split's shards to the draft `out`, and its track and corpora to `state`."""
    prefix, encoder = manifest.split_folder(state, name), Encoder(split.features)
    folder, reader = out / prefix, PartsReader(split.filled)
    folder.mkdir(exist_ok=True)
    track = state.tracks[OUT + name] = Track(features=split.features, at=_totals(split), done=True)
    shard_corpora, stored_ids, rows = [], set[str](), 0
    for part in split.filled:
        is_linked, notes = part.bucket.is_ours and not part.view, part.bucket.state.notes
        stored_ids.update(notes.row_ids.get(part.name, ()) if is_linked else _ids_to_copy(part))
        shards = (
            _linked(part, encoder, out, folder, linker) if is_linked else _copied(part, reader, encoder, out, folder)
        )
        for index, shard in shards:
            own = notes.shard_corpora[part.name][index] if notes.shard_corpora else range(len(part.corpora))
            shard_corpora.append([split.corpora.index(part.corpora[number]) for number in own])
            track.shards.append(shard._replace(first_row=rows))
            rows += shard.rows
    for index, shard in enumerate(track.shards):
        track.shards[index] = shard._replace(file=prefix + layout.shard_name(index, len(track.shards)))
        os.rename(folder / shard.file, out / track.shards[index].file)
    state.notes.corpora[name] = [corpus.to_json() for corpus in split.corpora]
    state.notes.shard_corpora[name] = shard_corpora
    if stored_ids:
        state.notes.row_ids[name] = sorted(stored_ids)


def _totals(split: Split) -> Position:
    ends = [part.track.at for part in split.parts]
    is_timed = all(part.track.at.microseconds is not None or not part.rows for part in split.parts)
    return Position(
        rows_in=sum(at.rows_in for at in ends),
        rows_out=split.rows,
        dropped=sum(at.dropped for at in ends),
        bad=sum(at.bad for at in ends),
        microseconds=_sum(at.microseconds for at in ends) if is_timed else None,
        unread=sum(at.unread for at in ends),
    )


def _linked(
    part: BucketSplit, encoder: Encoder, out: Path, folder: Path, linker: Linker
) -> Iterator[tuple[int, Shard]]:
    """Each new shard, with the number that it has in `part`."""
    shards = part.track.shards
    for index in [index for index, shard in enumerate(shards) if shard.rows] or [0]:
        shard, held, target = shards[index], part.resolver.shards[index], folder / files.unique()
        if shard.types == encoder.types:
            linker.link(held.path, str(target))
            blocks.share(held.block_hashes, out, shard.digest)
            with opened(held._replace(path=str(target)), held.path):  # its bucket may have been redone meanwhile
                yield index, shard._replace(file=target.name)
        else:
            yield index, _rewritten(held, target, shard, encoder, out)._replace(file=target.name)


def _rewritten(source: HeldShard, target: Path, shard: Shard, encoder: Encoder, out: Path) -> Shard:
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


def _ids_to_copy(part: BucketSplit) -> list[str]:
    return [CORPUS_NUMBER] * (len(part.corpora) > 1) + [REPEAT, ORIGIN] * part.has_repeats


def _copied(
    part: BucketSplit, reader: PartsReader, encoder: Encoder, out: Path, folder: Path
) -> Iterator[tuple[int, Shard]]:
    label, hidden = {"bucket": 0, "concurrent": None, "split": part.name}, _ids_to_copy(part)
    size = rows = 0

    def shard_of(found: tuple[int, pa.RecordBatch]) -> int:
        nonlocal size
        size += found[1].nbytes
        return size // DEFAULT_SHARD_BYTES

    def ids_of(start: int, stop: int) -> dict[bytes, bytes]:
        return row_ids.encode(part.ids(start, stop), hidden) if hidden else {}

    batches = reader.batches(part, 0, list(part.features))
    groups = (group for _, group in groupby(batches, shard_of)) if part.rows else [iter(())]
    for index, own in enumerate(groups):
        source = part.bucket.folder.name
        shard = write_shard(folder / files.unique(), encoder, own, source, label, rows, index, out, ids_of)
        rows += shard.rows
        yield index, shard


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
