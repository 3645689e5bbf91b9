"""A split's entries as the table's writer takes them: by recording, a few thousand at a time, and by column."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from ...columns.features import Features
from .entries import ManifestEntry

WINDOW_ROWS = 4096


class RecordingRun(NamedTuple):
    """Consecutive entries of one recording, which may have more than a window holds."""

    recording: int
    first: ManifestEntry  # of which only the place and the tracks count
    rows: int
    is_first: bool


class EntryWindow(NamedTuple):
    """Runs until they have `WINDOW_ROWS`. The table's bytes depend on that, and so does the plan."""

    runs: list[RecordingRun]
    fields: Mapping[str, Any]  # of `ManifestEntry`: a sequence each, or for text an Arrow array
    more: Mapping[str, Any]  # the further columns, likewise


class SplitEntries(Protocol):
    advice: str  # for the case that recordings are missing
    bad_advice: str  # for the case of other bad rows
    most_channels: int

    def __len__(self) -> int: ...

    def features(self) -> Features:
        """Those of the further columns."""

    def by_recording(self) -> tuple[int, Iterator[EntryWindow]]:
        """How many recordings there are, and their entries: in the manifest's order, and within one by their start."""

    def close(self) -> None: ...
