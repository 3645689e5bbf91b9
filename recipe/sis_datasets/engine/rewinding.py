"""Discards what `validity` or a `Rewind` has ruled out."""

from __future__ import annotations

from dataclasses import replace

from .. import files
from ..store.entries import Entries
from ..store.layout import CALLS
from ..store.log import Attempt
from ..store.model import BAD, FILES, SOURCE, State, Track
from ..store.notes import Notes
from ..store.reader import ShardReader
from .validity import Verdict, reads


def apply(attempt: Attempt, verdict: Verdict) -> None:
    state = attempt.state
    if verdict.from_start:
        files.discard(attempt.store / CALLS)  # of staged rows, they do not tell which files those name
        return to_start(state)
    notes = state.notes
    for split, item in verdict.reads.items():
        _forget_reads(attempt, split, item)
    for name, count in verdict.shards_to_keep.items():
        state.tracks[name] = _up_to(attempt, name, count)
    if verdict.transform:
        state.tracks = {name: track for name, track in state.tracks.items() if name.startswith(SOURCE)}
        notes.transformed, notes.null_types = None, {}
        notes.unseen = {option: names for option, names in notes.unseen.items() if option == "source"}
    if verdict.transform or verdict.shards_to_keep:
        notes.generation = files.unique()
    if verdict.calls or verdict.transform or verdict.shards_to_keep:
        notes.partial = None
    if not notes.partial and not notes.repaired:
        notes.stamps = {split: _of_begun_items(state, split) for split in notes.stamps}
    return None


def to_start(state: State) -> None:
    """Resets the bucket, but keeps `staged`, `replaced` and `history`."""
    old = state.notes
    state.tracks.clear()
    state.notes = Notes(generation=files.unique(), staged=old.staged, replaced=old.replaced, history=old.history)


def _forget_reads(attempt: Attempt, split: str, first: int) -> None:
    name = reads.first_track(attempt.state, split)
    entries = (entry for owner, entry in attempt.entries(FILES) if owner == name)
    kept = [file for entry in entries for file in entry["files"] if file[0] < first]
    if name:
        attempt.state.tracks[name].entries[FILES] = Entries(pending=[{"files": kept}])


def _of_begun_items(state: State, split: str) -> dict[str, list[object]]:
    tracks = (track for name, track in state.tracks.items() if name.partition("/")[2] == split)
    cursor = next(tracks, Track()).at.cursor
    end = cursor.file + bool(cursor.row) if cursor.is_in_source else 1 << 62 if any(cursor[:2]) else 0
    return {number: stamp for number, stamp in state.notes.stamps[split].items() if int(number) < end}


def _up_to(attempt: Attempt, name: str, count: int) -> Track:
    track = attempt.state.tracks[name]
    if not count:
        return Track()
    at, entries = track.shards[count].start, dict(track.entries)
    for kind, listed in (pair for pair in track.entries.items() if pair[0] != FILES):
        before = (entry for owner, entry in attempt.entries(kind) if owner == name and entry["rows_in"] <= at.rows_in)
        entries[kind] = listed.first(at.bad if kind == BAD else sum(1 for _ in before))
    with ShardReader(attempt.folder / track.shards[count - 1].file) as reader:
        return replace(track, shards=track.shards[:count], entries=entries, at=at, features=reader.features, done=False)
