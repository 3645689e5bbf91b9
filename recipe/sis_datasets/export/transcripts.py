"""References and lists as one text file: STM, a text dict, segment names, lengths, or Kaldi's `text`."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ..errors import DataError, SpecError
from ..garbage import without_collection
from ..sources.outputs.stored import Stored, buckets_of
from ..spec import check_choice
from . import stm
from .base import BucketPart, Chunk, Exporter
from .driver import Export
from .segments import CONTROL, Columns, Segment, Segments, decimal, one_word, text_of, words_of

_RULES = 3  # in a part's identity, so that the pieces of release 0.2.0 are made again


def export_transcripts(
    dirs: Any,
    *,
    out: str | os.PathLike[str],
    format: str,
    split: str | None = None,
    restart: bool = False,
    **options: Any,
) -> Path:
    """Writes the file `out`, gzipped if it ends in ``.gz``. The `options` are those of `ExportTranscriptsJob`."""
    target = Path(out).absolute()
    if target.is_dir():
        raise SpecError(f"{target} is a folder. Name the file to write")
    Export(Transcripts(format, target.name, **options), buckets_of(dirs), target.parent, split, restart).run()
    return target


def _name(segment: Segment) -> str:
    if segment.name.strip().splitlines() != [segment.name] or CONTROL.search(segment.name):
        raise DataError("a list of segments cannot hold a name that is empty, or has blanks around it or line breaks")
    return segment.name


def _length(segment: Segment) -> str:
    segment.times()
    return f"{segment.name!r}: {decimal(segment.duration or 0.0)},"


def _kaldi(segment: Segment) -> str:
    return f"{one_word('name', segment.name)} {words_of(segment)}".rstrip(" ")


def _sorted_by_name(lines: Iterator[bytes]) -> Iterable[bytes]:
    return sorted(lines, key=lambda line: line.split(maxsplit=1)[0])


class _Format(NamedTuple):
    line: Callable[[Segment], str]  # of a part
    needs: tuple[str, ...] = ()
    joined: Callable[[Iterator[bytes]], Iterable[bytes]] = iter
    head: bytes = b""
    tail: bytes = b""


def _stm(checked: Callable[[Segment], Segment], lines: Callable[[list[Segment]], Iterator[str]]) -> _Format:
    """A line's place depends on the other segments, so a part holds the segments themselves."""

    def joined(kept: Iterator[bytes]) -> Iterator[bytes]:
        with without_collection():
            some = iter(lambda: b",".join(islice(kept, 10_000)), b"")
            yield from map(str.encode, lines([Segment(*row) for rows in some for row in json.loads(b"[%b]" % rows)]))

    return _Format(lambda segment: json.dumps(checked(segment)), ("text", "duration"), joined, tail=stm.LABEL)


_FORMATS = {
    "stm": _stm(stm.for_scoring, stm.scoring_lines),
    "stm_as_recorded": _stm(stm.checked, stm.recorded_lines),
    "text_dict": _Format(lambda s: f"{s.name!r}: {text_of(s)!r},", ("text",), head=b"{\n", tail=b"}\n"),
    "segments": _Format(_name),
    "lengths": _Format(_length, ("duration",), head=b"{\n", tail=b"}\n"),
    "kaldi": _Format(_kaldi, ("text",), _sorted_by_name),
}


@dataclass
class Transcripts(Columns, Exporter):
    """A part holds its bucket's lines."""

    format: str
    joined: str
    corpus_name: str | None = None

    def __post_init__(self) -> None:
        check_choice("format", self.format, *_FORMATS)

    def part(self, source: Stored, stem: Path) -> BucketPart:
        return _Part(source, self)

    def join(self, out: Path, parts: list[Path], lacking: list[int]) -> Iterator[bytes] | None:
        if lacking:
            return None
        return gzipped(self._lines(parts)) if self.joined.endswith(".gz") else self._lines(parts)

    def _lines(self, parts: list[Path]) -> Iterator[bytes]:
        form = _FORMATS[self.format]
        yield form.head
        yield from form.joined(lines_of(parts))
        yield form.tail


class _Part(BucketPart):
    def __init__(self, source: Stored, options: Transcripts) -> None:
        self.form = _FORMATS[options.format]
        self.segments = Segments(source, options, options.corpus_name, needs_text="text" in self.form.needs)
        if "duration" in self.form.needs and not self.segments.durations:
            raise SpecError(
                f"{source.folder}: the format {options.format!r} needs durations, and this export reads no audio."
                f" duration_column must name one of the columns {list(source.features)}, or else add one with"
                " Transcode(duration_column='duration')"
            )
        super().__init__(self.segments.naming, self.segments.columns, self.segments.roles, options.format, _RULES)

    def write(self, chunk: Chunk, file: BinaryIO, notes: Sequence[Any]) -> None:
        for row, segment in enumerate(self.segments.of(chunk), chunk.first):
            with self.source.at(row, segment.name):
                file.write(f"{self.form.line(segment)}\n".encode())


def lines_of(parts: list[Path]) -> Iterator[bytes]:
    for path in parts:
        with open(path, "rb") as lines:
            yield from lines


def gzipped(blocks: Iterable[bytes]) -> Iterator[bytes]:
    packer = zlib.compressobj(4, wbits=31)  # with no time and no name in its header
    yield from map(packer.compress, blocks)
    yield packer.flush()
