"""What the store records."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..columns.features import Features
from ..columns.rows import LOST, BadRow


class Cursor(NamedTuple):
    """Where reading goes on."""

    file: int = 0  # the number in the split of the next file
    row: int = 0
    ordinal: int = 0  # good rows before this one, counted where a split is sliced
    names: tuple[str, ...] = ()  # the source's columns so far, as first spelled


class Position(NamedTuple):
    """A place between two units, with the totals up to it."""

    cursor: Cursor = Cursor()
    rows_in: int = 0
    rows_mapped: int = 0
    rows_out: int = 0
    dropped: int = 0
    bad: int = 0
    microseconds: int | None = None

    def to_json(self) -> dict[str, Any]:
        return {**self._asdict(), "cursor": self.cursor._asdict()}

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


@dataclass
class Track:
    """The shards that one pass over one split has written."""

    shards: list[Shard] = field(default_factory=list)
    bad: list[BadRow] = field(default_factory=list)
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
        return replace(self, shards=list(self.shards), bad=list(self.bad))

    def changes_since(self, old: Track) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        if self.shards != old.shards:
            changed = {i: s for i, s in enumerate(self.shards) if i >= len(old.shards) or s != old.shards[i]}
            changes["shards"] = {"count": len(self.shards), "put": {i: s.to_json() for i, s in changed.items()}}
        if self.bad != old.bad:
            keep = len(old.bad) if self.bad[: len(old.bad)] == old.bad else 0
            changes["bad"] = {"keep": keep, "add": [vars(row) for row in self.bad[keep:]]}
        if self.at != old.at:
            changes["at"] = self.at.to_json()
        return changes | {
            k: getattr(self, k) for k in ("features", "origins", "done") if getattr(self, k) != getattr(old, k)
        }

    def apply(self, changes: dict[str, Any]) -> None:
        if shards := changes.get("shards"):
            put = {int(index): Shard.from_json(shard) for index, shard in shards["put"].items()}
            self.shards = [put.get(i) or self.shards[i] for i in range(shards["count"])]
        if bad := changes.get("bad"):
            self.bad[bad["keep"] :] = [BadRow(**row) for row in bad["add"]]
        if "at" in changes:
            self.at = Position.from_json(changes["at"])
        for key in changes.keys() & {"features", "origins", "done"}:
            setattr(self, key, changes[key])


TRACK_KINDS = SOURCE, MAPPED, OUT = "source/", "mapped/", "out/"


@dataclass
class State:
    """
    All that is committed in a bucket. Tracks named ``out/SPLIT`` are the output; the others are staging.
    `notes` holds the rest: see docs/storage.md.
    """

    tracks: dict[str, Track] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)

    @property
    def splits(self) -> dict[str, Track]:
        return {name.removeprefix(OUT): track for name, track in self.tracks.items() if name.startswith(OUT)}

    @property
    def bad_rows(self) -> list[tuple[str, BadRow]]:
        rows = [(name.partition("/")[2], row) for name, track in self.tracks.items() for row in track.bad]
        # A repair stages the bucket again, and meets the rows that the manifest already holds.
        redone = {(split, row.place) for split, row in rows if row.place != LOST} if self.notes.get("repaired") else ()
        return list(
            {(s, row.place if (s, row.place) in redone else i): (s, row) for i, (s, row) in enumerate(rows)}.values()
        )

    @property
    def sealed(self) -> bool:
        return bool(self.notes.get("sealed"))

    def copy(self) -> State:
        return State({name: track.copy() for name, track in self.tracks.items()}, dict(self.notes))

    def changes_since(self, old: State) -> dict[str, Any]:
        tracks = {name: track.changes_since(old.tracks.get(name, Track())) for name, track in self.tracks.items()}
        return {
            "tracks": {name: changes for name, changes in tracks.items() if changes or name not in old.tracks},
            "removed": [name for name in old.tracks if name not in self.tracks],
            "notes": {key: note for key, note in self.notes.items() if note != old.notes.get(key)},
        }

    def apply(self, changes: dict[str, Any]) -> None:
        for name in changes["removed"]:
            del self.tracks[name]
        for name, track in changes["tracks"].items():
            self.tracks.setdefault(name, Track()).apply(track)
        self.notes.update(changes["notes"])
