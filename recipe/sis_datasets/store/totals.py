"""The sums that `stats.json`, `status` and the manager show."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from .. import formats
from .model import State, Track

COUNTS = ("rows_in", "dropped", "bad_rows", "rows", "bytes", "shards")


def of_track(track: Track) -> dict[str, Any]:
    at = track.at
    totals = dict(zip(COUNTS, (at.rows_in, at.dropped, at.bad, track.rows, track.size, len(track.shards))))
    totals |= {"unread_bytes": at.unread} if at.unread else {}
    return totals if at.microseconds is None else {**totals, "microseconds": at.microseconds}


def summed(parts: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The hours are absent unless all parts with rows have theirs."""
    totals, timed = dict.fromkeys(COUNTS, 0), True
    for part in parts:
        timed = timed and ("microseconds" in part or not part["rows"])
        for key, count in part.items():
            totals[key] = totals.get(key, 0) + count
    return {key: count for key, count in totals.items() if timed or key != "microseconds"}


def of_bucket(state: State) -> dict[str, Any]:
    return summed(map(of_track, state.splits.values()))


def with_hours(totals: dict[str, Any]) -> dict[str, Any]:
    """Durations are summed as whole microseconds, so that the order of summing changes nothing."""
    shown = {key: count for key, count in totals.items() if key != "microseconds"}
    return {**shown, "hours": totals["microseconds"] / 3.6e9} if "microseconds" in totals else shown


def of_output(states: Mapping[int, State]) -> dict[str, Any]:
    """What `stats.json` holds, from the finished buckets."""
    parts: dict[str, dict[str, dict[str, Any]]] = {}
    for bucket, state in states.items():
        for split, track in state.splits.items():
            reused = dict(zip(("reused_items", "reused_rows"), state.notes.reused.get(split, ())))
            parts.setdefault(split, {})[str(bucket)] = of_track(track) | reused
    splits = {
        split: {**with_hours(summed(own.values())), "buckets": {name: with_hours(part) for name, part in own.items()}}
        for split, own in parts.items()
    }
    total = summed(part for own in parts.values() for part in own.values())
    return {"format": formats.CURRENT, **with_hours(total), "splits": splits}
