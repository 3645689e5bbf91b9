"""What a manifest says of one segment, whatever its format."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgpack

_ALWAYS_PACKED = 8
MAX_SECONDS = 1e7
NO_AUDIO_WEIGHT = 1  # of a row that is bad or dropped
COMMAND = "pipe:"  # before a location that is a shell command
OWN_COLUMNS = ("id", "recording", "speaker", "text", "start", "duration", "audio", "channel")

# A path, URL or command, and which of its channels are wanted, or None for all.
Track = tuple[str, "Sequence[int] | None"]


class ManifestEntry(NamedTuple):
    manifest: int | str  # its number in `Manifests`, or the name of a corpus's file
    line: int  # 0 if there is none to name
    id: str | None
    recording: str | None = None
    tracks: Sequence[Track] = ()  # several where the channels are in files of their own
    start: float = 0.0
    end: float | None = None  # None for the recording's end
    speaker: str | None = None
    text: str | None = None
    channels: Sequence[int] | None = None  # as the manifest numbers them
    more: dict[str, Any] | None = None  # further columns
    slack: float = 0.0  # seconds by which `end` may fall short of the file's end through rounding
    problem: str | None = None  # makes it a bad row
    has_own_id: bool = True  # or else the format has made one up
    dropped: str | None = None  # why it is left out, though nothing is amiss


class Cut(NamedTuple):
    """What a task must know of a row to load its audio."""

    manifest: int | str
    line: int
    tracks: Sequence[Track]
    start: float
    end: float | None
    slack: float
    problem: str | None
    siblings: int  # the weight of the other segments of its recording
    secret: int = 0  # if `tracks` has only public names, the number of what they stand for
    dropped: str | None = None
    archived: Sequence[Any] | None = None  # an `ArchivedFile`, if the recording lies in the item's archive

    def packed(self) -> bytes:
        """Without the defaults at its end, so that a manifest's table has the bytes that it had in every release."""
        fields = list(self)
        while len(fields) > _ALWAYS_PACKED and not fields[-1]:
            fields.pop()
        return msgpack.packb(fields)


class Rules(NamedTuple):
    """Where the formats differ."""

    counts_length: bool = False  # the manifest states a duration, which is rounded to frames by itself
    labels_mono: bool = False  # any channel number of a mono file means that file


class Wrong(Exception):
    """An entry cannot be understood, and becomes a bad row."""


def place_of(names: Sequence[str], manifest: int | str, line: int) -> str:
    name = manifest if isinstance(manifest, str) else names[manifest]
    return f"{name}, line {line}" if line else name


def seconds(value: Any, name: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if math.isnan(number) or isinstance(value, bool):
        raise Wrong(f"its {name} is {value!r:.60}, and not a number of seconds")
    return number


def problem_of_times(start: float, end: float | None) -> str | None:
    if not 0 <= start < MAX_SECONDS:
        return f"it starts at {start} s"
    if end is None or start < end < MAX_SECONDS:
        return None
    if end > start:
        return f"it ends at {end} s, which no recording reaches"
    return f"it ends at {end} s, at or before its own start at {start} s"


def channel_number(value: Any) -> int:
    if not (str(value).isdecimal() and len(str(value)) < 6):
        raise Wrong(f"its channel is {value!r:.60}, and not a number from 0 on")
    return int(value)


def name_or_none(value: Any, name: str) -> str | None:
    """JSON manifests also number their ids and speakers."""
    if isinstance(value, dict | list):
        raise Wrong(f"its {name} is {value!r:.60}, and not text")
    return None if value is None else str(value)


def further(fields: dict[str, Any]) -> dict[str, Any]:
    """A manifest's own fields, under names that are free."""
    return {f"custom_{key}" if key in OWN_COLUMNS else key: value for key, value in fields.items() if value is not None}
