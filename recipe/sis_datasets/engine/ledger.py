"""How each unit was put together from its items, so that a later run can cut the same units without the source.

Units are cut by the sizes of the source's rows. `reuse` gives the same bytes as a fresh run only because these
sizes are on record.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ..columns.features import FLOAT64, INT64, Features
from ..columns.rows import Rows, concat
from ..sources.feed import SourceFeed
from ..sources.units import Chunk, Unit, gathered
from ..steps.dropping import Dropped
from ..steps.map import MIXED, PICKED
from ..store.entries import Entry
from ..store.model import Cursor
from .earlier import Group, group_of
from .flow import Passage
from .reuse import Recalled, Reuse, reuse_for, why_not
from .task import Pass, Task
from .validity import code


class Settled(NamedTuple):
    """A unit's result with its reused rows put in."""

    rows: Rows
    taken: int  # good source rows
    unparsed: int  # source rows that were bad before any step
    dropped: list[Dropped]
    entry: Entry | None = None


class _Parts(NamedTuple):
    groups: list[Group]
    context: Features  # the columns that the functions were shown
    recalled: list[Recalled]


class Ledger:
    def __init__(self, task: Task, one: Pass, *, recording: bool = True) -> None:
        self._task, self._one, self._parts = task, one, dict[Cursor, _Parts]()
        self._reuse = reuse_for(task, one) if recording else None
        self._recording = recording and not why_not(task, one)
        self._tag = code.tag(task.job.code.code)

    def units(self, start: Cursor, stop: Cursor | None = None) -> Generator[Unit, None, None]:
        """With `stop`, no file is fetched before its rows are asked for."""
        one, source = self._one, self._one.source
        if not source:
            yield from one.feed.units(start, stop, one.call_rows)
            return
        source.chunker.early = self._task.reads_early and stop is None
        if self._recording:
            yield from self._recorded_units(source, start)
            return
        for unit in source.units(start, stop, one.call_rows, lazy=stop is not None):
            yield source.padded(unit) if one.steps else unit

    def _recorded_units(self, source: SourceFeed, start: Cursor) -> Iterator[Unit]:
        reuse, waiting = self._reuse, deque[list[Chunk]]()
        groups = reuse.groups(start) if reuse else source.groups(start, None, self._one.call_rows)

        def noted() -> Iterator[list[Chunk]]:
            for group in groups:
                waiting.append(group)
                yield group

        for chunks in gathered(noted(), source.shape.unit_bytes):
            own, count = [], 0
            while count < len(chunks):
                own.append(waiting.popleft())
                count += len(own[-1])
            yield self._unit(source, own, reuse)

    def _unit(self, source: SourceFeed, groups: list[list[Chunk]], reuse: Reuse | None) -> Unit:
        chunks = [chunk for group in groups for chunk in group]
        records = [(reuse and reuse.record_of(group)) or group_of(group) for group in groups]
        context = source.columns_shown(chunks)
        fresh, recalled = reuse.sorted_out(groups, context) if reuse else (chunks, [])
        self._parts[chunks[-1].end] = _Parts(records, context, recalled)
        unit = source.unit(chunks, fresh)
        if recalled and len(unit.rows) and self._one.steps:
            return unit._replace(rows=concat([unit.rows], context))
        return source.padded(unit) if self._one.steps else unit

    def settled(self, passage: Passage, rows: Rows, first_row: int) -> Settled:
        given, slices = passage.unit.rows, passage.done
        dropped = [dropped for done in slices for dropped in done.dropped]
        parts = self._parts.pop(passage.unit.end, None)
        if not parts:
            return Settled(rows, len(given), len(given.bad), dropped)
        seen = {kind for done in slices for kind, _ in done.seen}
        floats = [name for name, feature in rows.features.items() if feature == FLOAT64]
        mixed = MIXED in seen or any(done.rows.features.get(name) == INT64 for done in slices for name in floats)
        if parts.recalled:
            rows = _merged(rows, [each.rows for each in parts.recalled])
            dropped += [record for each in parts.recalled for record in each.dropped]
        tables: list[Any] = []
        entry = {
            "code": self._tag,
            "rows": [first_row, first_row + len(rows)],
            "context": _index(tables, parts.context),
            "result": _index(tables, rows.features),
            "mixed": mixed or any(each.mixed for each in parts.recalled),
            "picked_url": PICKED in seen or any(each.picked_url for each in parts.recalled),
            "groups": [[*g[:-2], _index(tables, g.features), _index(tables, g.names)] for g in parts.groups],
            "tables": tables,
            "reused": [sum(each.ends_item for each in parts.recalled), sum(len(each.rows) for each in parts.recalled)],
        }
        taken, unparsed = sum(group.rows for group in parts.groups), sum(group.bad for group in parts.groups)
        return Settled(rows, taken, unparsed, dropped, entry)

    def tell(self) -> None:
        if self._reuse:
            self._reuse.tell()


def _index(tables: list[Any], value: Any) -> int:
    """Columns and names are mostly the same for all of a unit's groups, so each is stored once."""
    for index, known in enumerate(tables):
        if known is value or (known == value and list(known) == list(value)):
            return index
    tables.append(value)
    return len(tables) - 1


def _merged(fresh: Rows, recalled: list[Rows]) -> Rows:
    """In the order of their places. The rows of one group lie together."""
    borders = sorted(int(rows.places[0]) for rows in recalled if len(rows))
    cuts = [0, *fresh.places.searchsorted(borders).tolist(), len(fresh)]
    parts = [*(fresh.slice(start, stop) for start, stop in zip(cuts, cuts[1:])), *recalled]
    full = sorted(filter(len, parts), key=lambda rows: rows.places[0])
    bad = sorted((row for rows in (fresh, *recalled) for row in rows.bad), key=lambda row: row.place)
    return replace(concat(full) if full else Rows.empty(), bad=tuple(bad))
