"""What a bucket notes of each unit, so that a later run can tell which rows came of which item."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..columns.features import NULL, Features
from ..sources.base import WEIGHT
from ..sources.units import ItemRows
from ..store.entries import Entry


class ItemRecord(NamedTuple):
    number: int
    good: int  # source rows
    bad: int  # source rows that could not be parsed
    features: Features | None  # of these rows alone, in the source
    was_widened: bool = False  # the functions saw them in the wider types of their neighbours
    padding: tuple[str, ...] = ()  # the columns that only their neighbours had

    @classmethod
    def of(cls, item: ItemRows, shown: Features) -> ItemRecord:
        """:param shown: the columns of the whole unit"""
        if not item.features or item.features == shown:
            return cls(*item)
        own = {name: feature for name, feature in item.features.items() if name != WEIGHT}
        was_widened = any(feature not in (NULL, shown.get(name)) for name, feature in own.items())
        return cls(*item[:3], own, was_widened, tuple(name for name in shown if name not in own))


class UnitRecord(NamedTuple):
    code: str  # a digest of the code that has made it
    start: tuple[int, int]  # the item and row at which it begins
    end: tuple[int, int]
    rows: tuple[int, int]  # of its result, in the split
    result: Features
    reads_url: bool
    items: list[ItemRecord]
    reused: tuple[int, int] = (0, 0)  # whole items, and rows

    def to_entry(self) -> Entry:
        """The items of a unit mostly have the same columns, so each kind is stored once."""
        kinds: list[Any] = []
        for item in self.items:
            if item[3:] not in kinds:
                kinds.append(item[3:])
        return {**self._asdict(), "items": [[*item[:3], kinds.index(item[3:])] for item in self.items], "kinds": kinds}

    @classmethod
    def from_entry(cls, entry: Entry) -> UnitRecord | None:
        """None for the record of an earlier release, which tells too little."""
        if "kinds" not in entry:
            return None
        items = [ItemRecord._make([*counts, *entry["kinds"][kind]]) for *counts, kind in entry["items"]]
        pairs = {key: tuple(entry[key]) for key in ("start", "end", "rows", "reused")}
        return cls(code=entry["code"], result=entry["result"], reads_url=entry["reads_url"], items=items, **pairs)
