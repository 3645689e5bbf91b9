"""What references say of a row: who said what, where and when."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..columns import roles
from ..columns.features import kind, show
from ..errors import DataError, SpecError
from ..sources.outputs.stored import Stored
from .base import Chunk
from .names import Naming


def decimal(value: float) -> str:
    """Exact, and without an exponent, which RETURNN's parser of literals cannot read."""
    text = repr(value)
    return np.format_float_positional(value, trim="0") if "e" in text else text


class Segment(NamedTuple):
    name: str
    recording: str
    start: float
    duration: float | None
    channel: int | None  # from 0
    speaker: str | None
    gender: str | None
    text: str | None

    def times(self) -> tuple[float, float]:
        if self.duration is None or not (0 <= self.duration < math.inf and 0 <= self.start < math.inf):
            raise DataError(f"it needs a start and a duration in seconds, not {self.start} and {self.duration}")
        return self.start, self.start + self.duration


@dataclass(kw_only=True)
class Columns:
    """The user's choice of columns, in place of the usual ones."""

    name_column: str | None = None
    text_column: str | None = None
    speaker_column: str | None = None
    duration_column: str | None = None


class Segments:
    """Reads one bucket's rows as segments. A column that is neither asked for nor there gives None."""

    def __init__(self, source: Stored, chosen: Columns, corpus: str | None, *, needs_text: bool) -> None:
        self.source, self.naming = source, Naming.of(source, chosen.name_column, corpus)
        self.text = self._column("text", chosen.text_column, needs_text)
        self.speaker = self._column("speaker", chosen.speaker_column)
        self.gender, self.channel = (name if name in source.features else None for name in ("gender", "channel"))
        self.durations = source.durations
        if chosen.duration_column:
            self.durations = [source.column("duration", "duration_column", chosen.duration_column)]
            feature = source.feature(chosen.duration_column)
            if not roles.is_number(feature):
                raise SpecError(f"duration_column must hold seconds, not {show(feature)}")
        named = [self.text, self.speaker, self.gender, self.channel]
        self.columns = [*filter(None, named), *self.durations, *self.naming.timing]
        self.roles = [*named, self.durations]

    def _column(self, role: str, given: str | None, needed: bool = False) -> str | None:
        return self.source.column(role, f"{role}_column", given) if given or needed else self.source.find(role)

    def _values(self, chunk: Chunk, column: str | None) -> list[Any]:
        if column is None:
            return [None] * chunk.rows
        values, feature = chunk.batch[column].to_pylist(), self.source.feature(column)
        if kind(feature) == "ClassLabel":
            return [None if label is None or label < 0 else feature["names"][label] for label in values]
        return values

    def of(self, chunk: Chunk) -> Iterator[Segment]:
        stated = [self._values(chunk, column) for column in self.durations] or [[None] * chunk.rows]
        durations = (next((float(value) for value in row if value is not None), None) for row in zip(*stated))
        others = (self._values(chunk, column) for column in (self.channel, self.speaker, self.gender, self.text))
        rows = zip(chunk.names, self.naming.places(chunk.first, chunk.batch), durations, *others)
        for row, (name, (recording, start), duration, channel, speaker, gender, text) in enumerate(rows, chunk.first):
            if not isinstance(text, str | None):
                with self.source.at(row, name):
                    raise DataError(f"its {self.text} is {text!r:.60}, and no text")
            channel = channel if type(channel) is int and channel >= 0 else None  # a list means several
            yield Segment(name, recording, start, duration, channel, _label(speaker), _label(gender), text)


def _label(value: Any) -> str | None:
    return None if value is None or not str(value).strip() else str(value)
