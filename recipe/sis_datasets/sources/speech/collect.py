"""Gathers a split's entries, and hands them back by recording."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator
from itertools import groupby, islice
from typing import Any

import numpy as np

from ...columns.build import build_table
from ...columns.features import Features
from ...columns.sift import grouped
from ...columns.widen import widen_all
from ...errors import DataError
from .entries import ManifestEntry, problem_of_times
from .manifests import Manifests
from .record_file import RecordFile, digest
from .windows import WINDOW_ROWS, EntryWindow, RecordingRun

_TYPED_AT_ONCE = 4096

# For an entry whose id its recording has already, with those that had it: the entry under a new id, the same entry if
# that is an error, or None if it says nothing new.
Repeat = Callable[[ManifestEntry, list[ManifestEntry]], "ManifestEntry | None"]


class Collector:
    """`SplitEntries` that come one by one."""

    def __init__(self, manifests: Manifests) -> None:
        self.manifests = manifests
        self._wanted = manifests.planning.spec.load_opts.get("columns")
        self._heaps: list[RecordFile] = []
        self.on_repeat: Repeat = lambda entry, earlier: entry
        self.advice = self.bad_advice = ""
        self.clear()

    def heap(self) -> RecordFile:
        """One that is closed with this collector."""
        self._heaps.append(RecordFile(self.manifests.planning.tables))
        return self._heaps[-1]

    def close(self) -> None:
        while self._heaps:
            self._heaps.pop().close()

    def clear(self) -> None:
        """For a reader that has learnt something which changes its earlier entries."""
        self.close()
        self._entries, self._groups, self._starts = self.heap(), array("Q"), array("d")
        self._ranks = array("q")
        self._features: Features = {}
        self._untyped: list[ManifestEntry] = []
        self.most_channels = 0

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, entry: ManifestEntry, rank: int | None = None) -> None:
        """:param rank: for all entries or for none. Recordings of a lower one come first"""
        problem = None if entry.dropped else entry.problem or problem_of_times(entry.start, entry.end)
        is_left_out = bool(problem or entry.dropped)
        if is_left_out:
            entry = ManifestEntry(entry.manifest, entry.line, entry.id, problem=problem, dropped=entry.dropped)
        if rank is not None:
            self._ranks.append(0 if is_left_out else rank)
        # Bad rows are groups of their own, so that they spread over the buckets and their budgets.
        key = f"\0{len(self)}" if is_left_out else entry.id or ""
        self._groups.append(digest(key if is_left_out else f"{entry.recording}\0{_locations(entry)}"))
        self._starts.append(entry.start)
        if entry.channels and len(entry.channels) > self.most_channels:
            self.most_channels = len(entry.channels)
        if entry.more:
            if self._wanted:
                entry = entry._replace(more={name: entry.more[name] for name in entry.more if name in self._wanted})
            self._untyped.append(entry)
            if len(self._untyped) == _TYPED_AT_ONCE:
                self.features()
        self._entries.add((key, *entry))

    def features(self) -> Features:
        """Those of the further columns."""
        entries, self._untyped = self._untyped, []
        try:
            self._widen(entries)
        except DataError:
            for entry in entries:
                self._widen([entry])
            raise
        return self._features

    def _widen(self, entries: list[ManifestEntry]) -> None:
        try:
            self._features = widen_all(self._features, build_table([entry.more or {} for entry in entries])[1])
        except DataError as error:
            place = self.manifests.place(entries[0].manifest, entries[0].line)
            raise DataError(f"{place}: {error}. Mend it, or leave the column out with columns=[...]") from None

    def by_recording(self) -> tuple[int, Iterator[EntryWindow]]:
        _, firsts, groups = np.unique(np.frombuffer(self._groups, np.uint64), return_index=True, return_inverse=True)
        ranks = [np.frombuffer(self._ranks, np.int64)] if self._ranks else []
        order = np.lexsort((np.frombuffer(self._starts), firsts[groups], *ranks))
        recordings = groupby(self._in_order(order), lambda entry: (entry.recording, _locations(entry)))
        runs = _runs(entries for _, entries in recordings)
        return len(firsts), map(self._window, grouped(runs, lambda run: run[0].rows, WINDOW_ROWS))

    def _window(self, runs: list[tuple[RecordingRun, list[ManifestEntry]]]) -> EntryWindow:
        fields = dict(zip(ManifestEntry._fields, zip(*(entry for _, entries in runs for entry in entries))))
        more = {name: [own.get(name) if own else None for own in fields["more"]] for name in self._features}
        return EntryWindow([run for run, _ in runs], fields, more)

    def _in_order(self, order: np.ndarray) -> Iterator[ManifestEntry]:
        firsts = self._entries.firsts()[order]
        repeated = (firsts != order).tobytes()
        recording, namesakes = None, dict[int, list[ManifestEntry]]()
        for at, record in enumerate(self._entries.take(order)):
            entry: ManifestEntry | None = ManifestEntry._make(islice(record, 1, None))
            if entry and repeated[at]:
                if recording != (recording := entry.recording):
                    namesakes.clear()
                if firsts[at] not in namesakes:
                    namesakes[firsts[at]] = [ManifestEntry._make(self._entries[firsts[at]][1:])]
                entry = self._repeated(entry, namesakes[firsts[at]])
            if entry:
                yield entry

    def _repeated(self, entry: ManifestEntry, earlier: list[ManifestEntry]) -> ManifestEntry | None:
        first = earlier[0]
        if first.id != entry.id:  # only their digests are equal
            return entry
        settled = self.on_repeat(entry, earlier) if first.recording == entry.recording else entry
        if settled is entry:
            return entry._replace(problem=f"its id is repeated from {self.manifests.place(first.manifest, first.line)}")
        earlier += [settled] if settled else []
        return settled


def _runs(recordings: Iterator[Iterator[ManifestEntry]]) -> Iterator[tuple[RecordingRun, list[ManifestEntry]]]:
    for number, entries in enumerate(recordings):
        is_first = True
        while some := list(islice(entries, WINDOW_ROWS)):
            yield RecordingRun(number, some[0], len(some), is_first), some
            is_first = False


def _locations(entry: ManifestEntry) -> Any:
    """Without audio, something that no other entry has."""
    if len(entry.tracks) == 1:
        return entry.tracks[0][0]
    return [location for location, _ in entry.tracks] or (entry.manifest, entry.line)
