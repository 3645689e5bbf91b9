"""
Runs any export in three phases, which Sisyphus has as tasks: check all buckets, write each, and join.

The driver opens the rows, and refuses what no format can take. A sink keeps what was written, and resumes it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from ..engine.bucket import disk_errors
from ..engine.usable import check_usable
from ..errors import OutputError, SpecError
from ..outputs import Bucket, BucketSplit, Output
from ..outputs.audio_forms import warn_if_mixed
from ..outputs.split import PartsReader
from ..store.watcher import looking_again
from .names import Naming, check_unique

T = TypeVar("T")


class Share(NamedTuple):
    """The rows that one bucket has of one exported split."""

    bucket: int
    split: str
    source: BucketSplit


class Sink(Protocol):
    """Where an export goes: `FileSink` or `ShardSink`, each with a format."""

    location: Path  # for messages
    is_one_dataset: bool  # it takes all splits unless one is named, and needs all buckets to be finished

    def naming(self, share: Share) -> Naming | None:
        """The names that must be unique. Raises `SpecError` if a column is missing."""

    def audio(self, share: Share) -> str | None:
        """The column whose clips should be alike."""

    def prepare(self, export: Export, shares: list[Share], clear: Sequence[int]) -> None:
        """
        Refuse what the format cannot take, and a place that holds another export.

        :param clear: remove the earlier export of these buckets, as late as can be
        """

    def write(self, shares: list[Share], reader: PartsReader) -> None:
        """Go on where an earlier try has stopped."""

    def pending(self, shares: list[Share]) -> list[Share]:
        """Those that `write` has still to read."""

    def has_all(self, export: Export) -> bool:
        """Whether all buckets are written. It looks no further than the first that is not."""

    def join(self, export: Export, expected: Sequence[int] = ()) -> Any:
        """
        Returns what a reader is given.

        :param expected: the buckets that this process has written
        """


@dataclass
class Export:
    sink: Sink
    output: Output
    split: str | None = None
    restart: bool = False  # replace another export

    def run(self, only_buckets: Sequence[int] | None = None) -> Any:
        """Export the chosen buckets that are finished. Any others are an error, once these are joined."""
        buckets = self.output.buckets
        chosen = list(dict.fromkeys(only_buckets or buckets))
        if unknown := [bucket for bucket in chosen if bucket not in buckets]:
            raise SpecError(f"there is no bucket {unknown[0]}, only {min(buckets)} to {max(buckets)}")
        if self.sink.is_one_dataset and len(chosen) < len(buckets):
            raise SpecError("this format is written for all buckets at once. Its job has a task for each")
        waiting = sorted(bucket for bucket in chosen if not buckets[bucket].is_finished)
        ready = [] if waiting and self.sink.is_one_dataset else sorted(set(chosen) - set(waiting))
        result = None
        if ready:
            self.check(ready, clear=chosen if self.restart else ())
            result = self._guarded(lambda: self._write_and_join(ready, is_all=len(chosen) == len(buckets)))
        if waiting:
            first = buckets[waiting[0]]
            raise OutputError(
                f"{first.path.parent}: the buckets {waiting} are not finished"
                + ". The others are exported" * bool(ready)
                + (first.lost_advice or ". Run this again later")
            )
        return result

    def check(self, buckets: Iterable[int] | None = None, clear: Sequence[int] = ()) -> None:
        """All that can be refused before a byte is written."""
        buckets = list(self.output.buckets if buckets is None else buckets)
        check_usable(self.output.buckets[bucket].path for bucket in buckets)
        shares = self.shares(buckets)
        self._check_names(shares)
        self._guarded(lambda: self.sink.prepare(self, shares, clear))
        warn_if_mixed((share.source, self.sink.audio(share)) for share in shares if share.source.rows)

    def write(self, buckets: Iterable[int]) -> None:
        self._guarded(partial(self._write, list(buckets)))

    def join(self) -> Any:
        return self._guarded(lambda: self.sink.join(self))

    def shares(self, buckets: Iterable[int]) -> list[Share]:
        """Of these finished buckets, also those without rows."""
        output = self.output
        if self.sink.is_one_dataset and self.split is None:
            for bucket in (buckets := list(buckets)):
                output.buckets[bucket].require_finished()
            return [Share(n, name, output.buckets[n].split(name)) for n in buckets for name in output.buckets[n].splits]
        found = output.parts(self.split, buckets)
        if any(len(parts) > 1 for parts in found.values()):
            raise SpecError(f"an export cannot join the splits {self.split!r}. Do that with select first")
        return [Share(n, self.split or part.name, part) for n, parts in found.items() for part in parts]

    def _check_names(self, shares: list[Share]) -> None:
        for split in dict.fromkeys(share.split for share in shares):
            namings = (self.sink.naming(share) for share in shares if share.split == split and share.source.rows)
            check_unique(list(filter(None, namings)))

    def _write(self, buckets: Iterable[int]) -> None:
        shares = [share for share in self.shares(buckets) if share.source.rows]
        splits = list(dict.fromkeys(share.split for share in shares))
        shares.sort(
            key=lambda share: splits.index(share.split)
        )  # so that the buckets of one split can be read together
        self.sink.write(shares, PartsReader([share.source for share in self.sink.pending(shares)]))

    def _write_and_join(self, ready: list[int], *, is_all: bool) -> Any:
        self._write(ready)
        if not is_all:
            if not self.sink.has_all(self):
                return None
            self.check()  # the others' too, but only once and not in every task
        return self.sink.join(self, ready)

    def _guarded(self, action: Callable[[], T]) -> T:
        return guarded(self.sink.location, action)


def guarded(place: Path, action: Callable[[], T]) -> T:
    """Names `place` if the disk is full, and starts again if another export has removed our drafts."""
    with disk_errors(place):
        return looking_again(action)


def has_changed(source: BucketSplit) -> bool:
    return Bucket(source.folder).split().fingerprint != source.fingerprint


def changed_meanwhile(target: object) -> OutputError:
    return OutputError(f"{target}: its input changed during the export. Run this again")


def other_export(target: object) -> OutputError:
    return OutputError(f"{target} was exported from other rows or with other options. Use another folder, or restart")
