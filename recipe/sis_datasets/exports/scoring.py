"""
Where each segment stands in an STM, and in the Bliss corpus that is scored against it.

i6_core writes a recognition's CTM in the corpus's order, with the recording's bare name, always on channel 1, and
with the words spread over the segment. sclite needs the same order in the STM, and finds a word's segment by its time
alone. So both files get one order, and no two segments of one recording name overlap. No segment is renamed for that.
"""

from __future__ import annotations

import heapq
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from .merge_sort import merge_sorted
from .segments import Utterance

_SHORTEST = 0.01  # seconds. A word at the very end of a segment would count for the next one
_ROUND = 1000  # seconds, of which a shift is a multiple, so that the true time can still be read

Sortable = tuple[Any, ...]  # sections, recording, channel, start, end, own name, and the segment


@dataclass(slots=True)
class Placed:
    segment: Utterance
    sections: tuple[str, ...]  # what comes before the recording in the row's name: a Bliss corpus and its subcorpora
    recording: str
    start: float
    end: float


def placed(segments: Callable[[], Iterable[Utterance]], scratch: Path) -> Iterator[Placed]:
    """
    In the order of both files. One recording is in memory at a time.

    :param segments: gives them all. They have been gone through at least once before this returns
    """
    namesakes = _Namesakes()
    rows = merge_sorted(map(namesakes.noted, map(_sortable, segments())), scratch)
    if depths := namesakes.depths(lambda: map(_sortable, segments())):
        rows = merge_sorted((_told_apart(row, depths) for row in map(_sortable, segments())), scratch)
    return _shifted(_recordings(Placed(Utterance._make(row[6]), row[0], row[1], row[3], row[4]) for row in rows))


def _sortable(segment: Utterance) -> Sortable:
    start, end = segment.times()
    return _sections(segment), segment.recording, segment.channel or 0, start, end, segment.own_name, tuple(segment)


def _shifted(recordings: Iterator[list[Placed]]) -> Iterator[Placed]:
    """Each further lane of a recording's name begins after the one before it."""
    last: Placed | None = None
    for recording in recordings:
        for lane in _lanes(recording, trim=True):
            if last and last.recording.lower() == lane[0].recording.lower():  # as sclite compares them
                shift = (last.end // _ROUND + 1) * _ROUND
                for row in lane:
                    row.start, row.end = row.start + shift, row.end + shift
            yield from lane
            last = lane[-1]


def _sections(segment: Utterance) -> tuple[str, ...]:
    if "/" not in segment.own_name:
        return ()
    name, mark = f"/{segment.own_name}", f"/{segment.recording}/"
    return tuple((name if mark in name else f"{name}/").rpartition(mark)[0].split("/")[1:])


class _Namesakes:
    """Finds the recordings that have one name in several sections. It keeps two hashes of each row."""

    def __init__(self) -> None:
        self._names, self._sections = array("q"), array("q")

    def noted(self, row: Sortable) -> Sortable:
        self._names.append(hash(row[1]))
        self._sections.append(hash(row[0]))
        return row

    def depths(self, rows: Callable[[], Iterable[Sortable]]) -> dict[str, int]:
        """For each such name: 1 if its subcorpora tell the recordings apart, and 0 if that takes the corpus too."""
        names, sections = np.frombuffer(self._names, np.int64), np.frombuffer(self._sections, np.int64)
        if not len(sections) or (sections == sections[0]).all():
            return {}
        order = np.argsort(names)
        names, sections = names[order], sections[order]
        suspects = set(names[1:][(names[1:] == names[:-1]) & (sections[1:] != sections[:-1])].tolist())
        places: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        for row in rows() if suspects else ():
            if hash(row[1]) in suspects:
                places[row[1]].add(row[0])
        return {name: int(len({each[1:] for each in own}) == len(own)) for name, own in places.items() if len(own) > 1}


def _told_apart(row: Sortable, depths: dict[str, int]) -> Sortable:
    """A namesake gets its sections into its name."""
    sections, recording = row[:2]
    if (depth := depths.get(recording)) is None:
        return row
    return sections[:depth], "/".join([*sections[depth:], recording]), *row[2:]


def _own_part(segment: Utterance) -> str:
    """
    What makes the row a recording of its own. Its full name must stay, so there is nothing for a segment of a Bliss
    corpus, whose name has just one part after the recording's.
    """
    name, recording = segment.own_name, segment.recording
    if name.split() != [name] or f"/{recording}/" in name or f"/{name}".endswith(f"/{recording}"):
        return ""
    return "/" + name.removeprefix(f"{recording}/")


def _recordings(rows: Iterator[Placed]) -> Iterator[list[Placed]]:
    """
    The sorted rows by recording. A row that overlaps others becomes a recording of its own, if its name allows that.
    The new name begins with the old one, so such a row only has to wait until its turn comes.
    """
    waiting: list[tuple[tuple[Any, ...], Placed]] = []

    def due(key: tuple[Any, ...]) -> list[Placed]:
        found = []
        while waiting and waiting[0][0][:2] == key:
            found.append(heapq.heappop(waiting)[1])
        return found

    for key, group in groupby(rows, attrgetter("sections", "recording")):
        while waiting and waiting[0][0][:2] < key:
            yield due(waiting[0][0][:2])
        own = list(group)
        if len(own) == 1 and not waiting:
            yield own
            continue
        for row in chain.from_iterable(_lanes(own, trim=False)[1:]):
            if ending := _own_part(row.segment):
                row.recording += ending
                heapq.heappush(waiting, (_order(row), row))
        yield sorted([*(row for row in own if row.recording == key[1]), *due(key)], key=_order)
    while waiting:
        yield due(waiting[0][0][:2])


def _order(row: Placed) -> tuple[Any, ...]:
    return row.sections, row.recording, row.segment.channel or 0, row.start, row.end, row.segment.own_name


def _lanes(rows: list[Placed], *, trim: bool) -> list[list[Placed]]:
    """
    Runs of segments that follow one another on one channel.

    :param trim: end a segment where the next begins. That is done where it keeps more than half of its time
    """
    lanes: list[list[Placed]] = []
    for row in rows:
        row.end = max(row.end, row.start + _SHORTEST)
        for lane in lanes:
            if _may_follow(lane[-1], row):
                if trim and lane[-1].end > row.start:
                    lane[-1].end = row.start
                lane.append(row)
                break
        else:
            lanes.append([row])
    return lanes


def _may_follow(last: Placed, row: Placed) -> bool:
    is_later = row.start > (last.start + last.end) / 2 and row.end > last.end
    return is_later and (last.segment.channel or 0) == (row.segment.channel or 0)
