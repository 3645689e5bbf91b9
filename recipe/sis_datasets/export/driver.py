"""Runs an `Exporter`: it owns resuming, identity, progress and publishing."""

from __future__ import annotations

import errno
import filecmp
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from .. import files
from ..console import Meter
from ..describe import digest
from ..engine.bucket import disk_errors
from ..engine.validity import check_usable
from ..errors import OutputError, SpecError
from ..sources.outputs.audio_forms import warn_if_mixed
from ..sources.outputs.stored import Stored
from ..store.layout import is_finished
from ..store.output import find_output, looking_again
from .base import BucketPart, Exporter, Part
from .journal import Journal, sweep
from .names import refuse_repeats, repeated

T = TypeVar("T")
log = logging.getLogger("sis_datasets")


def write_part(target: Path, part: Part, *, replace: bool = False) -> None:
    with Journal(target, part.identity, part.start) as journal, Meter(target.name) as meter:
        for chunk in part.chunks(journal.rows, journal.steps):
            journal.step(part.write(chunk, journal.file, journal.steps), chunk.rows)
            meter.show(chunk.fraction, f"{journal.rows:,} rows")
        part.seal(journal.file, journal.steps)
        if part.changed():
            sweep(target)
            raise changed_meanwhile(target)
        journal.publish(replace=replace)


def guarded(place: Path, action: Callable[[], T]) -> T:
    """Names `place` if the disk is full, and starts again if another export has removed our drafts."""
    with disk_errors(place):
        return looking_again(action)


def changed_meanwhile(target: object) -> OutputError:
    return OutputError(f"{target}: its input changed during the export. Run this again")


def other_export(target: object) -> OutputError:
    return OutputError(f"{target} was exported from other rows or with other options. Use another folder, or restart")


class _Work(NamedTuple):
    target: Path
    part: BucketPart


@dataclass
class Export:
    """One split of these buckets, in one format and one folder. Sisyphus runs `check`, `write` and `join` as tasks."""

    exporter: Exporter
    buckets: dict[int, Path]
    out: Path
    split: str | None = None
    restart: bool = False  # replace another export

    def run(self, chosen: Sequence[int] | None = None) -> list[Path]:
        """Export the chosen buckets that are finished. Any others are an error, once these are joined."""
        chosen = list(dict.fromkeys(chosen or self.buckets))
        if unknown := [bucket for bucket in chosen if bucket not in self.buckets]:
            raise SpecError(f"there is no bucket {unknown[0]}, only {min(self.buckets)} to {max(self.buckets)}")
        ready = [bucket for bucket in chosen if is_finished(self.buckets[bucket])]
        if self.restart:
            self._start_anew(chosen, ready)
        else:
            self.check(ready)
        result = guarded(self.out, lambda: self._write_and_join(ready)) if ready else []
        if waiting := sorted(set(chosen) - set(ready)):
            raise OutputError(
                f"{self.buckets[waiting[0]].parent}: the buckets {waiting} are not finished."
                f"{' The others are exported.' * bool(result)} Run this again later"
            )
        return result

    def check(self, buckets: Iterable[int] | None = None) -> None:
        """All that can be refused before a byte is written."""
        buckets = list(self.buckets if buckets is None else buckets)
        check_usable(self.buckets[bucket] for bucket in buckets)
        self._check_rows(buckets)
        self._check_out(buckets)

    def _start_anew(self, chosen: list[int], ready: list[int]) -> None:
        """`check`, with the other export cleared as late as can be, so that a typing error costs nothing."""
        check_usable(self.buckets[bucket] for bucket in ready)
        self._check_rows(ready)
        self._clear(chosen)
        self._check_out(ready)

    def _check_out(self, buckets: list[int]) -> None:
        self.exporter.check_out(self.out)
        joined = self.out / self.exporter.joined if self.exporter.joined and self.exporter.suffix else None
        was_joined = joined and joined.exists()  # before the parts, which are written first
        parts, lacking = self._finished_parts()
        if was_joined and lacking and not parts and not self.restart and not self._has_parts():
            raise other_export(joined)
        first = next(self._parts(buckets), None)
        if first and first.audio:
            warn_if_mixed([part.source for part in self._parts(buckets)], first.audio)

    def write(self, bucket: int) -> None:
        if work := self._work(bucket):
            if work.target.exists() and self._is_done(work) and not self._is_whole(work):
                work.target.unlink(missing_ok=True)
            guarded(work.target, lambda: self._write(work))

    def join(self) -> list[Path]:
        """What a reader is given: the joined file, or else the parts."""
        return guarded(self.out / (self.exporter.joined or ""), self._join)

    def _has_parts(self) -> bool:
        return any(self.out.glob(f"bucket_*{self.exporter.suffix}"))

    def _is_whole(self, work: _Work) -> bool:
        return not self.exporter.suffix or self.exporter.is_whole(work.target)

    def _clear(self, chosen: list[int]) -> None:
        """Only files with the names that this format writes. A joined file of hidden parts is replaced at the end."""
        is_all, suffix = len(chosen) == len(self.buckets), self.exporter.suffix
        numbers = r"\d+" if is_all else "|".join(map(str, chosen))
        with disk_errors(self.out):
            if is_all:
                self.exporter.clear(self.out)
            if suffix and self.exporter.joined:
                (self.out / self.exporter.joined).unlink(missing_ok=True)
            for path in self.out.glob(f"bucket_*{suffix}") if suffix else ():
                if re.fullmatch(f"bucket_({numbers})", path.stem):
                    path.unlink(missing_ok=True)

    def _work(self, bucket: int) -> _Work | None:
        """None for a bucket without rows, since RETURNN refuses a file without sequences."""
        source = Stored(self.buckets[bucket], self.split)
        if not source.rows:
            return None
        part = self.exporter.part(source, self.out / f"bucket_{bucket}")
        hidden = f".{self.exporter.joined}.{digest(f'{bucket} {part.identity}'.encode())}.piece"
        return _Work(self.out / (f"bucket_{bucket}{self.exporter.suffix}" if self.exporter.suffix else hidden), part)

    def _parts(self, buckets: Iterable[int]) -> Iterator[BucketPart]:
        return (work.part for work in map(self._work, buckets) if work)

    def _check_rows(self, buckets: list[int]) -> None:
        suspects = repeated([part.naming.hashes() for part in self._parts(buckets)])
        refuse_repeats((part.naming for part in self._parts(buckets)), suspects)
        self.exporter.check(self._parts(buckets))

    def _is_done(self, work: _Work) -> bool:
        if not work.target.exists():
            return False
        if self.exporter.suffix and self.exporter.identity_of(work.target) != work.part.identity:
            raise other_export(work.target)
        return True

    def _write(self, work: _Work) -> None:
        self.out.mkdir(parents=True, exist_ok=True)
        if not work.target.exists():
            write_part(work.target, work.part)
        sweep(work.target)
        try:
            self._is_done(work)
        except OutputError:  # another export was first
            work.part.discard()
            raise

    def _write_and_join(self, ready: list[int]) -> list[Path]:
        for bucket in ready:
            self.write(bucket)
        if len(ready) < len(self.buckets) and not self._finished_parts()[1]:
            self._check_rows(list(self.buckets))  # the others' too, but only once and not in every task
        return self._join(expected=ready)

    def _finished_parts(self) -> tuple[list[Path], list[int]]:
        """The parts that are there, and the buckets that lack theirs. Refuses those of another export."""
        parts, lacking, own = [], [], set()
        for bucket, folder in self.buckets.items():
            if not is_finished(folder):
                lacking.append(bucket)
            elif work := self._work(bucket):
                own.add(work.target)
                if self._is_done(work):
                    parts.append(work.target)
                else:
                    lacking.append(bucket)
        if self.exporter.suffix:
            self._refuse_strays(own)
        return parts, lacking

    def _refuse_strays(self, own: set[Path]) -> None:
        """A reader that lists the folder would take them in."""
        first, *others = self.buckets.values()
        output = None if others else find_output(first.parent)
        siblings = set(output.buckets if output else ()) - set(self.buckets)  # one bucket may go into the folder of all
        for path in sorted(set(self.out.glob(f"bucket_*{self.exporter.suffix}")) - own):
            number = re.fullmatch(r"bucket_(\d+)", path.stem)
            if not number or int(number[1]) in siblings:
                continue
            if not self.exporter.is_empty(path):
                raise other_export(path)
            path.unlink(missing_ok=True)

    def _join(self, expected: Sequence[int] = ()) -> list[Path]:
        self.out.mkdir(parents=True, exist_ok=True)
        parts, lacking = self._finished_parts()
        if set(lacking) & set(expected):
            raise FileNotFoundError(errno.ENOENT, "another export has removed our parts", str(self.out))
        if not lacking and self.exporter.suffix:
            files.remove_drafts(self.out, rf"bucket_\d+{re.escape(self.exporter.suffix)}")
        if not parts and not lacking:
            log.warning("%s: there are no rows to export", self.out)
        if not self.exporter.joined:
            return parts
        self.exporter.check_out(self.out)
        if not lacking:
            self.exporter.before_join(Stored(folder, self.split) for folder in self.buckets.values())
        blocks = self.exporter.join(self.out, parts, lacking)
        if blocks is None:
            return []
        target = self.out / self.exporter.joined
        with files.drafted(target, durable=False) as draft:
            files.write_new(draft, blocks)
            # Where no parts stay, only its bytes tell what the file that is there was made from.
            may_replace = self.restart or self.exporter.suffix or not target.exists() or not target.stat().st_size
            if not may_replace and not filecmp.cmp(draft, target, shallow=False):
                for part in parts:
                    part.unlink(missing_ok=True)
                raise OutputError(f"{target} is there, and holds something else. Use another name, or restart")
        files.sync(self.out)
        sweep(target)
        # Tasks join at the same time, and ours must not be the last word if more has been finished since.
        return self._join() if lacking and self._finished_parts()[1] != lacking else [self.out / self.exporter.joined]
