"""What references say of a row: who said what, where and when."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..columns import roles
from ..columns.features import kind, show
from ..errors import DataError, SpecError
from ..outputs import BucketSplit
from .file_format import NamedBatch
from .names import Naming
from .options import SegmentOptions

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def decimal(value: float) -> str:
    """Exact, and without an exponent, which RETURNN's parser of literals cannot read."""
    text = repr(value)
    return np.format_float_positional(value, trim="0") if "e" in text else text


class Utterance(NamedTuple):
    name: str
    recording: str
    start: float
    duration: float | None
    channel: int | None  # from 0
    speaker: str | None
    gender: str | None
    text: str | None
    own_name: str = ""  # as the row has it, without a Bliss corpus's name

    def times(self) -> tuple[float, float]:
        if self.duration is None or not (0 <= self.duration < math.inf and 0 <= self.start < math.inf):
            raise DataError(f"it needs a start and a duration in seconds, not {self.start} and {self.duration}")
        return self.start, self.start + self.duration


def text_of(segment: Utterance) -> str:
    if segment.text is None:
        raise DataError("its text is null. Leave such rows out with a Filter, or name another text_column")
    return segment.text


def words_of(segment: Utterance) -> str:
    """Cut at every kind of space, as i6_core cuts a recognition. Kaldi refuses all but the plain one."""
    words = " ".join(text_of(segment).split())
    if found := CONTROL.search(words):
        raise DataError(f"a line of words cannot hold the control character {found[0]!r} in {segment.text!r:.60}")
    return words


def one_word(what: str, text: str) -> str:
    if text.split() != [text] or CONTROL.search(text):
        raise DataError(f"the {what} {text!r} must be one word in this format")
    return text


class Segments:
    """Reads one bucket's rows as segments. A column that is neither asked for nor there gives None."""

    def __init__(self, source: BucketSplit, chosen: SegmentOptions, corpus: str | None, *, needs_text: bool) -> None:
        self.source, self.naming = source, Naming.of(source, chosen.name_column, corpus)
        self.text = self._column("text", chosen.text_column, needs_text)
        self.speaker = self._column("speaker", chosen.speaker_column)
        self.gender, self.channel = "gender" if "gender" in source.features else None, source.find("channel")
        self.duration = self._column("duration", chosen.duration_column)
        if chosen.duration_column:
            feature = source.feature(chosen.duration_column)
            if not roles.is_number(feature):
                raise SpecError(f"duration_column must hold seconds, not {show(feature)}")
        named = [self.text, self.speaker, self.gender, self.channel]
        self.columns = [*filter(None, [*named, self.duration]), *self.naming.timing]
        self.roles = [*named, [self.duration] if self.duration else []]  # for the identity

    def _column(self, role: str, given: str | None, needed: bool = False) -> str | None:
        return self.source.column(role, f"{role}_column", given) if given or needed else self.source.find(role)

    def _values(self, chunk: NamedBatch, column: str | None) -> list[Any]:
        if column is None:
            return [None] * chunk.rows
        values, feature = chunk.batch[column].to_pylist(), self.source.feature(column)
        if kind(feature) == "ClassLabel":
            return [None if label is None or label < 0 else feature["names"][label] for label in values]
        return values

    def of(self, chunk: NamedBatch) -> Iterator[Utterance]:
        durations = [None if value is None else float(value) for value in self._values(chunk, self.duration)]
        others = (self._values(chunk, column) for column in (self.channel, self.speaker, self.gender, self.text))
        own_names = self.naming.own_names(chunk.first, chunk.batch) if self.naming.corpus else chunk.names
        rows = zip(chunk.names, own_names, self.naming.places(chunk.first, chunk.batch, own_names), durations, *others)
        for row, (name, own_name, place, duration, channel, speaker, gender, text) in enumerate(rows, chunk.first):
            if not isinstance(text, str | None):
                with self.source.at(row, name):
                    raise DataError(f"its {self.text} is {text!r:.60}, and no text")
            yield Utterance(
                name, place[0], place[1], duration, _channel(channel), _label(speaker), _label(gender), text, own_name
            )


def _channel(value: Any) -> int | None:
    """All rows have lists if any has several channels."""
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    return value if type(value) is int and value >= 0 else None


def _label(value: Any) -> str | None:
    return None if value is None or not str(value).strip() else str(value)
