"""
Where each segment stands in an STM, and in the Bliss corpus that is scored against it.

i6_core writes a recognition's CTM in the corpus's order, with the recording's bare name, always on channel 1, and
with the words spread over the segment. sclite needs the same order in the STM, and finds a word's segment by its time
alone. So both files get one order, and no two segments of one recording name overlap. No segment is renamed for that.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from .segments import Segment

_SHORTEST = 0.01  # seconds. A word at the very end of a segment would count for the next one
_ROUND = 1000  # seconds, of which a shift is a multiple, so that the true time can still be read


@dataclass(slots=True)
class Placed:
    segment: Segment
    sections: tuple[str, ...]  # what comes before the recording in the row's name: a Bliss corpus and its subcorpora
    recording: str
    start: float
    end: float


def placed(segments: Sequence[Segment]) -> list[Placed]:
    """In the order of both files."""
    rows = [Placed(segment, _sections(segment), segment.recording, *segment.times()) for segment in segments]
    _tell_namesakes_apart(rows)
    for recording in _recordings(rows):
        for lane in _lanes(recording, trim=False)[1:] if len(recording) > 1 else ():
            for row in lane:
                row.recording += _own_part(row.segment)
    found: list[Placed] = []
    for recording in _recordings(rows):
        for lane in _lanes(recording, trim=True):
            follows = found and found[-1].recording.lower() == lane[0].recording.lower()  # as sclite compares them
            shift = (found[-1].end // _ROUND + 1) * _ROUND if follows else 0
            for row in lane:
                row.start, row.end = row.start + shift, row.end + shift
            found += lane
    return found


def _sections(segment: Segment) -> tuple[str, ...]:
    if "/" not in segment.own_name:
        return ()
    name, mark = f"/{segment.own_name}", f"/{segment.recording}/"
    return tuple((name if mark in name else f"{name}/").rpartition(mark)[0].split("/")[1:])


def _tell_namesakes_apart(rows: list[Placed]) -> None:
    """Recordings of one name get their subcorpora into it, and their corpus if that is not enough."""
    places: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for row in rows if any(row.sections for row in rows) else ():
        places[row.recording].add(row.sections)
    kept = {name: int(len({each[1:] for each in own}) == len(own)) for name, own in places.items() if len(own) > 1}
    for row in (row for row in rows if row.recording in kept):
        depth = kept[row.recording]
        row.sections, row.recording = row.sections[:depth], "/".join([*row.sections[depth:], row.recording])


def _own_part(segment: Segment) -> str:
    """
    What makes the row a recording of its own. Its full name must stay, so there is nothing for a segment of a Bliss
    corpus, whose name has just one part after the recording's.
    """
    name, recording = segment.own_name, segment.recording
    if name.split() != [name] or f"/{recording}/" in name or f"/{name}".endswith(f"/{recording}"):
        return ""
    return "/" + name.removeprefix(f"{recording}/")


def _recordings(rows: list[Placed]) -> Iterator[list[Placed]]:
    rows.sort(key=lambda r: (r.sections, r.recording, r.segment.channel or 0, r.start, r.end, r.segment.own_name))
    return (list(own) for _, own in groupby(rows[:], lambda row: (row.sections, row.recording)))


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
