"""Takes the rows of unchanged items from an earlier output, or from a bucket whose other rows came from old code."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .. import files
from ..columns import buffers
from ..columns.build import strings
from ..columns.cast import conform_table
from ..columns.features import LISTS, MEDIA, NULL, STRING, Feature, Features, holds, kind, same
from ..columns.rows import LOST, ROW_BITS, Rows
from ..errors import DataError, OutputError, SpecError
from ..outputs import Output
from ..plan.found import Item
from ..plan.planfile import Plan
from ..sources.base import LOAD, WEIGHT
from ..sources.feed import SourceFeed
from ..sources.units import Chunk, whole_batches
from ..spec import Spec
from ..steps.dropping import Dropped
from ..steps.map import MapStep
from ..store import layout
from ..store.model import OUT, SOURCE, Cursor
from ..store.versions import ANY_ITEM, FileVersion
from ..store.watcher import Watcher
from ..transport.source import is_remote
from .earlier import EarlierSplit, Group, UnitRecord
from .task import Pass, Task
from .validity import changed_options, code, reads, refusals
from .validity.today import Today

log = logging.getLogger("sis_datasets")

# These choose the items and their buckets, and do not change what an item comes to.
_MAY_DIFFER = (
    *("path", "name", "concurrent", "balance", "max_files", "num_shards"),
    *(f"load_dataset_opts[{key!r}]" for key in ("data_files", "data_dir", "revision", "split")),
)


def set_aside(folder: Path) -> None:
    """Make room for the bucket to be made again, and keep it for those of its rows that came from today's code."""
    kept = folder.parent / layout.OLD_CODE / folder.name
    kept.parent.mkdir(exist_ok=True)
    files.discard(kept)
    os.rename(folder, kept)


def _earlier_buckets(spec: Spec) -> Iterator[tuple[Plan, int, Path]]:
    for output in map(Output.of_ours, spec.reuse):
        if not output.header:
            raise SpecError(f"reuse: {output.root} has no plan. Name the output of the job that read the sources")
        plan = Plan(output.root, output.header)
        yield from ((plan, number, folder) for number, folder in output.folders.items())


def check_reusable(spec: Spec, root: Path, current: code.Latest) -> None:
    """Refuse an earlier output of other options or code."""
    if (root / layout.STATS).exists():
        return  # the earlier output may be gone by now
    for plan, _, folder in _earlier_buckets(spec):
        if plan.root == root.resolve():
            raise SpecError(f"reuse names {root} itself. Prepare into a new folder")
        if changed := changed_options(plan.header, spec, _MAY_DIFFER):
            raise SpecError(f"reuse: {plan.root} was prepared with other options: {changed}")
        state, judging = Watcher(folder).state(), _judging(current, plan)
        if judging.old_rows(state) is not None:
            names = refusals.some(judging.what_changed(state))
            raise SpecError(f"reuse: the code has changed ({names}) since {folder} was prepared. Leave reuse out")


def _judging(current: code.Latest, earlier: Plan) -> code.Latest:
    """Today's code, with what the earlier output knows of its own."""
    theirs = code.latest(earlier.root)
    return replace(current, met=[*(theirs.met if theirs else ()), *current.met])


def why_not(task: Task, one: Pass) -> str | None:
    """Why an item's rows may depend on more than the item."""
    maps = [step.options for step in one.steps if isinstance(step, MapStep)]
    reasons = {
        "a bucket-wide transform sees all items at once": task.spec.stages_bucket,
        "its calls span items": not one.source
        or one.track.startswith(SOURCE)
        or any(s.across_items for s in one.steps),
        "with_indices depends on the items before": any(options.with_indices for options in maps),
        "with_rank depends on the worker": any(options.with_rank for options in maps),
        "a slice of a split depends on the items before": bool(task.shape.slices),
        "the rows are another output's": bool(task.state.notes.view),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def reuse_for(task: Task, one: Pass) -> Reuse | None:
    plan = task.job.plan
    buckets, aside = list(_earlier_buckets(task.spec)), plan.root / layout.OLD_CODE / task.attempt.folder.name
    reason = why_not(task, one)
    if buckets and not reason:
        header = buckets[0][0].header
        if header.format < 2:
            reason = f"{buckets[0][0].root} is of release 0.1.0, which kept no record of its items' rows"
        elif header.format != plan.header.format:
            reason = f"{buckets[0][0].root} is of another release, which reads some values otherwise"
        elif (header.builder, header.features) != (plan.header.builder, plan.header.features):
            reason = "the source's format or stated features differ"
    if reason and buckets and task.job.is_news("reuse"):
        log.warning("nothing is reused, since %s", reason)
    buckets = ([] if reason else buckets) + ([(plan, task.bucket, aside)] if aside.exists() else [])
    return Reuse(task, one, one.source, buckets) if buckets and one.source and not why_not(task, one) else None


class Recalled(NamedTuple):
    """What a group has come to in the earlier run."""

    rows: Rows
    dropped: list[Dropped]
    ends_item: bool
    mixed: bool
    picked_url: bool


class _Known(NamedTuple):
    """A group that is on record."""

    item: Item
    old_item: Item
    earlier: EarlierSplit
    group: Group
    unit: UnitRecord
    format: int  # of its plan


class Reuse:
    """Gives the same groups as the source would. Those on record hold no data until `sorted_out` decides on them."""

    def __init__(self, task: Task, one: Pass, feed: SourceFeed, buckets: list[tuple[Plan, int, Path]]) -> None:
        self._task, self._one, self._feed, self._source = task, one, feed, feed.shape.source
        self._witness, self._today = task.witnesses[one.split], Today(client=task.client)
        self._reads = lru_cache(None)(reads.reads_of)
        self._shared_files = lru_cache(None)(self._take_shared_files)
        self._tags: dict[Path, set[str]] = {}  # by earlier bucket, those of today's code
        self._known: dict[Cursor, _Known] = {}
        self._reading: tuple[int, Iterator[list[Chunk]]] | None = None
        self._afresh: Counter[str] = Counter()
        self._restated: set[int] = set()
        self._rows_of = lru_cache(4)(self._unit_rows)
        self._earlier: dict[tuple[Path, str], EarlierSplit] = {}
        self._candidates: dict[object, list[tuple[Plan, Path, str, Item]]] = {}
        wanted = set(map(self._key, feed.items))
        for plan, number, folder in buckets:
            for split, items in plan.files(number).items():
                for item in items:
                    if item.stamp and self._key(item) in wanted:
                        self._candidates.setdefault(self._key(item), []).append((plan, folder, split, item))

    def _key(self, item: Item) -> object:
        """A tar's rows hold its URL, whose length counts in their size."""
        if self._is_local_file(item):  # whatever its time, since its hash decides
            return item.url, *(item.extra or {}).get("range", ())
        where = (item.name, len(item.url) if self._source.has_members else 0) if item.checksum else item.url
        return where, item.size, item.stamp

    def _is_local_file(self, item: Item) -> bool:
        return bool(self._source.file_of(item)) and not is_remote(item.url)

    def _still(self, files: list[FileVersion], item: Item | None = None) -> list[FileVersion] | None:
        """Their versions today, if all have the bytes that they had."""
        found = []
        for then in files:
            is_listed = item and then.url == item.url and is_remote(item.url)
            now = FileVersion(*item[:3]) if item and is_listed else self._today.version(then.url)
            if not now or (now.size is None) != (then.size is None) or self._today.differs(then, now):
                return None
            found.append(now._replace(digest=then.digest, spans=then.spans))
        return found

    def _take_shared_files(self, folder: Path, split: str) -> bool:
        """Whether those that any of the bucket's rows may have needed are unchanged."""
        found = self._still(self._reads(folder).get(split, {}).get(ANY_ITEM, []))
        for version in found or ():
            self._witness.note_other(version)
        return found is not None

    def _files_of(self, item: Item, old: Item, earlier: EarlierSplit) -> list[FileVersion] | None:
        """None if any has changed since the earlier run has read it."""
        files = self._reads(earlier.folder).get(earlier.split, {}).get(old.number, [])
        if all(version.url != old.url for version in files):  # formats 1 and 2 know only sizes and times
            replaced = str(old.number) in earlier.state.notes.stamps.get(earlier.split, {})
            if replaced or self._source.stamp(item) not in (None, [old.size, old.stamp]):
                return None
        return self._still(files, item) if self._shared_files(earlier.folder, earlier.split) else None

    def _on_record(self, item: Item) -> list[_Known] | None:
        shape, content = self._feed.shape, None
        for plan, folder, split, old in reversed(self._candidates.get(self._key(item), ())):
            content = content or self._source.content(item, self._task.job.plan.header.options, shape.tables)
            if self._source.content(old, plan.header.options, plan.root / layout.TABLES) != content:
                self._restated.add(item.number)
                continue
            if (folder, split) not in self._earlier:
                self._earlier[folder, split] = EarlierSplit(folder, Watcher(folder).state(), split)
                self._tags[folder] = _judging(self._task.job.code, plan).tags_in(self._earlier[folder, split].state)
            earlier = self._earlier[folder, split]
            track = earlier.state.tracks.get(OUT + split)
            whole = track and (track.done or track.at.cursor.names) and all(s.state != "void" for s in track.shards)
            groups = earlier.groups_of(old.number) if whole else None
            if not groups or any(group.features is None for group, _ in groups):
                continue
            if (files := self._files_of(item, old, earlier)) is not None:
                self._restated.discard(item.number)
                for version in files:
                    self._witness.note(item.number, version)
                return [_Known(item, old, earlier, group, unit, plan.header.format) for group, unit in groups]
        return None

    def groups(self, at: Cursor) -> Iterator[list[Chunk]]:
        items = self._feed.items.between(self._feed.index(at), len(self._feed.items))
        for fresh, run in groupby(((item, self._on_record(item)) for item in items), lambda pair: pair[1] is None):
            if fresh:
                groups = self._read([item for item, _ in run], at)
            else:
                groups = self._stand_ins([known for _, item in run for known in item or ()], at)
            for group in groups:
                at = group[-1].end
                yield group

    def _read(self, items: list[Item], at: Cursor) -> Iterator[list[Chunk]]:
        return whole_batches(self._feed.chunker.chunks(items, at), self._one.call_rows)

    def _stand_ins(self, run: list[_Known], at: Cursor) -> Iterator[list[Chunk]]:
        shape, nothing = self._feed.shape, pa.Table.from_arrays([], names=[])
        for known in run:
            number, group = known.item.number, known.group
            if number == at.file and group.end is not None and group.end <= at.row:
                continue
            own = group.names if shape.features or shape.columns else group.features or ()
            names = tuple(name for name in dict.fromkeys([*at.names, *own]) if name not in (WEIGHT, LOAD))
            start = Cursor(number, group.start, 0, at.names)
            at = Cursor(number + 1, 0, 0, names) if group.end is None else Cursor(number, group.end, 0, names)
            self._known[at] = known
            rows = Rows(nothing, group.features or {}, np.zeros(group.rows, np.int64))
            yield [Chunk(rows, group.size, start, at), *[Chunk(Rows.empty(), 0, start, at)] * (group.chunks - 1)]

    def record_of(self, group: list[Chunk]) -> Group | None:
        known = self._known.get(group[-1].end)
        return known.group._replace(item=known.item.number, names=group[-1].end.names) if known else None

    def sorted_out(self, groups: list[list[Chunk]], context: Features) -> tuple[list[Chunk], list[Recalled]]:
        """A unit's chunks that must be worked on, and the results of the others."""
        fresh, recalled = [], []
        for group in groups:
            known = self._known.pop(group[-1].end, None)
            result = self._recall(known, context, len(groups)) if known else None
            if isinstance(result, Recalled):
                recalled.append(result)
            elif known and result:
                self._afresh[result] += known.group.rows
                fresh += self._read_again(known.item, group)
            else:
                fresh += group
        return fresh, recalled

    def _read_again(self, item: Item, stand_in: list[Chunk]) -> list[Chunk]:
        if not self._reading or self._reading[0] != item.number:
            self._reading = item.number, self._read([item], stand_in[0].start)
        for group in self._reading[1]:
            if group[-1].end[:2] == stand_in[-1].end[:2] and group[0].start[:2] == stand_in[0].start[:2]:
                return group
        raise OutputError(f"{item.url} is not cut as it was in the output to reuse. Run again without `reuse`")

    def _recall(self, known: _Known, context: Features, neighbours: int) -> Recalled | str:
        """The group's result, or why a fresh run might give another."""
        item, old, earlier, group, unit, _ = known
        steps, shift = self._one.steps, (item.number - old.number) << ROW_BITS
        first = (old.number << ROW_BITS) + group.start
        end = (old.number + 1) << ROW_BITS if group.end is None else (old.number << ROW_BITS) + group.end
        bad = tuple(
            replace(b, place=b.place + shift) for b in earlier.bad.get(old.number, ()) if first <= b.place < end
        )
        if unit.code not in self._tags[earlier.folder]:
            return "they came from other code"
        if bad and not self._task.spec.skip_bad_rows:
            return "some were bad rows"
        if known.format < 3 and self._has_paths(group.features or {}):
            return "their media are files of their own, of which release 0.2.0 kept no record"
        if steps and group.rows and not same(unit.context, context):
            return "their neighbours now give the functions other columns"
        if len({name.lower() for name in context}) < len(context):
            return "column names differ in letter case only"
        try:
            rows = self._rows_of(earlier.folder, earlier.split, unit.rows)
        except (DataError, OSError):
            return "their earlier shard is damaged"
        rows = rows.slice(*rows.places.searchsorted([first, end]).tolist())
        if rows.spans is not None and (rows.spans == LOST).any():
            return "a function hides which item they came from"
        own = {name: feature for name, feature in (group.features or {}).items() if name != WEIGHT}
        features = (unit.result if steps else own) if len(rows) else {}
        rows = replace(rows, table=conform_table(rows.table, features), features=features)
        if steps and unit.groups + neighbours > 2 and len(rows) and not _proves_types(rows, unit):
            return "their types may have come from their neighbours"
        moved = _with_url(rows, old.url, item.url) if self._source.has_members and old.url != item.url else rows
        if moved is None or (moved is not rows and unit.picked_url):
            return "a function reads __url__, which has changed"
        drops = [
            d._replace(place=d.place + shift) for d in earlier.dropped.get(old.number, ()) if first <= d.place < end
        ]
        result = replace(moved, places=moved.places + shift, bad=bad)
        return Recalled(result, drops, group.end is None, unit.mixed, unit.picked_url)

    def _has_paths(self, features: Features) -> bool:
        """Only a source with a loader knows whether the files behind its rows have changed."""
        media = self._task.spec.path_columns or any(holds(feature, MEDIA) for feature in features.values())
        return bool(media) and WEIGHT in features and LOAD not in features

    def _unit_rows(self, folder: Path, split: str, span: tuple[int, int]) -> Rows:
        return self._earlier[folder, split].rows_between(*span)

    def tell(self) -> None:
        if self._restated:
            message = "bucket %d: %d unchanged files were read afresh, since their metadata, types or ranges differ"
            log.warning(message, self._task.bucket, len(self._restated))
        for reason, rows in self._afresh.items():
            log.warning(
                "bucket %d: %d rows of unchanged items were made afresh, since %s", self._task.bucket, rows, reason
            )


def _proves_types(rows: Rows, unit: UnitRecord) -> bool:
    """Whether these rows alone would have given their unit's types."""
    made = (name for name, feature in rows.features.items() if feature != unit.context.get(name))
    return not unit.mixed and all(_shows(buffers.one_chunk(rows.table[name]), rows.features[name]) for name in made)


def _shows(array: pa.Array, feature: Feature) -> bool:
    if feature == NULL or array.null_count == len(array):
        return feature == NULL
    if kind(feature) in LISTS:
        return _shows(array.flatten(), feature["feature"])
    return kind(feature) != "struct" or all(map(_shows, array.flatten(), feature.values()))


def _with_url(rows: Rows, old: str, new: str) -> Rows | None:
    """A tar on the Hub has the commit in its URL. None if the old one has got into another column."""
    import pyarrow.compute as pc

    start, table = len(os.path.commonprefix([old, new])), rows.table
    for index, (name, feature) in enumerate(rows.features.items()):
        if name == "__url__" and feature == STRING and table[name].unique().to_pylist() == [old]:
            table = table.set_column(index, name, strings([new] * len(rows), name))
        elif feature == STRING and pc.any(pc.match_substring(table[name], old[start : start + 7])).as_py():
            return None
    return replace(rows, table=table)
