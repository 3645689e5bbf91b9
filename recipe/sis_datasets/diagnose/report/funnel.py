"""How many rows and hours each job and step dropped on the way from the source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import SisDatasetsError
from ...outputs.ancestry import Ancestor, ancestry
from ...store import records
from ...store.model import BAD, State

_CAUSES = 5


@dataclass
class Loss:
    step: str
    split: str | None
    rows: int
    hours: float | None = None
    causes: dict[str, int] = field(default_factory=dict)  # of bad rows: the commonest errors


@dataclass
class Stage:
    """One job. Nothing but its place is known of one whose output is gone."""

    output: str
    job: str
    gone: bool = False
    rows_in: int | None = None
    losses: list[Loss] = field(default_factory=list)
    rows: int | None = None
    hours: float | None = None


def funnel(buckets: Iterable[Path]) -> list[Stage]:
    """The first job comes first."""
    return [_stage(ancestor) for ancestor in reversed(ancestry(buckets))]


def _stage(ancestor: Ancestor) -> Stage:
    stage = Stage(str(ancestor.root), ancestor.name, gone=not ancestor.buckets)
    states = list(ancestor.buckets.values())
    tracks = [track for state in states for track in state.splits.values()]
    if tracks:
        stage.rows_in, stage.rows = sum(track.at.rows_in for track in tracks), sum(track.rows for track in tracks)
        stage.hours = _hours(track.at.microseconds for track in tracks)
    if not any(state.notes.combined for state in states):  # which only carries on its buckets' counts
        stage.losses = [*_dropped(states), *_bad(ancestor)]
    elif tracks:
        stage.rows_in = stage.rows
    return stage


def _hours(microseconds: Iterable[int | None]) -> float | None:
    known = [count for count in microseconds if count is not None]
    return sum(known) / 3.6e9 if known else None


def _dropped(states: list[State]) -> list[Loss]:
    counts: dict[tuple[str, str], list[list]] = {}
    for state in states:
        for split, steps in state.notes.dropped.items():
            for step, count in steps.items():
                counts.setdefault((step, split), []).append(count)
    losses = [
        Loss(step, split, sum(rows for rows, _ in parts), _hours(time for _, time in parts))
        for (step, split), parts in counts.items()
    ]
    dropped = sum(track.at.dropped for state in states for track in state.splits.values())
    unnamed = dropped - sum(loss.rows for loss in losses)
    return losses + ([Loss("transform or map_func", None, unnamed)] if unnamed > 0 else [])


def _bad(ancestor: Ancestor) -> list[Loss]:
    counts = {folder: sum(t.at.bad for t in state.splits.values()) for folder, state in ancestor.buckets.items()}
    causes: Counter[str] = Counter()
    for folder in filter(counts.get, counts):
        try:
            causes.update(entry["error"].partition("\n")[0][:200] for entry in records.read(folder, BAD))
        except SisDatasetsError as error:
            causes[str(error)] += 1
    rows = sum(counts.values())
    return [Loss("bad rows", None, rows, causes=dict(causes.most_common(_CAUSES)))] if rows else []
