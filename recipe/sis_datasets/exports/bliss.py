"""A Bliss corpus: `corpus.xml.gz`, and with audio a file for each clip.

A part is a line with its identity, and then a line of JSON for each segment.
"""

from __future__ import annotations

import json
import logging
import os
import re
import shutil
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, groupby, islice, starmap
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from .. import files
from ..errors import DataError, SpecError
from ..garbage import without_collection
from ..outputs import BucketSplit
from ..threads import in_order, threaded_where_slow
from . import scoring
from .clips import encoded, extension, file_stem
from .driver import other_export
from .file_format import BucketWriter, FileFormat, NamedBatch
from .file_sink import FileSink
from .lines import lines_of, lists_in, write_text
from .merge_sort import merge_sorted
from .names import Naming, batches_of, hash_of, repeated
from .options import BlissOptions
from .segments import Segments, Utterance

log = logging.getLogger("sis_datasets")
CORPUS, AUDIO = "corpus.xml.gz", "audio"
_CLIP_FOLDERS = "bucket_*-" + "[0-9a-f]" * 16
_FOLDER_FILES, _THREADS = 2000, 8
_RULES = 3  # in the identity of a part without clips, so that those of release 0.2.0 are made again
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LINE_BREAKS = re.compile(r"[\r\n]+")
_GENDERS = {"m": "male", "f": "female", "male_masculine": "male", "female_feminine": "female"}


def sink(out: Path, **options: Any) -> FileSink:
    return FileSink(Bliss(**options), out)


class _XmlSegment(NamedTuple):
    """A segment at its place in the XML."""

    subcorpora: tuple[str, ...]
    recording: str
    audio: str
    name: str
    track: int | None
    start: float
    end: float
    segment: Utterance


@dataclass(kw_only=True)
class Bliss(BlissOptions, FileFormat):
    joined = CORPUS

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or _NOT_XML.search(self.name):
            raise SpecError(f"the corpus's name must be text that XML can hold, not {self.name!r}")
        self.suffix = ".jsonl" if self.audio else None  # these stay, so that a rerun writes no clip again

    def writer(self, source: BucketSplit, stem: Path) -> BucketWriter:
        return _BlissWriter(source, stem, self)

    def check(self, writers: Sequence[BucketWriter]) -> None:
        if not self.audio:
            return
        namings = [writer.naming for writer in writers if writer.naming]
        shared = _shared_recordings(recording for _, recording, _ in _placed_names(namings))

        def recordings() -> Iterator[tuple[tuple[str, ...], str]]:
            return (self._place_of_clip(*row, shared)[:2] for row in _placed_names(namings))

        names = _SectionNames(self.name)
        for recording in recordings():
            names.add(*recording)
        names.check(recordings)

    def check_out(self, out: Path) -> None:
        if not self.audio and any(out.glob("bucket_*.jsonl")):
            raise other_export(out / CORPUS)

    def identity_of(self, path: Path) -> str | None:
        return next(lines_of([path]), b"").decode(errors="replace").strip()

    def is_whole(self, path: Path) -> bool:
        if not self.audio:
            return True
        clips = (row[-1] for row in lists_in([path]) if row[-1])
        return all(threaded_where_slow(os.path.exists, (path.parent / clip for clip in clips)))

    def clear(self, out: Path) -> None:
        for path in out.glob("bucket_*.jsonl"):
            path.unlink()
        files.discard(*(out / AUDIO).glob(_CLIP_FOLDERS))

    def join(self, out: Path, parts: list[Path], lacking: list[int], file: BinaryIO) -> None:
        if self.audio:
            own = {f"{path.stem}-{self.identity_of(path)}" for path in parts}
            for folder in (out / AUDIO).glob(_CLIP_FOLDERS):
                if folder.name not in own:  # of an export that never got to its end
                    shutil.rmtree(folder, ignore_errors=True)
        with without_collection():
            write_text(file, self._xml(out, parts), gzipped=True)

    def _xml(self, out: Path, parts: list[Path]) -> Iterator[str]:
        genders: dict[str, set[str]] = {}

        def rows() -> Iterator[tuple[Utterance, str]]:
            for *fields, clip in lists_in(parts):
                _note_speaker(genders, segment := Utterance(*fields))
                yield segment, clip

        entries = self._of_clips(rows, out) if self.audio else self._for_scoring(rows, out)
        first = list(islice(entries, 1))  # sorting has then met all speakers
        yield f'<?xml version="1.0" encoding="utf-8"?>\n<corpus name={quoteattr(self.name)}>\n'
        yield from _speakers(genders)
        inside: tuple[str, ...] = ()
        names = _SectionNames(self.name)
        for (subcorpora, recording, audio), own in groupby(chain(first, entries), lambda entry: entry[:3]):
            names.add(subcorpora, recording)
            if subcorpora != inside:
                shared = len(os.path.commonprefix([inside, subcorpora]))
                yield "  </subcorpus>\n" * (len(inside) - shared)
                yield from (f"  <subcorpus name={quoteattr(name)}>\n" for name in subcorpora[shared:])
                inside = subcorpora
            yield f"  <recording name={quoteattr(recording)} audio={quoteattr(audio)}>\n"
            yield from map(_segment, own)
            yield "  </recording>\n"
        names.check(lambda: (entry[:2] for entry in self._of_clips(rows, out)))
        yield "  </subcorpus>\n" * len(inside) + "</corpus>\n"

    def _of_clips(self, rows: Callable[[], Iterator[tuple[Utterance, str]]], out: Path) -> Iterator[_XmlSegment]:
        folder = out.resolve()  # the real path stays when the setup is renamed
        shared = _shared_recordings(segment.recording for segment, _ in rows())

        def sortable(segment: Utterance, clip: str) -> tuple[Any, ...]:
            subcorpora, recording, name = self._place_of_clip(segment.name, segment.recording, segment.start, shared)
            return subcorpora, recording, f"{folder}/{clip}", name, tuple(segment)

        for subcorpora, recording, audio, name, fields in merge_sorted(starmap(sortable, rows()), out):
            segment = Utterance._make(fields)
            yield _XmlSegment(subcorpora, recording, audio, name, None, 0.0, segment.duration or 0.0, segment)

    def _place_of_clip(
        self, full_name: str, recording: str, start: float, shared: set[int]
    ) -> tuple[tuple[str, ...], str, str]:
        """A full name is cut at the row's own recording, unless the clip is only a piece of that."""
        path = full_name[len(self.name) :]
        if start or hash_of(recording) in shared:
            return (), *path[1:].rpartition("/")[::2]
        above, _, name = path.rpartition(f"/{recording}/")
        return tuple(above.split("/")[1:]), recording, name

    def _for_scoring(self, rows: Callable[[], Iterator[tuple[Utterance, str]]], out: Path) -> Iterator[_XmlSegment]:
        last: _XmlSegment | None = None
        for row in scoring.placed(lambda: (segment for segment, _ in rows()), out):
            segment = row.segment
            subcorpora = row.sections[self.name.count("/") + 1 :] if segment.name == segment.own_name else row.sections
            above = "/".join([self.name, *subcorpora, row.recording, ""])
            if not segment.name.startswith(above) or (last and (subcorpora, row.recording) < last[:2]):
                raise SpecError(
                    f"only some rows are of the corpus {self.name!r}, so {segment.name!r} cannot keep its name and fit"
                    " the STM. Give the corpus another name"
                )
            name = segment.name[len(above) :]
            audio = last.audio if last and last[:2] == (subcorpora, row.recording) else segment.recording
            last = _XmlSegment(subcorpora, row.recording, audio, name, segment.channel, row.start, row.end, segment)
            yield last


class _SectionNames:
    """RASR refuses a name twice in one section. Of each recording only a hash is kept."""

    def __init__(self, corpus: str) -> None:
        self._corpus, self._recordings, self._subcorpora = corpus, array("q"), set[tuple[str, ...]]()

    def add(self, subcorpora: tuple[str, ...], recording: str) -> None:
        self._recordings.append(hash((*subcorpora, recording)))
        if subcorpora not in self._subcorpora:
            self._subcorpora.update(subcorpora[: depth + 1] for depth in range(len(subcorpora)))

    def check(self, recordings: Callable[[], Iterable[tuple[tuple[str, ...], str]]]) -> None:
        """:param recordings: gives them again, to name one that is there twice"""
        self._recordings.extend(map(hash, self._subcorpora))
        suspects = set(repeated(self._recordings).view(np.int64).tolist())
        if not suspects:
            return
        paths = chain(sorted(self._subcorpora), ((*subcorpora, name) for subcorpora, name in recordings()))
        path = next(path for path in paths if hash(path) in suspects)
        raise SpecError(
            f"the corpus {self._corpus!r} would have the name {'/'.join(path)!r} twice, which RASR refuses."
            " Where rows keep their full segment names, a recording's clips would share its name. Give the"
            " corpus another name, or export it with audio=False"
        )


def _shared_recordings(recordings: Iterable[str]) -> set[int]:
    """The hashes of those that have several rows."""
    return set(repeated(array("Q", map(hash_of, recordings))).tolist())


def _placed_names(namings: Sequence[Naming]) -> Iterator[tuple[str, str, float]]:
    for naming, first, batch in batches_of(namings):
        places = naming.places(first, batch, naming.own_names(first, batch))
        yield from ((name, *place) for name, place in zip(naming.names(first, batch), places))


def _note_speaker(genders: dict[str, set[str]], segment: Utterance) -> None:
    if segment.speaker is not None:
        known = genders.setdefault(segment.speaker, set())
        if segment.gender:
            known.add(_GENDERS.get(segment.gender.lower(), segment.gender.lower()))


def _speakers(genders: dict[str, set[str]]) -> Iterator[str]:
    if unclear := [speaker for speaker, known in genders.items() if len(known) > 1]:
        log.warning("%d speakers have several genders, and get none in the corpus: %s", len(unclear), unclear[:5])
    for speaker, known in sorted(genders.items()):
        gender = f"<gender>{escape(min(known))}</gender>" if len(known) == 1 else ""
        yield f"  <speaker-description name={quoteattr(speaker)}>{gender}</speaker-description>\n"


def _segment(entry: _XmlSegment) -> str:
    track = f' track="{entry.track}"' if entry.track is not None else ""
    lines = [f'    <segment name={quoteattr(entry.name)} start="{entry.start:.6f}" end="{entry.end:.6f}"{track}>']
    if entry.segment.speaker is not None:
        lines.append(f"      <speaker name={quoteattr(entry.segment.speaker)}/>")
    if entry.segment.text is not None:
        text = _LINE_BREAKS.sub(" ", entry.segment.text)  # i6_core drops one, which would make one word of two
        lines.append(f"      <orth>{escape(text)}</orth>")
    return "\n".join([*lines, "    </segment>\n"])


class _BlissWriter(BucketWriter):
    def __init__(self, source: BucketSplit, stem: Path, options: Bliss) -> None:
        self.segments = Segments(source, options, options.name, needs_text=False)
        self.writes_clips, self.out = options.audio, stem.parent
        if options.audio or not self.segments.duration:
            self.audio = source.column("audio", "audio_column", options.audio_column)
        columns = [*self.segments.columns, *filter(None, [self.audio])]
        super().__init__(source, self.segments.naming, columns, self.segments.roles, options.audio or _RULES)
        self.folder = f"{AUDIO}/{stem.name}-{self.identity}"  # so that two exports never share a clip

    def write(self, chunk: NamedBatch, file: BinaryIO, notes: Sequence[Any]) -> None:
        if not notes:
            file.write(f"{self.identity}\n".encode())
        audio = chunk.batch[self.audio].to_pylist() if self.audio else [None] * chunk.rows
        rows = zip(count(chunk.first), self.segments.of(chunk), audio)
        threads = _THREADS if self.audio else 1  # each file is synced, which is mostly waiting
        written = list(in_order(lambda row: self._row(*row), rows, threads))
        folders = {folder for _, path in written if path for folder in Path(path).parents}
        for folder in folders:
            files.sync(self.out / folder)
        file.writelines(json.dumps([*segment, path]).encode() + b"\n" for segment, path in written)

    def discard(self) -> None:
        shutil.rmtree(self.out / self.folder, ignore_errors=True)

    def _row(self, row: int, segment: Utterance, audio: Any) -> tuple[Utterance, str]:
        path = ""
        with self.source.at(row, segment.name):
            if found := _NOT_XML.search(f"{segment.name} {segment.speaker} {segment.gender} {segment.text}"):
                raise DataError(f"XML cannot hold its character {found[0]!r}")
            if self.audio:
                data, seconds = encoded(audio, self.source.feature(self.audio))
                segment = segment._replace(duration=seconds)
            segment.times()
        if self.writes_clips:
            ending = extension(data, audio.get("path") if isinstance(audio, dict) else None)
            path = f"{self.folder}/{row // _FOLDER_FILES:04d}/{file_stem(row, segment.name)}.{ending}"
            _write_clip(self.out / path, data)
        return segment, path


def _write_clip(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not emptied first, since a twin process may have finished this very file.
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
