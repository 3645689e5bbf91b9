"""The rows that a report is about, numbered through all splits and buckets."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ...columns import buffers, roles
from ...columns.features import kind, show
from ...errors import SpecError
from ...sources.outputs.held import COPY, CORPUS
from ...sources.outputs.stored import Stored, splits_in

_TYPES = {"text": ("string", "large_string"), "duration": ("float", "int", "uint")}


@dataclass
class Part:
    """One split of one bucket."""

    stored: Stored
    columns: dict[str, str]  # by role, for those that it has
    corpus: str | None  # of all its rows, if the caller has named it
    first: int = 0

    @property
    def durations(self) -> list[str]:
        """A row's seconds are in the first of these columns that is not null."""
        own = self.columns.get("duration")
        return self.stored.durations if own == self.stored.find("duration") else [own] if own else []

    def batches(self) -> Iterator[tuple[int, pa.RecordBatch]]:
        return self.stored.batches(0, [*self.columns.values(), *self.durations])

    def repeats(self, start: int, count: int) -> np.ndarray:
        """Which of these rows a view repeats on purpose, as after `Mix`."""
        if not self.stored.view or not self.stored.track or COPY not in (self.stored.track.features or {}):
            return np.zeros(count, bool)
        copies = self.stored.thin(start, start + count)[COPY].cast(pa.int64())
        return buffers.values_of(copies, np.int64) > 0

    def names(self, start: int, batch: pa.RecordBatch) -> list[Any]:
        """Without a column of names, a clip's path is its name. None where there is neither."""
        if "name" in self.columns:
            return self.stored.names(start, batch, self.columns["name"])
        if "audio" in self.columns:
            return batch[self.columns["audio"]].field("path").to_pylist()
        return [None] * len(batch)


@dataclass
class Row:
    """A row that the report shows."""

    name: str
    split: str
    index: int  # in its split
    corpus: Any
    speaker: Any
    text: str | None
    audio: dict[str, Any] | None


class Parts:
    """All parts, those of one split side by side."""

    def __init__(self, buckets: Iterable[tuple[str | None, Path]], given: Mapping[str, str | None]) -> None:
        """:param buckets: each with its corpus. :param given: the user's choice of columns, by role"""
        by_split: dict[str, list[Part]] = {}
        for corpus, folder in buckets:
            for split in splits_in(folder):
                stored = Stored(folder, split)
                by_split.setdefault(split, []).append(Part(stored, _columns(stored, given), corpus))
        self.filled: list[Part] = []
        self.splits: dict[str, range] = {}
        self.rows = 0
        for split, parts in by_split.items():
            first = self.rows
            for part in parts:
                part.first = self.rows
                self.rows += part.stored.rows
            self.splits[split] = range(first, self.rows)
            self.filled += [part for part in parts if part.stored.rows]
        self.columns = {role: name for part in reversed(self.filled) for role, name in part.columns.items()}
        for role, name in given.items():
            if name and self.filled and name not in (part.columns.get(role) for part in self.filled):
                self.filled[0].stored.column(role, f"{role}_column", name)
        self.training = [split for split in self.splits if "train" in split.lower()]
        self.held_out = [split for split in self.splits if self.training and split not in self.training]

    def fetch(self, number: int) -> Row:
        part = self.filled[bisect_right(self.filled, number, key=lambda part: part.first) - 1]
        start, split = number - part.first, part.stored.split
        batch = part.stored.between(start, start + 1, list(dict.fromkeys(part.columns.values())))
        (name,), (values,) = part.names(start, batch), batch.to_pylist()
        index = number - self.splits[split].start
        found = {role: values[column] for role, column in part.columns.items()}
        name = f"{split}, row {index}" if name is None else str(name)
        return Row(
            f"{part.corpus}/{name}" if part.corpus else name,
            split,
            index,
            part.corpus or found.get("corpus"),
            found.get("speaker"),
            found.get("text"),
            found.get("audio"),
        )


def _columns(stored: Stored, given: Mapping[str, str | None]) -> dict[str, str]:
    """A column that the user has named may be in some corpora only."""
    named = CORPUS in stored.features and _fits("text", stored.features[CORPUS])
    columns = {"corpus": CORPUS} if named else {}
    for role, chosen in given.items():
        name = chosen if chosen and roles.path_of(chosen, stored.features) else stored.find(role)
        if name and _fits(role, stored.feature(name)):
            columns[role] = name
        elif name and name == chosen and stored.rows:
            raise SpecError(f"{role}_column: {name!r} holds {show(stored.feature(name))}, which is no {role}")
    return columns


def _fits(role: str, feature: Any) -> bool:
    if role == "audio":
        return kind(feature) == "Audio"
    if role in _TYPES:
        return kind(feature) == "Value" and feature["dtype"].startswith(_TYPES[role])
    return kind(feature) in ("Value", "ClassLabel")
