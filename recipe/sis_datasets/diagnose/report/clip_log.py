"""The clips' measures on disk. They take most of a report's time, so a task for each bucket makes them, resumably."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import xxhash

from ...engine.workers import granted_cpus
from ...files import append_log
from ...outputs import Output
from ...threads import in_order
from . import clips
from .clips import ClipMeasure
from .parts import ReportedPart, columns_of


class ClipLog:
    """Of one part. Its name follows from the part's rows, so it cannot be taken for that of others."""

    def __init__(self, folder: Path, part: ReportedPart, deep: bool) -> None:
        meant = repr((part.stored.fingerprint, part.columns["audio"], deep))
        self._path = folder / f".{xxhash.xxh3_128_hexdigest(meant.encode())}.journal"  # as `work_done` counts them
        self._part, self._deep = part, deep

    def read(self) -> list[ClipMeasure]:
        """From the first row up to any gap. A twin of the task may have written the same rows, in other batches."""
        found: list[ClipMeasure] = []
        for first, measures in append_log.records(self._path):
            if first <= len(found):
                found += map(ClipMeasure._make, measures[len(found) - first :])
        return found

    def complete(self) -> None:
        done = len(self.read())
        if done == self._part.stored.rows:
            return
        column = self._part.columns["audio"]
        batches = self._part.stored.batches(done, [column])
        threads = granted_cpus() if self._deep else 1
        for record in in_order(
            lambda found: (found[0], clips.measured(found[1][column], self._deep)), batches, threads
        ):
            append_log.append(self._path, record, durable=False)


def measure_clips(output: Output, given: Mapping[str, str | None], deep: bool, folder: Path) -> None:
    """:param given: the user's choice of columns, by role"""
    folder.mkdir(exist_ok=True)
    for stored in (stored for split in output.splits().values() for stored in split.parts if stored.rows):
        part = ReportedPart(stored, columns_of(stored, given))
        if "audio" in part.columns:
            ClipLog(folder, part, deep).complete()
