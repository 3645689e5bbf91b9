"""Our own buckets: each shard against the manifest, and the manifest against the shards."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ...errors import DataError, OutputError, SisDatasetsError
from ...outputs import Bucket
from ...outputs.inheritance import note_plain
from ...outputs.row_ids import full_name
from ...outputs.view import LostTable, View, reference_column
from ...plan.planfile import Plan
from ...store import layout, manifest
from ...store.model import OUT, Cursor, Shard, State, Track
from ...store.notes import Notes
from ...store.reader import Batch, Damage, ShardReader
from ...store.watcher import Watcher
from ...transport.source import SourceFile
from ..findings import (
    BAD_HEADER,
    CHANGED,
    EDITED,
    MISSING,
    OVERWRITTEN,
    TRUNCATED,
    UNCHECKED,
    UNFINISHED,
    Problem,
    Sample,
)
from . import trail, views
from .arrow import ArrowShards, expected_names, read_index, shard_names, strays
from .base import ListedShard
from .location import Location


@dataclass
class OwnBucket:
    number: int
    location: Location
    state: State | None = None  # from the manifest, or rebuilt from the shards; None if neither works
    rebuilt: bool = False
    unfinished: bool = False
    entries: list[ListedShard] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @cached_property
    def view(self) -> View | None:
        recorded = self.state and not self.location.remote and self.state.notes.view
        try:
            return View.from_json(recorded, Path(self.location.base)) if recorded else None
        except LostTable as error:
            self.problems.append(Problem(MISSING, str(error.path), str(error), bucket=self.number))
            return None

    def prefixes(self, split: str) -> list[str]:
        """Of each corpus's names. None are known of a bucket that is unfinished or damaged."""
        with suppress(SisDatasetsError):
            return [corpus.prefix for corpus in Bucket(Path(self.location.base)).split(split).corpora]
        return []


@dataclass
class OwnShards(ArrowShards):
    plan: Plan | None = None
    buckets: dict[int, OwnBucket] = field(default_factory=dict)
    split: str | None = None  # if one split's folder was named
    _searches: dict[str, views.KeySearch] = field(default_factory=dict)

    def add(self, number: int, location: Location, *, thorough: bool) -> None:
        """:param thorough: also check the files that only `load_from_disk` reads"""
        bucket = self.buckets[number] = OwnBucket(number, location)
        self._read_state(bucket)
        after_gap = any(other.unfinished or not other.state for other in self.buckets.values() if other is not bucket)
        for split, track in bucket.state.splits.items() if bucket.state else ():
            index_name = None if bucket.unfinished or bucket.rebuilt else layout.MANIFEST
            bucket.entries += [
                ListedShard(location, s.file, split, s.rows, s, number, index_name) for s in track.shards
            ]
        for entry in bucket.entries:
            entry.after_gap = after_gap
        if bucket.state and thorough and not bucket.unfinished:
            self._check_index_files(bucket, bucket.state)
        if bucket.state and bucket.state.notes.view and not bucket.view and location.remote:
            detail = "the shards under a view are checked on a local disk only"
            bucket.problems.append(Problem(UNCHECKED, location.base, detail, bucket=number))
        self.entries += [entry for entry in bucket.entries if self.split in (None, entry.split)]
        self.problems += [
            problem for problem in bucket.problems if problem.split is None or self.split in (None, problem.split)
        ]

    def _read_state(self, bucket: OwnBucket) -> None:
        location, folder = bucket.location, Path(bucket.location.base)
        text = location.text(layout.MANIFEST)
        working = not location.remote and (folder / layout.STORE).is_dir() and not layout.is_finished(folder)
        try:
            if working:
                bucket.state = Watcher(folder).state()
            elif text is not None:
                bucket.state = manifest.parse_manifest(text.encode(), folder / layout.MANIFEST)
        except manifest.BrokenManifest as error:
            bucket.problems.append(
                Problem(error.cause, location.url(layout.MANIFEST), error.detail, bucket=bucket.number)
            )
        if not bucket.state and any(name.endswith(".arrow") for name in location.names):
            if text is None:
                bucket.problems.append(
                    Problem(MISSING, location.url(layout.MANIFEST), "the index is lost", bucket=bucket.number)
                )
            self._rebuild(bucket)
            return self._name_edits(bucket, text)
        void = bucket.state and any(s.state == "void" for track in bucket.state.splits.values() for s in track.shards)
        if working or void or not bucket.state:
            bucket.unfinished = True
            lacking = self._lacking(bucket)
            detail = (
                f"the bucket lacks the rows of {len(lacking)} source files" if lacking else "the bucket is not sealed"
            )
            detail += "" if location.remote else Bucket(Path(location.base)).lost_advice
            bucket.problems.append(Problem(UNFINISHED, location.base, detail, bucket=bucket.number, sources=lacking))

    def _rebuild(self, bucket: OwnBucket) -> None:
        """The state that the shards' trailers add up to."""
        location, header = bucket.location, self.plan.header if self.plan else None
        folders = {
            name.rpartition("/")[0] for name in location.names if layout.SHARD_NAME.fullmatch(name.rpartition("/")[2])
        }
        listed = (read_index(location, layout.DATASET_DICT, []) or {}).get("splits") or (
            header.splits if header else ()
        )
        prefixes = (
            [""]
            if "" in folders
            else [
                f"{n}/" for n in dict.fromkeys([*(n for n in listed if n in folders or not header), *sorted(folders)])
            ]
        )
        state = State(notes=Notes(is_dict=prefixes != [""], sealed=True, builder=header.builder if header else None))
        whole, entries = True, []
        for prefix in prefixes:
            track, split = Track(done=True), prefix[:-1]
            names = expected_names(shard_names(location, prefix), prefix)
            whole = whole and bool(names)
            for index, name in enumerate(names):
                entry, shard = ListedShard(location, name, split or "train", bucket=bucket.number), None
                with suppress(DataError), self.open(entry) as reader:
                    shard, trailer = reader.as_shard(name), reader.trailer or {}
                fits = shard and (trailer["index"], trailer["bucket"]) == (
                    index,
                    bucket.number if self.plan else trailer["bucket"],
                )
                if shard and fits and (not whole or shard.first_row == track.rows):
                    track.shards.append(shard)
                    track.at, track.features, split = shard.end, trailer["features"], split or trailer["split"]
                    state.notes.bucket, state.notes.concurrent = trailer["bucket"], trailer["concurrent"]
                    entry.rows, entry.listed = shard.rows, shard
                else:
                    whole, entry.rows = False, shard and shard.rows
                entries.append(entry)
            for entry in entries[-len(names) :]:
                entry.split = split or "train"
            state.tracks[OUT + split] = track
        bucket.rebuilt = True
        # What a view's references mean stands in its manifest alone.
        if whole and not any(reference_column(0) in (track.features or ()) for track in state.splits.values()):
            bucket.state = state
            if header:
                note_plain(state, header)
            return
        for entry, after in zip(entries, entries[1:]):  # a lost shard's rows follow from its neighbours
            before = entries[entries.index(entry) - 1] if entry is not entries[0] else None
            if entry.rows is None and after.listed and after.split == entry.split and (not before or before.listed):
                start = before.listed.first_row + before.listed.rows if before and before.split == entry.split else 0
                entry.rows = after.listed.first_row - start
        bucket.entries = entries

    def _name_edits(self, bucket: OwnBucket, text: str | None) -> None:
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            stated = {
                s["file"]: s["rows"] for track in json.loads(text or "")["splits"].values() for s in track["shards"]
            }
            for track in bucket.state.splits.values() if bucket.state else ():
                for shard in track.shards:
                    if stated.get(shard.file) != shard.rows:
                        bucket.problems[
                            0
                        ].detail += f"; it gives {shard.file} {stated.get(shard.file)} rows, and that has {shard.rows}"

    def _check_index_files(self, bucket: OwnBucket, state: State) -> None:
        location = bucket.location
        expected: dict[str, Any] = {}
        for split, track in state.splits.items():
            prefix, names = manifest.split_folder(state, split), [shard.file for shard in track.shards]
            files = manifest.dataset_files(split, track.features or {}, *manifest.listed_files(state, split))
            expected |= {prefix + name: value for name, value in files.items()}
            bucket.problems += strays(location, prefix, names, split=split, bucket=bucket.number)
        if state.notes.is_dict:
            expected[layout.DATASET_DICT] = {"splits": list(state.splits)}
        for name, value in expected.items():
            found = read_index(location, name, bucket.problems, bucket=bucket.number)
            decisive = [key for key in ("_data_files", "features", "splits") if key in value]
            if found is not None and (
                not isinstance(found, dict) or any(found.get(key) != value[key] for key in decisive)
            ):
                bucket.problems.append(
                    Problem(
                        EDITED, location.url(name), f"its {decisive[0]} do not match the shards", bucket=bucket.number
                    )
                )

    def _files(self, bucket: int, split: str | None) -> list[SourceFile]:
        try:
            return list(self.plan.files(bucket).get(split or "", ())) if self.plan else []
        except (OutputError, OSError, ValueError):
            return []

    def _lacking(self, bucket: OwnBucket) -> list[str]:
        tracks, lacking = (bucket.state or State()).tracks, []
        for split in self.plan.header.splits if self.plan else ():
            track = next((t for name, t in tracks.items() if name.partition("/")[2] == split), Track())
            void = [s for s in track.shards if s.state == "void"]
            lacking += [url for shard in void for url in self.sources(bucket.number, split, shard)]
            if not track.done:
                lacking += [
                    file.url for file in self._files(bucket.number, split) if file.number >= track.at.cursor.file
                ]
        return list(dict.fromkeys(lacking))

    def sources(self, bucket: int, split: str, shard: Shard) -> list[str]:
        """The files that a shard's rows came from. A staged pass has no cursor in them, so there it is all."""
        files, start, end = self._files(bucket, split), shard.start.cursor, shard.end.cursor
        if not end.is_in_source:
            start, end = Cursor(), Cursor(1 << 62)
        return [file.url for file in files if start.file <= file.number < end.file + bool(end.row)]

    def check(self, entry: ListedShard, deep: bool) -> list[Problem]:
        if entry.bucket is not None and self.buckets[entry.bucket].unfinished and entry.listed.state != "closed":
            return []
        problems = super().check(entry, deep)
        if entry.bucket is not None and self.buckets[entry.bucket].unfinished:  # its writer renames and removes files
            problems = [
                problem for problem in problems if problem.cause != MISSING or not entry.name.startswith(layout.STORE)
            ]
        for problem in problems:
            if (
                entry.listed
                and entry.bucket is not None
                and problem.cause in (MISSING, TRUNCATED, CHANGED, OVERWRITTEN, BAD_HEADER)
            ):
                problem.sources = self.sources(entry.bucket, entry.split, entry.listed)
        return problems

    def inspect(self, entry: ListedShard, file: SourceFile, deep: bool) -> Iterator[Problem]:
        with self.open(entry) as reader:
            own = reader.as_shard(entry.name)
            if not own or not reader.trailer:
                yield self._without_trailer(entry, reader)
                return
            if not entry.listed or (own.digest, own.start, own.end) != (
                entry.listed.digest,
                entry.listed.start,
                entry.listed.end,
            ):
                where = "shard {index} of bucket {bucket}, split {split}".format(**reader.trailer)
                yield entry.problem(OVERWRITTEN, f"it is whole, but another shard: {where}, with {own.rows} rows")
                return
            try:
                reader.check_ends()
            except Damage as error:
                yield entry.problem(error.cause, str(error))
            for slot in reader.slots() if deep else ():
                yield from self.inspect_batch(entry, reader, slot)

    def _without_trailer(self, entry: ListedShard, reader: ShardReader) -> Problem:
        rows, end, size = 0, 0, entry.listed.size if entry.listed else None
        try:
            for slot in reader.slots():
                rows, end = rows + slot.rows, slot.offset + slot.size
        except Damage as error:
            cut = error.cause == TRUNCATED and reader.size != size
            return entry.problem(TRUNCATED if cut else CHANGED if rows else BAD_HEADER, str(error), rows)
        if reader.size == end + 8 and rows != entry.rows:
            return entry.problem(OVERWRITTEN, f"it is a whole Arrow file of {rows} rows that we did not write")
        if size is None or reader.size < size:
            return entry.problem(
                TRUNCATED, f"it has {reader.size} bytes{f' of {size}' if size else ''}, and no trailer"
            )
        return entry.problem(CHANGED, f"its trailer is damaged, and it has {reader.size} bytes where {size} are listed")

    def traced(self, sample: Sample, entry: ListedShard, batch: Batch, row: int) -> Sample:
        bucket = self.buckets[entry.bucket or 0]
        notes = (bucket.state or State()).notes
        if bucket.view:
            return views.resolved(sample, bucket.view.splits[entry.split], bucket.prefixes(entry.split), batch, row)
        if reference_column(0) in sample.fields:
            return replace(sample, warning="this is a view's reference. Its row needs the manifest, on a local disk")
        folder = None if entry.location.remote else Path(entry.location.base)
        index = (entry.listed.first_row if entry.listed else 0) + sample.row
        source, via = trail.from_stored(trail.Home(folder, notes, entry.split), batch, row, index)
        if folder and sample.key and notes.corpora.get(entry.split, [{}]) != [{}]:
            sample = replace(sample, key=_full_name(folder, entry.split, index, sample.key))
        return replace(sample, source=source, via=via)

    def find(self, entry: ListedShard, key: str) -> Iterator[int]:
        yield from super().find(entry, key)
        if not entry.location.remote and entry.listed and ("/" in key or "~" in key):
            yield from _rows_named(Path(entry.location.base), entry, key)
        if view := self.buckets[entry.bucket or 0].view:
            prefixes = self.buckets[entry.bucket or 0].prefixes(entry.split)
            with self.open(entry) as reader:
                yield from self._searches.setdefault(key, views.KeySearch(key)).rows(
                    view.splits[entry.split], prefixes, reader
                )

    def beneath(self, decoding: bool) -> views.ShardsBeneath | None:
        found, decoding = views.ShardsBeneath(self.kind), decoding and self.decode
        listed: set[object] = set()
        for bucket in self.buckets.values():
            if view := bucket.view:
                for held in (held for held in view.held if (held.table or held) not in listed):
                    listed.add(held.table or held)
                    holder = Location(bucket.location.lister, str(held.table.parents[1])) if held.table else None
                    for shard in held.shards:
                        name = f"{layout.HELD}/{os.path.basename(shard.path)}"
                        found.add(shard, ListedShard(holder or bucket.location, name, bucket=bucket.number))
                for entry in (entry for entry in bucket.entries if decoding and self.split in (None, entry.split)):
                    found.refer(view.splits[entry.split], partial(self.open, entry))
        return found if found.entries else None


def _full_name(folder: Path, split: str, row: int, name: str) -> str:
    """As in the exports, for a row of a plain copy of a view."""
    with suppress(SisDatasetsError):
        part = Bucket(folder).split(split)
        ids = part.ids(row, row + 1)
        return full_name(part.corpora[ids.corpus[0]].prefix, name, int(ids.repeat[0]))
    return name


def _rows_named(folder: Path, entry: ListedShard, key: str) -> Iterator[int]:
    """The rows of a shard in a plain copy of a view whose full name is `key`."""
    with suppress(SisDatasetsError):
        part, start = Bucket(folder).split(entry.split), entry.listed.first_row
        column = part.find("name")
        for first, batch in part.batches(start, [column]) if column and part.renames and not part.view else ():
            if first >= start + entry.listed.rows:
                return
            yield from (
                row for row, name in enumerate(part.names(first, batch, column or ""), first - start) if name == key
            )
