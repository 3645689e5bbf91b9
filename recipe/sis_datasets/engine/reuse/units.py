"""A source's units, in which those of unchanged items come with their results."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby

import numpy as np

from ...columns.build import strings
from ...columns.cast import cast_table
from ...columns.features import STRING, Features, same
from ...columns.rows import LOST, ROW_BITS, Rows, concat
from ...errors import DataError
from ...plan.found import Item
from ...redact import public_name
from ...sources.cutting import with_names
from ...sources.feed import SourceFeed
from ...sources.units import Unit
from ...steps.dropping import Dropped
from ...store.model import Cursor
from ..run import BucketRun, Pass
from ..unit_records import ItemRecord
from .earlier import EarlierSplit, Portion
from .matching import Match, Matcher

log = logging.getLogger("sis_datasets")

_OTHER_CODE = "they came from other code"
_MAX_ITEMS = 128  # in one unit


@dataclass
class Reused:
    """What the rows of a unit have come to in the earlier run."""

    parts: list[Rows] = field(default_factory=list)  # of one type
    dropped: list[Dropped] = field(default_factory=list)
    items: list[ItemRecord] = field(default_factory=list)
    whole_items: int = 0
    reads_url: bool = False
    size: int = 0
    unseen: dict[str, list[str]] = field(default_factory=dict)  # as the earlier bucket's notes have it

    @property
    def rows(self) -> Rows:
        return concat(self.parts)

    @property
    def features(self) -> Features | None:
        return next((rows.features for rows in self.parts if len(rows)), None)


class _MustBeMade(Exception):
    """Says why a fresh run might give other rows."""


class ReusingFeed:
    def __init__(self, task: BucketRun, one: Pass, feed: SourceFeed, matcher: Matcher) -> None:
        self._task, self._one, self._feed, self._matcher = task, one, feed, matcher
        self._rows_between = lru_cache(4)(EarlierSplit.rows_between)
        self._afresh: Counter[str] = Counter()
        self._at, self._reused = Cursor(), Reused()

    def units(self, start: Cursor) -> Generator[Unit, None, None]:
        feed, self._at = self._feed, start
        items = feed.items.between(feed.index(start), len(feed.items))
        matches = ((item, self._matcher.find(item)) for item in items)
        for is_new, run in groupby(matches, lambda pair: pair[1] is None):
            if is_new:  # in one go, so that their files are fetched ahead
                yield from self._fresh(through=max(item.number for item, _ in run))
                continue
            for item, match in run:
                assert match
                yield from self._of_item(item, match)
        yield from self._flush()
        self._tell()

    def _fresh(self, through: int) -> Iterator[Unit]:
        yield from self._flush()
        for unit in self._feed.units(self._at, Cursor(through + 1), self._one.call_rows, padded=bool(self._one.steps)):
            self._at = unit.end
            yield unit

    def _of_item(self, item: Item, match: Match) -> Iterator[Unit]:
        begun = self._at.row if self._at.file == item.number else 0
        portions = [portion for portion in match.portions if portion.start >= begun]
        if not portions or portions[0].start != begun:  # a killed run has made its first rows afresh
            yield from self._fresh(through=item.number)
            return
        for number, portion in enumerate(portions):
            try:
                rows = self._rows_of(item, match, portion)
            except _MustBeMade as reason:
                self._afresh[str(reason)] += sum(each.item.good for each in portions[number:])
                yield from self._fresh(through=item.number)
                return
            features = self._reused.features
            if len(rows) and features is not None and not same(rows.features, features):
                yield from self._flush()
            self._add(item, match, portion, rows)
            is_full = 2 * self._reused.size >= self._feed.shape.unit_bytes or len(self._reused.items) >= _MAX_ITEMS
            if is_full or portion.end is not None:
                yield from self._flush()

    def _add(self, item: Item, match: Match, portion: Portion, rows: Rows) -> None:
        reused, shift = self._reused, (item.number - match.old.number) << ROW_BITS
        dropped = (each for each in match.earlier.dropped.get(match.old.number, ()) if portion.holds(each.place))
        bad = tuple(replace(row, place=row.place + shift) for row in rows.bad)
        reused.parts.append(replace(rows, places=rows.places + shift, bad=bad))
        reused.dropped += (each._replace(place=each.place + shift) for each in dropped)
        reused.items.append(ItemRecord(item.number, *portion.item[1:4]))
        reused.whole_items += portion.end is None
        reused.reads_url |= portion.unit.reads_url
        reused.size += rows.table.nbytes
        reused.unseen = match.earlier.state.notes.unseen
        names = with_names(self._at.names, portion.item.features or {})
        self._at = (
            Cursor(item.number + 1, 0, 0, names) if portion.end is None else Cursor(item.number, portion.end, 0, names)
        )

    def _flush(self) -> Iterator[Unit]:
        reused, self._reused = self._reused, Reused()
        if reused.items:
            yield Unit(Rows.empty(), reused.size, self._at, self._feed.fraction_before(self._at), reused=reused)

    def _rows_of(self, item: Item, match: Match, portion: Portion) -> Rows:
        """With their places in the earlier run."""
        old, unit, own, has_steps = match.old, portion.unit, portion.item, bool(self._one.steps)
        bad = tuple(row for row in match.earlier.bad.get(old.number, ()) if portion.holds(row.place))
        names = with_names(self._at.names, own.features or {})
        if unit.code not in match.todays_code:
            raise _MustBeMade(_OTHER_CODE)
        if bad and not self._task.spec.skip_bad_rows:
            raise _MustBeMade("some were bad rows")
        if own.features is None or (has_steps and own.was_widened):
            raise _MustBeMade("the functions have seen them in the wider types of their neighbours")
        if len({name.lower() for name in names}) < len(names):
            raise _MustBeMade("column names differ in letter case only")
        try:
            rows = self._rows_between(match.earlier, *unit.rows)
        except (DataError, OSError):
            raise _MustBeMade("their earlier shard is damaged") from None
        if rows.spans is not None and (rows.spans == LOST).any():
            raise _MustBeMade("a function hides which item they came from")
        is_own = rows.places >> ROW_BITS == old.number
        rows = rows if is_own.all() else rows.take(np.flatnonzero(is_own))
        if not len(rows):
            return Rows.empty(bad=bad)
        features = unit.result if has_steps else {name: own.features[name] for name in with_names((), own.features)}
        only_padding = [name for name in own.padding if name in features and rows.table[name].null_count == len(rows)]
        features = {name: feature for name, feature in features.items() if name not in only_padding}
        rows = replace(rows, table=cast_table(rows.table, features), features=features, bad=bad)
        if not self._feed.shape.source.has_members or old.url == item.url:
            return rows
        if unit.reads_url or (moved := _with_url(rows, old.url, item.url)) is None:
            raise _MustBeMade("a function reads __url__, which has changed")
        return moved

    def _tell(self) -> None:
        bucket = self._task.bucket
        if count := len(self._matcher.restated):
            message = "bucket %d: %d unchanged files were read afresh, since their metadata, types or ranges differ"
            log.warning(message, bucket, count)
        if self._matcher.moved and self._task.job.is_news("moved"):
            message = (
                "bucket %d: nothing was reused, since a file is known by its path. The earlier run read %s, not %s"
            )
            log.warning(message, bucket, *map(public_name, self._matcher.moved))
        if self._task.job.redo_old_code or self._task.job.redo_unfinished:
            del self._afresh[_OTHER_CODE]  # as the user has asked
        for reason, rows in self._afresh.items():
            log.warning("bucket %d: %d rows of unchanged items were made afresh, since %s", bucket, rows, reason)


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
