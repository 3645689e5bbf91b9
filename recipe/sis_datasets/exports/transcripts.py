"""References and lists as one text file: STM, CTM, a text dict, segment names, lengths, or Kaldi's `text`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ..errors import DataError, SpecError
from ..garbage import without_collection
from ..outputs import BucketSplit
from . import ctm, stm
from .file_format import BucketWriter, FileFormat, NamedBatch
from .file_sink import FileSink
from .lines import lines_of, lists_in, write_text
from .merge_sort import merge_sorted
from .options import TranscriptsOptions
from .segments import CONTROL, Segments, Utterance, decimal, one_word, text_of, words_of

_RULES = 3  # in a part's identity, so that the pieces of release 0.2.0 are made again


def sink(out: Path, **options: Any) -> FileSink:
    """:param out: the file, which is gzipped if it ends in ``.gz``"""
    if out.is_dir():
        raise SpecError(f"{out} is a folder. Name the file to write")
    form = Transcripts(**options)
    form.joined = out.name
    return FileSink(form, out.parent)


def _name(segment: Utterance) -> str:
    if segment.name.strip().splitlines() != [segment.name] or CONTROL.search(segment.name):
        raise DataError("a list of segments cannot hold a name that is empty, or has blanks around it or line breaks")
    return segment.name


def _length(segment: Utterance) -> str:
    segment.times()
    return f"{segment.name!r}: {decimal(segment.duration or 0.0)},"


def _kaldi(segment: Utterance) -> str:
    return f"{one_word('name', segment.name)} {words_of(segment)}".rstrip(" ")


def _as_they_are(parts: list[Path], scratch: Path) -> Iterator[str]:
    return map(bytes.decode, lines_of(parts))


def _sorted_by_name(parts: list[Path], scratch: Path) -> Iterator[str]:
    rows = merge_sorted(((line.split(maxsplit=1)[0], line) for line in lines_of(parts)), scratch)
    return (line.decode() for _, line in rows)


class _LineFormat(NamedTuple):
    line: Callable[[Utterance], str]  # of a part
    needs: tuple[str, ...] = ()
    joined: Callable[[list[Path], Path], Iterator[str]] = _as_they_are
    head: str = ""
    tail: str = ""


def _placed(
    checked: Callable[[Utterance], Utterance], lines: Callable[..., Iterator[str]], tail: str = ""
) -> _LineFormat:
    """A line's place depends on the other segments, so a part holds the segments themselves."""

    def joined(parts: list[Path], scratch: Path) -> Iterator[str]:
        return lines(lambda: map(Utterance._make, lists_in(parts)), scratch)

    return _LineFormat(lambda segment: json.dumps(checked(segment)), ("text", "duration"), joined, tail=tail)


_KINDS = {
    "stm": _placed(stm.for_scoring, stm.scoring_lines, stm.LABEL),
    "stm_as_recorded": _placed(stm.checked, stm.recorded_lines, stm.LABEL),
    "ctm": _placed(stm.checked, ctm.lines),
    "text_dict": _LineFormat(lambda s: f"{s.name!r}: {text_of(s)!r},", ("text",), head="{\n", tail="}\n"),
    "segments": _LineFormat(_name),
    "lengths": _LineFormat(_length, ("duration",), head="{\n", tail="}\n"),
    "kaldi": _LineFormat(_kaldi, ("text",), _sorted_by_name),
}


class Transcripts(TranscriptsOptions, FileFormat):
    """A part holds its bucket's lines."""

    def writer(self, source: BucketSplit, stem: Path) -> BucketWriter:
        return _LinesWriter(source, self)

    def join(self, out: Path, parts: list[Path], lacking: list[int], file: BinaryIO) -> None:
        kind = _KINDS[self.format]
        with without_collection():
            lines = chain([kind.head], kind.joined(parts, out), [kind.tail])
            write_text(file, lines, gzipped=str(self.joined).endswith(".gz"))


class _LinesWriter(BucketWriter):
    def __init__(self, source: BucketSplit, options: Transcripts) -> None:
        self.kind = _KINDS[options.format]
        if options.format == "ctm" and not options.text_column and "hypothesis" in source.features:
            options = replace(options, text_column="hypothesis")  # the references would score no error
        self.segments = Segments(source, options, options.corpus_name, needs_text="text" in self.kind.needs)
        if "duration" in self.kind.needs and not self.segments.duration:
            raise SpecError(
                f"{source.folder}: the format {options.format!r} needs durations, and this export reads no audio."
                f" duration_column must name one of the columns {list(source.features)}, or else add one with"
                " Transcode(duration_column='duration')"
            )
        segments = self.segments
        super().__init__(source, segments.naming, segments.columns, segments.roles, options.format, _RULES)

    def write(self, chunk: NamedBatch, file: BinaryIO, notes: Sequence[Any]) -> None:
        lines = []
        for row, segment in enumerate(self.segments.of(chunk), chunk.first):
            try:
                lines.append(self.kind.line(segment))
            except DataError:
                with self.source.at(row, segment.name):
                    raise
        file.write("\n".join([*lines, ""]).encode())
