"""The rows that a report is about, numbered through all splits and buckets."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ...columns.features import kind, show
from ...errors import SpecError
from ...outputs import BucketSplit, Output
from ...outputs.corpus import CORPUS
from ...outputs.role_columns import role_of

RATES, HYPOTHESIS = ("wer", "cer"), "hypothesis"  # as `ErrorRate` and `Transcribe` call their columns
_TYPES = {"text": ("string", "large_string"), "duration": ("float", "int", "uint")}


@dataclass
class ReportedPart:
    """One split of one bucket."""

    stored: BucketSplit
    columns: dict[str, str]  # by role, for those that it has
    first: int = 0

    def repeats(self, start: int, count: int) -> np.ndarray:
        """Which of these rows are repeated on purpose, as after `Mix`."""
        return self.stored.ids(start, start + count).repeat > 0 if self.stored.has_repeats else np.zeros(count, bool)

    def names(self, start: int, batch: pa.RecordBatch) -> list[Any]:
        """Without a column of names, a clip's path is its name. None where there is neither."""
        if "name" in self.columns:
            return self.stored.names(start, batch, self.columns["name"])
        if "audio" in self.columns:
            return batch[self.columns["audio"]].field("path").to_pylist()
        return [None] * len(batch)


@dataclass
class ExampleRow:
    """A row that the report shows."""

    name: str
    split: str
    index: int  # in its split
    corpus: Any
    speaker: Any
    text: str | None
    audio: dict[str, Any] | None
    hypothesis: str | None


class Parts:
    """All parts, those of one split side by side."""

    def __init__(self, output: Output, given: Mapping[str, str | None]) -> None:
        """:param given: the user's choice of columns, by role"""
        by_split = {
            name: [ReportedPart(stored, columns_of(stored, given)) for stored in split.parts]
            for name, split in output.splits().items()
        }
        self.filled: list[ReportedPart] = []
        self.splits: dict[str, range] = {}
        self.rows = 0
        for split, parts in by_split.items():
            first = self.rows
            for part in parts:
                part.first = self.rows
                self.rows += part.stored.rows
            self.splits[split] = range(first, self.rows)
            self.filled += [part for part in parts if part.stored.rows]
        columns = {role: name for part in reversed(self.filled) for role, name in part.columns.items()}
        self.columns = {role: role_of(name) or name for role, name in columns.items()}  # as a step takes them
        for role, name in given.items():
            if name and self.filled and name not in (part.columns.get(role) for part in self.filled):
                self.filled[0].stored.column(role, f"{role}_column", name)
        self.training = [split for split in self.splits if "train" in split.lower()]
        self.held_out = [split for split in self.splits if self.training and split not in self.training]

    @property
    def rate_types(self) -> dict[str, str]:
        """Of the error rates that any part has."""
        found = {name: [p.stored.features[name]["dtype"] for p in self.filled if name in p.columns] for name in RATES}
        return {name: "float32" if set(types) == {"float32"} else "float64" for name, types in found.items() if types}

    def fetch(self, number: int) -> ExampleRow:
        part = self.filled[bisect_right(self.filled, number, key=lambda part: part.first) - 1]
        start, split = number - part.first, part.stored.name
        batch = part.stored.between(start, start + 1, list(dict.fromkeys(part.columns.values())))
        (name,), (values,) = part.names(start, batch), batch.to_pylist()
        index = number - self.splits[split].start
        found = {role: values[column] for role, column in part.columns.items()}
        corpus = part.stored.bucket.corpus
        if name is None or "name" not in part.columns:
            name = f"{corpus}/" * bool(corpus) + (name or f"{split}, row {index}")
        return ExampleRow(
            str(name),
            split,
            index,
            found.get("corpus"),
            found.get("speaker"),
            found.get("text"),
            found.get("audio"),
            found.get(HYPOTHESIS),
        )


def columns_of(stored: BucketSplit, given: Mapping[str, str | None]) -> dict[str, str]:
    """A column that the user has named may be in some corpora only."""
    named = CORPUS in stored.features and _fits("text", stored.features[CORPUS])
    columns = {"corpus": CORPUS} if named else {}
    for role, chosen in given.items():
        name = chosen if chosen and stored.roles.has(chosen) else stored.find(role)
        if name and _fits(role, stored.feature(name)):
            columns[role] = name
        elif name and name == chosen and stored.rows:
            raise SpecError(f"{role}_column: {name!r} holds {show(stored.feature(name))}, which is no {role}")
    features = stored.features
    rates = {name: name for name in RATES if name in features and _fits("duration", features[name])}
    if rates and HYPOTHESIS in features and _fits("text", features[HYPOTHESIS]):
        columns[HYPOTHESIS] = HYPOTHESIS
    return columns | rates


def _fits(role: str, feature: Any) -> bool:
    if role == "audio":
        return kind(feature) == "Audio"
    if role in _TYPES:
        return kind(feature) == "Value" and feature["dtype"].startswith(_TYPES[role])
    return kind(feature) in ("Value", "ClassLabel")
