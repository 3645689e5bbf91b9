"""The utterances of a split's Kaldi folders, by recording."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....columns import buffers
from ....columns.features import STRING, Features
from ....columns.sift import grouped
from ....transport.source import SourceFile
from ..entries import COMMAND, ManifestEntry
from ..manifests import Manifests
from ..windows import WINDOW_ROWS, EntryWindow, RecordingRun
from .folder import NONE, DataFolder, Utterances
from .lines import Records, first_alike
from .segments import NO_CHANNEL, NO_END

_BETWEEN = buffers.joined(pa.large_string(), [1], b" ")[0]  # no key has one


class KaldiSplit:
    """What `Collector` does for entries that come one by one."""

    advice = bad_advice = ""

    def __init__(self, manifests: Manifests) -> None:
        self._manifests, self._records = manifests, Records(manifests)
        self._problems: list[str] = []
        self.most_channels = 0

    def read(self, files: list[SourceFile]) -> None:
        parts = [part for scp in files for part in DataFolder(scp, self._records, self._problems).parts()]
        self._rows = Utterances.joined(parts)
        self.most_channels = int((self._rows.channel != NO_CHANNEL).any())
        self._records.release()
        self._refuse_repeats()
        self._records.release()

    def close(self) -> None:
        self._records.close()

    def __len__(self) -> int:
        return len(self._rows.id)

    def _refuse_repeats(self) -> None:
        """Such a row stays with its recording."""
        rows, good = self._rows, np.flatnonzero(self._rows.problem == NONE)
        firsts = good[first_alike(self._records.keys.take(rows.id[good]))]
        for at, first in zip(good[firsts != good].tolist(), firsts[firsts != good].tolist()):
            place = self._manifests.place(int(rows.manifest[first]), int(rows.line[first]))
            rows.problem[at] = len(self._problems)
            self._problems.append(f"its id is repeated from {place}")

    def features(self) -> Features:
        wanted = self._manifests.planning.spec.load_opts.get("columns")
        known = {name: getattr(self._rows, name) != NONE for name in ("gender", "language")}
        names = [name for name, rows in known.items() if rows.any() and (not wanted or name in wanted)]
        return dict.fromkeys(sorted(names, key=lambda name: int(known[name].argmax())), STRING)

    def by_recording(self) -> tuple[int, Iterator[EntryWindow]]:
        leaders = self._leaders()
        order = np.lexsort((self._rows.start, leaders))
        counts = np.bincount(leaders)
        return int(np.count_nonzero(counts)), self._windows(order, counts[counts > 0])

    def _leaders(self) -> np.ndarray:
        """For each row, the first of its recording. A row that is left out is its own, so that such rows spread."""
        recordings, good = self._rows.recording, np.flatnonzero(self._rows.recording != NONE)
        used = np.flatnonzero(np.bincount(recordings[good]))
        # Several folders may name the same recording.
        names = pc.binary_join_element_wise(self._records.keys.take(used), self._records.values.take(used), _BETWEEN)
        alike = first_alike(names)[used.searchsorted(recordings[good])]
        firsts, leaders = np.full(len(used), len(self)), np.arange(len(self))
        np.minimum.at(firsts, alike, good)
        leaders[good] = firsts[alike]
        return leaders

    def _windows(self, order: np.ndarray, counts: np.ndarray) -> Iterator[EntryWindow]:
        runs = (
            (recording, min(count - done, WINDOW_ROWS), not done)
            for recording, count in enumerate(map(int, counts))
            for done in range(0, count, WINDOW_ROWS)
        )
        start = 0
        for some in grouped(runs, lambda run: run[1], WINDOW_ROWS):
            stop = start + sum(rows for _, rows, _ in some)
            self._records.release()
            yield self._window(order[start:stop], some)
            start = stop

    def _window(self, chosen: np.ndarray, runs: list[tuple[int, int, bool]]) -> EntryWindow:
        rows, keys, values, count = self._rows, self._records.keys, self._records.values, len(chosen)
        channels = [None if number == NO_CHANNEL else [number] for number in rows.channel[chosen].tolist()]
        fields: dict[str, Any] = {name: getattr(rows, name)[chosen].tolist() for name in ("manifest", "line", "start")}
        fields |= {name: keys.take(getattr(rows, name)[chosen]) for name in ("id", "recording")}
        fields |= {name: values.take(getattr(rows, name)[chosen]) for name in ("speaker", "text")}
        fields["end"] = [None if end == NO_END else end for end in rows.end[chosen].tolist()]
        fields["problem"] = [None if at == NONE else self._problems[at] for at in rows.problem[chosen].tolist()]
        fields |= {"channels": channels, "slack": [0.0] * count, "dropped": [None] * count, "tracks": []}

        starts = np.cumsum([0, *(length for _, length, _ in runs[:-1])])
        locations = values.take(rows.recording[chosen[starts]]).to_pylist()
        found = []
        for (recording, length, is_first), start, location in zip(runs, starts.tolist(), locations):
            fields["tracks"] += _tracks(location, channels[start : start + length])
            first = ManifestEntry(fields["manifest"][start], fields["line"][start], None, None, fields["tracks"][start])
            found.append(RecordingRun(recording, first, length, is_first))
        more = {name: values.take(getattr(rows, name)[chosen]) for name in ("gender", "language")}
        return EntryWindow(found, fields, more)


def _tracks(location: str | None, channels: list[list[int] | None]) -> list[Any]:
    """Of each row of a recording."""
    if location is None:
        return [()]
    if location.endswith("|"):
        location = COMMAND + location[:-1].rstrip()
    if channels.count(channels[0]) == len(channels):
        return [[(location, channels[0])]] * len(channels)
    return [[(location, own)] for own in channels]
