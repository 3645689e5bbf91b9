"""References and lists as one text file: STM, a text dict, segment names, lengths, or Kaldi's `text`."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ..errors import DataError, SpecError
from ..sources.outputs.stored import Stored, buckets_of
from ..spec import check_choice
from .base import BucketPart, Chunk, Exporter
from .driver import Export
from .segments import Columns, Segment, Segments, decimal

_BLANKS = re.compile(r"[ \t\n\r\v\f\x1c-\x1e\x85\u2028\u2029]+")  # all that some reader ends a word or a line at
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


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


def _text(segment: Segment) -> str:
    if segment.text is None:
        raise DataError("its text is null")
    return segment.text


def _words(text: str) -> str:
    words = _BLANKS.sub(" ", text).strip(" ")
    if found := _CONTROL.search(words):
        raise DataError(f"a line of words cannot hold the control character {found[0]!r} in {text!r:.60}")
    return words


def _field(what: str, text: str) -> str:
    if text.split() != [text] or _CONTROL.search(text):
        raise DataError(f"the {what} {text!r} must be one word in this format")
    return text


def _stm(segment: Segment) -> str:
    """As i6_core's `CorpusToStmJob` writes it. The label keeps a first word in ``<>`` from being taken for one."""
    recording, (start, end) = _field("recording", segment.recording), segment.times()
    if recording.startswith(";;"):
        raise DataError(f"an STM takes the recording {recording!r} for a comment")
    speaker = _field("speaker", "_".join((segment.speaker or recording).split()))
    return f"{recording} {(segment.channel or 0) + 1} {speaker} {start:5.2f} {end:5.2f} <d0> {_words(_text(segment))}"


def _stm_order(line: bytes) -> tuple[bytes, int, float, float]:
    recording, channel, _, start, end, _ = line.split(maxsplit=5)
    return recording, int(channel), float(start), float(end)


def _name(segment: Segment) -> str:
    if segment.name.strip().splitlines() != [segment.name] or _CONTROL.search(segment.name):
        raise DataError("a list of segments cannot hold a name that is empty, or has blanks around it or line breaks")
    return segment.name


def _length(segment: Segment) -> str:
    segment.times()
    return f"{segment.name!r}: {decimal(segment.duration or 0.0)},"


def _kaldi(segment: Segment) -> str:
    return f"{_field('name', segment.name)} {_words(_text(segment))}".rstrip(" ")


class _Format(NamedTuple):
    line: Callable[[Segment], str]
    needs: tuple[str, ...] = ()
    order: Callable[[bytes], Any] | None = None
    head: bytes = b""
    tail: bytes = b""


_LABEL = b';; LABEL "d0" "default0" "all other segments of category 0"\n'
_FORMATS = {
    "stm": _Format(_stm, ("text", "duration"), _stm_order, tail=_LABEL),
    "text_dict": _Format(lambda s: f"{s.name!r}: {_text(s)!r},", ("text",), head=b"{\n", tail=b"}\n"),
    "segments": _Format(_name),
    "lengths": _Format(_length, ("duration",), head=b"{\n", tail=b"}\n"),
    "kaldi": _Format(_kaldi, ("text",), lambda line: line.split(maxsplit=1)[0]),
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
        yield from sorted(lines_of(parts), key=form.order) if form.order else lines_of(parts)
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
        super().__init__(self.segments.naming, self.segments.columns, self.segments.roles, options.format)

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
