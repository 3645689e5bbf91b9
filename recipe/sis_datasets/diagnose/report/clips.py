"""Measures a batch's audio: from the headers, and with `deep` from the samples."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from ...audio import codec, info
from ...audio.value import AudioValue
from ...columns.features import Feature
from ...errors import BadValue
from .facts import CLIPPED, MISTIMED, NO_AUDIO, SILENT, UNREADABLE, RowFacts

QUIET = 0.002  # from the lowest sample to the highest, which is a peak of -60 dB
FULL, FULL_SHARE = 0.999, 0.001
_TIME_SLACK, _TIME_SHARE = 0.1, 0.05


class Form(NamedTuple):
    codec: str
    sampling_rate: int
    channels: int
    read_rate: int  # what a reader gets, who resamples if the column is cast


class ClipMeasure(NamedTuple):
    digest: int = 0
    marks: int = 0
    seconds: float = math.nan
    codec: str | None = None  # None if only decoding would tell
    sampling_rate: int = 0
    channels: int = 0


def measured(audio: pa.Array, deep: bool) -> list[ClipMeasure]:
    return [_clip(value, deep) for value in audio.to_pylist()]


def note(facts: RowFacts, rows: slice, measures: list[ClipMeasure], feature: Feature) -> None:
    """The durations of a duration column must be in `facts` already. They count, and the clips fill their gaps."""
    digests, marks, lengths, *fields = zip(*measures)
    kinds = list(zip(*fields))
    forms = {
        (codec, rate, channels): facts.forms(
            codec and Form(codec, rate, channels, feature.get("sampling_rate") or rate)
        )
        for codec, rate, channels in dict.fromkeys(kinds)
    }
    facts.audio[rows], facts.form[rows] = digests, [forms[kind] for kind in kinds]
    stated, seconds = facts.seconds[rows], np.array(lengths)
    mistimed = np.abs(stated - seconds) > np.maximum(_TIME_SLACK, _TIME_SHARE * seconds)
    facts.marks[rows] |= (np.array(marks) | MISTIMED * mistimed).astype(np.uint16)
    facts.seconds[rows] = np.where(np.isnan(stated), seconds, stated)


def bytes_of(value: dict[str, Any]) -> bytes:
    return value["bytes"] if value["bytes"] is not None else AudioValue.of(value).data()


def _clip(value: dict[str, Any] | None, deep: bool) -> ClipMeasure:
    if value is None:
        return ClipMeasure(marks=NO_AUDIO)
    try:
        data = bytes_of(value)
        found = info.measure(data) if deep else info.from_headers(data)
        marks = _level(data) if deep else 0
    except BadValue:
        return ClipMeasure(marks=UNREADABLE)
    digest = xxhash.xxh3_64_intdigest(data)
    if found is None:
        return ClipMeasure(digest)
    return ClipMeasure(digest, marks, found.seconds, found.codec, found.rate, found.channels)


def _level(data: bytes) -> int:
    low, high, full, count = np.inf, -np.inf, 0, 0
    for block in codec.open_clip(data).blocks():
        if not np.isfinite(block).all():
            return UNREADABLE
        low, high = block.min(initial=low), block.max(initial=high)
        full, count = full + int((np.abs(block) >= FULL).sum()), count + block.size
    if high - low < QUIET:
        return SILENT
    return CLIPPED if full > 2 + FULL_SHARE * count else 0
