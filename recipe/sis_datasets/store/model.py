"""What the store records."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..columns.features import Features
from .entries import Entries
from .notes import Notes


class Cursor(NamedTuple):
    """Where reading goes on."""

    file: int = 0  # the number in the split of the next file
    row: int = 0
    ordinal: int = 0  # good rows before this one, counted where a split is sliced
    names: tuple[str, ...] = ()  # the source's columns so far, as first spelled

    @property
    def is_in_source(self) -> bool:
        """Whether it counts in the source's items, and not in staged rows. Those have no names to carry along."""
        return bool(self.names)


class Position(NamedTuple):
    """A place between two units, with the totals up to it."""

    cursor: Cursor = Cursor()
    rows_in: int = 0
    rows_mapped: int = 0
    rows_out: int = 0
    dropped: int = 0
    bad: int = 0
    microseconds: int | None = None
    unread: int = 0  # source bytes that damaged files have cost

    def to_json(self) -> dict[str, Any]:
        record = {**self._asdict(), "cursor": self.cursor._asdict()}
        return {key: value for key, value in record.items() if value or key != "unread"}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Position:
        cursor = Cursor(**{**value["cursor"], "names": tuple(value["cursor"]["names"])})
        return cls(**{**value, "cursor": cursor})


class Shard(NamedTuple):
    file: str  # relative to the bucket's folder
    rows: int
    size: int
    batches: int
    digest: str
    first_row: int
    start: Position  # before the unit that gave its first batch
    skip: int  # batches of that unit in earlier shards
    end: Position  # after the unit that gave its last batch
    types: str  # a digest of its features
    state: str = "closed"  # or open, or void once `repair` has set it aside

    @property
    def limit(self) -> int | None:
        """Where a reader must stop: an open shard's file may hold more than is committed."""
        return self.size if self.state == "open" else None

    def to_json(self) -> dict[str, Any]:
        return {**self._asdict(), "start": self.start.to_json(), "end": self.end.to_json()}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Shard:
        return cls(**{**value, "start": Position.from_json(value["start"]), "end": Position.from_json(value["end"])})


# Bad rows, the rows that steps have dropped, how each unit was cut, and the versions of the files that were read.
# A finished bucket has a file of each.
ENTRY_KINDS = BAD, DROPPED, UNITS, FILES = "bad", "dropped", "units", "files"


@dataclass
class Track:
    """The shards that one pass over one split has written."""

    shards: list[Shard] = field(default_factory=list)
    entries: dict[str, Entries] = field(default_factory=lambda: {name: Entries() for name in ENTRY_KINDS})
    at: Position = Position()
    features: Features | None = None
    origins: dict[str, str] = field(default_factory=dict)
    done: bool = False

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @property
    def size(self) -> int:
        return sum(shard.size for shard in self.shards)

    def copy(self) -> Track:
        return replace(self, shards=list(self.shards), entries={k: e.first(len(e)) for k, e in self.entries.items()})

    def changes_since(self, old: Track) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        if self.shards != old.shards:
            changed = {i: s for i, s in enumerate(self.shards) if i >= len(old.shards) or s != old.shards[i]}
            changes["shards"] = {"count": len(self.shards), "put": {i: s.to_json() for i, s in changed.items()}}
        for name, entries in self.entries.items():
            if changed_entries := entries.changes_since(old.entries[name]):
                changes[name] = changed_entries
        if self.at != old.at:
            changes["at"] = self.at.to_json()
        return changes | {
            k: getattr(self, k) for k in ("features", "origins", "done") if getattr(self, k) != getattr(old, k)
        }

    def apply(self, changes: dict[str, Any], record: int) -> None:
        if shards := changes.get("shards"):
            put = {int(index): Shard.from_json(shard) for index, shard in shards["put"].items()}
            self.shards = [put.get(i) or self.shards[i] for i in range(shards["count"])]
        for name in changes.keys() & ENTRY_KINDS:
            self.entries[name] = self.entries[name].after(changes[name], record)
        if "at" in changes:
            self.at = Position.from_json(changes["at"])
        for key in changes.keys() & {"features", "origins", "done"}:
            setattr(self, key, changes[key])


TRACK_KINDS = SOURCE, MAPPED, OUT = "source/", "mapped/", "out/"


@dataclass
class State:
    """All that is committed in a bucket. Tracks named ``out/SPLIT`` are the output; the others are staging."""

    tracks: dict[str, Track] = field(default_factory=dict)
    notes: Notes = field(default_factory=Notes)

    @property
    def splits(self) -> dict[str, Track]:
        return {name.removeprefix(OUT): track for name, track in self.tracks.items() if name.startswith(OUT)}

    def copy(self) -> State:
        return State({name: track.copy() for name, track in self.tracks.items()}, replace(self.notes))

    def changes_since(self, old: State) -> dict[str, Any]:
        tracks = {name: track.changes_since(old.tracks.get(name, Track())) for name, track in self.tracks.items()}
        before = old.notes.to_json()
        return {
            "tracks": {name: changes for name, changes in tracks.items() if changes or name not in old.tracks},
            "removed": [name for name in old.tracks if name not in self.tracks],
            "notes": {key: note for key, note in self.notes.to_json().items() if note != before[key]},
        }

    def apply(self, changes: dict[str, Any], record: int) -> None:
        for name in changes["removed"]:
            del self.tracks[name]
        for name, track in changes["tracks"].items():
            self.tracks.setdefault(name, Track()).apply(track, record)
        self.notes.apply(changes["notes"])
