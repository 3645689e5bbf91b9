"""Runs an `Exporter`: it owns resuming, identity, progress and publishing."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..console import Meter
from ..engine.bucket import disk_errors
from ..errors import OutputError
from ..sources.outputs.stored import Stored
from ..store.layout import is_finished
from .base import Exporter, Part
from .journal import Journal


def write_part(target: Path, part: Part) -> None:
    with disk_errors(target), Journal(target, part.identity, part.start) as journal, Meter(target.name) as meter:
        for chunk in part.chunks(journal.rows, journal.steps):
            journal.step(part.write(chunk, journal.file, journal.steps), chunk.rows)
            meter.show(chunk.fraction, f"{journal.rows:,} rows")
        part.seal(journal.file, journal.steps)
        journal.publish()


@dataclass
class Export:
    """One split of these buckets, in one format and one folder."""

    exporter: Exporter
    buckets: dict[int, Path]
    out: Path
    split: str | None = None

    def target(self, bucket: int) -> Path:
        return self.out / f"bucket_{bucket}{self.exporter.suffix}"

    def write(self, bucket: int) -> None:
        source, target = Stored(self.buckets[bucket], self.split), self.target(bucket)
        if not source.rows:  # RETURNN refuses a file without sequences
            return
        part = self.exporter.part(source, target)
        if not target.exists():
            write_part(target, part)
        elif self.exporter.identity_of(target) != part.identity:
            raise OutputError(f"{target} was exported from other rows or with other options. Use another folder")

    def join(self) -> list[Path]:
        """Tasks may call this at the same time, so it looks again once it has written."""
        joined, result = None, []
        while joined != (parts := {i: self.target(i) for i in self.buckets if self.target(i).exists()}):
            lacking = [bucket for bucket in self.buckets if bucket not in parts and not self._empty(bucket)]
            joined, result = parts, self.exporter.join(self.out, parts, lacking)
        return result

    def _empty(self, bucket: int) -> bool:
        return is_finished(self.buckets[bucket]) and not Stored(self.buckets[bucket], self.split).rows
