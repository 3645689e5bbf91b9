"""A journalled file for each bucket, in a local folder. It resumes inside a file."""

from __future__ import annotations

import errno
import filecmp
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .. import files
from ..describe import digest
from ..errors import OutputError
from ..outputs import Output
from ..outputs.split import PartsReader
from .driver import Export, Share, Sink, changed_meanwhile, has_changed, other_export
from .file_format import BucketWriter, FileFormat, named
from .journal import Journal, sweep
from .names import Naming

log = logging.getLogger("sis_datasets")


class _Work(NamedTuple):
    target: Path
    writer: BucketWriter


class FileSink(Sink):
    """A bucket without rows gets no part, since RETURNN refuses a file without sequences."""

    is_one_dataset = False

    def __init__(self, format: FileFormat, out: Path) -> None:
        self.format, self.location = format, out
        self._works: dict[int, _Work] = {}

    def _work(self, share: Share) -> _Work:
        if share.bucket not in self._works:
            stem, suffix = f"bucket_{share.bucket}", self.format.suffix
            writer = self.format.writer(share.source, self.location / stem)
            hidden = f".{self.format.joined}.{digest(f'{share.bucket} {writer.identity}'.encode())}.piece"
            self._works[share.bucket] = _Work(self.location / (stem + suffix if suffix else hidden), writer)
        return self._works[share.bucket]

    def naming(self, share: Share) -> Naming | None:
        return self._work(share).writer.naming

    def audio(self, share: Share) -> str | None:
        return self._work(share).writer.audio

    def _is_done(self, work: _Work) -> bool:
        """Refuses the part of another export."""
        if not work.target.exists():
            return False
        if self.format.suffix and self.format.identity_of(work.target) != work.writer.identity:
            raise other_export(work.target)
        return True

    def _visible_parts(self) -> dict[int, Path]:
        paths = self.location.glob(f"bucket_*{self.format.suffix}") if self.format.suffix else ()
        numbers = ((re.fullmatch(r"bucket_(\d+)", path.stem), path) for path in paths)
        return dict(sorted((int(number[1]), path) for number, path in numbers if number))

    # Before anything is written

    def prepare(self, export: Export, shares: list[Share], clear: Sequence[int]) -> None:
        works = [self._work(share) for share in shares if share.source.rows]
        self.format.check([work.writer for work in works])
        if clear:
            self._clear(clear, is_all=len(clear) == len(export.output.buckets))
        self.format.check_out(self.location)
        joined = self.location / self.format.joined if self.format.joined and self.format.suffix else None
        was_joined = joined and joined.exists()  # before the parts, which are written first
        there = self._visible_parts()
        if was_joined and works and not there and not export.restart:
            raise other_export(joined)
        # One other bucket's part tells whether the tasks have the same options.
        others = [n for n in there if n in export.output.buckets and n not in self._works][:1]
        others = [number for number in others if export.output.buckets[number].is_finished]
        checked = [*shares, *export.shares(others)]
        for share in checked:
            if share.source.rows:
                self._is_done(self._work(share))
        self._refuse_strays(export, there, {share.bucket for share in checked if not share.source.rows})

    def _clear(self, buckets: Sequence[int], *, is_all: bool) -> None:
        """Only files with the names that this format writes. A joined file of hidden parts is replaced at the end."""
        if is_all:
            self.format.clear(self.location)
        if self.format.suffix and self.format.joined:
            (self.location / self.format.joined).unlink(missing_ok=True)
        for number, path in self._visible_parts().items():
            if is_all or number in buckets:
                path.unlink(missing_ok=True)

    def _refuse_strays(self, export: Export, there: dict[int, Path], empty: set[int]) -> None:
        """Parts of buckets that have no rows, or that do not exist. A reader that lists the folder would take them."""
        first, *others = export.output.buckets.values()
        whole = None if others else Output.find(first.path.parent)  # one bucket may go into the folder of all
        known = {*export.output.buckets, *(whole.buckets if whole else ())} - empty
        for path in (path for number, path in there.items() if number not in known):
            if not self.format.is_empty(path):
                raise other_export(path)
            path.unlink(missing_ok=True)

    # The parts

    def pending(self, shares: list[Share]) -> list[Share]:
        return [share for share in shares if not self._work(share).target.exists()]

    def write(self, shares: list[Share], reader: PartsReader) -> None:
        self.location.mkdir(parents=True, exist_ok=True)
        for work in map(self._work, shares):
            if self._is_done_by_us(work) and not self.format.is_whole(work.target):
                work.target.unlink(missing_ok=True)
            if not work.target.exists():
                self._write_part(work, reader)
            self._is_done_by_us(work)
        files.sync(self.location)

    def _is_done_by_us(self, work: _Work) -> bool:
        """If another export was first, this removes what we have written for the part, and refuses."""
        try:
            return self._is_done(work)
        except OutputError:
            work.writer.discard()
            sweep(work.target)
            raise

    def _write_part(self, work: _Work, reader: PartsReader) -> None:
        writer, source = work.writer, work.writer.source
        with Journal(work.target, writer.identity, writer.start) as journal:
            journal.write(writer, named(reader.batches(source, journal.rows, writer.columns), source, writer.naming))
            if has_changed(source):
                journal.discard()
                raise changed_meanwhile(work.target)
            journal.publish(replace=False)

    def _lacking(self, export: Export, buckets: Sequence[int]) -> Iterator[int]:
        for bucket in buckets:
            if not export.output.buckets[bucket].is_finished or any(
                share.source.rows and not self._is_done(self._work(share)) for share in export.shares([bucket])
            ):
                yield bucket

    def has_all(self, export: Export) -> bool:
        there = self._visible_parts()
        return next(self._lacking(export, [n for n in reversed(export.output.buckets) if n not in there]), None) is None

    # The end

    def join(self, export: Export, expected: Sequence[int] = ()) -> Any:
        """Returns the joined file, or else the parts."""
        out, form, buckets = self.location, self.format, export.output.buckets
        out.mkdir(parents=True, exist_ok=True)
        shares = export.shares([number for number, bucket in buckets.items() if bucket.is_finished])
        done = {share.bucket for share in shares if not share.source.rows or self._is_done(self._work(share))}
        parts = [self._work(share).target for share in shares if share.source.rows and share.bucket in done]
        lacking = [n for n, bucket in buckets.items() if not bucket.is_finished]
        lacking = sorted({*lacking, *(share.bucket for share in shares)} - done)
        if set(lacking) & set(expected):
            raise FileNotFoundError(errno.ENOENT, "another export has removed our parts", str(out))
        self._refuse_strays(export, self._visible_parts(), {share.bucket for share in shares if not share.source.rows})
        if not lacking and form.suffix:
            files.remove_drafts(out, rf"bucket_\d+{re.escape(form.suffix)}")
        if not parts and not lacking:
            log.warning("%s: there are no rows to export", out)
        if not form.joined:
            return parts
        form.check_out(out)
        if lacking and not form.joins_early:
            return None
        if not lacking:
            form.before_join([share.source for share in shares])
        self._write_joined(out / form.joined, parts, lacking, may_replace=export.restart or bool(form.suffix))
        # Tasks join at the same time, and ours must not be the last word if more has been finished since.
        return self.join(export) if list(self._lacking(export, lacking)) != lacking else out / form.joined

    def _write_joined(self, target: Path, parts: list[Path], lacking: list[int], *, may_replace: bool) -> None:
        with files.drafted(target) as draft:
            with open(draft, "xb") as file:
                self.format.join(self.location, parts, lacking, file)
            # Where no parts stay, only its bytes tell what the file that is there was made from.
            is_taken = not may_replace and target.exists() and target.stat().st_size
            if is_taken and not filecmp.cmp(draft, target, shallow=False):
                for part in parts:
                    part.unlink(missing_ok=True)
                raise OutputError(f"{target} is there, and holds something else. Use another name, or restart")
        files.sync(self.location)
        sweep(target)
