"""A Bliss corpus: `corpus.xml.gz`, and with audio a file for each clip.

A part is a line with its identity, and then a line of JSON for each segment.
"""

from __future__ import annotations

import json
import logging
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count, groupby
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from xml.sax.saxutils import escape, quoteattr

from .. import files
from ..errors import DataError, SpecError
from ..sources.outputs.stored import Stored, buckets_of
from ..threads import threaded_where_slow
from . import scoring
from .base import BucketPart, Chunk, Exporter
from .clips import encoded, extension, file_stem
from .driver import Export, other_export
from .names import Naming
from .segments import Columns, Segment, Segments
from .transcripts import gzipped, lines_of

log = logging.getLogger("sis_datasets")
CORPUS, AUDIO = "corpus.xml.gz", "audio"
_CLIP_FOLDERS = "bucket_*-" + "[0-9a-f]" * 16
_FOLDER_FILES, _THREADS = 2000, 8
_RULES = 3  # in the identity of a part without clips, so that those of release 0.2.0 are made again
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_GENDERS = {"m": "male", "f": "female", "male_masculine": "male", "female_feminine": "female"}


def export_bliss(
    dirs: Any,
    *,
    out: str | os.PathLike[str],
    split: str | None = None,
    buckets: Sequence[int] | None = None,
    restart: bool = False,
    **options: Any,
) -> Path | None:
    """Returns the corpus file, once all buckets are exported. The `options` are those of `ExportBlissJob`."""
    written = Export(Bliss(**options), buckets_of(dirs), Path(out).absolute(), split, restart).run(buckets)
    return next(iter(written), None)


class _Entry(NamedTuple):
    """A segment at its place in the XML."""

    subcorpora: tuple[str, ...]
    recording: str
    audio: str
    name: str
    track: int | None
    start: float
    end: float
    segment: Segment


@dataclass
class Bliss(Columns, Exporter):
    name: str = "corpus"
    audio: bool = True
    audio_column: str | None = None
    joined = CORPUS

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or _NOT_XML.search(self.name):
            raise SpecError(f"the corpus's name must be text that XML can hold, not {self.name!r}")
        self.suffix = ".jsonl" if self.audio else None  # these stay, so that a rerun writes no clip again

    def part(self, source: Stored, stem: Path) -> BucketPart:
        return _Part(source, stem, self)

    def check(self, parts: Iterator[BucketPart]) -> None:
        if self.audio:
            rows = [row for part in parts for row in _placed_names(part.naming)]
            self._refuse_repeats((*place[:2], row) for row, place in enumerate(self._places_of_clips(rows)))

    def check_out(self, out: Path) -> None:
        if not self.audio and any(out.glob("bucket_*.jsonl")):
            raise other_export(out / CORPUS)

    def identity_of(self, path: Path) -> str | None:
        return next(lines_of([path]), b"").decode(errors="replace").strip()

    def is_whole(self, path: Path) -> bool:
        clips = (json.loads(line)[-1] for line in lines_of([path]) if line.startswith(b"["))
        return all(threaded_where_slow(os.path.exists, (path.parent / clip for clip in clips)))

    def clear(self, out: Path) -> None:
        for path in out.glob("bucket_*.jsonl"):
            path.unlink()
        files.discard(*(out / AUDIO).glob(_CLIP_FOLDERS))

    def join(self, out: Path, parts: list[Path], lacking: list[int]) -> Iterator[bytes] | None:
        if lacking:
            return None
        if self.audio:
            own = {f"{path.stem}-{self.identity_of(path)}" for path in parts}
            for folder in (out / AUDIO).glob(_CLIP_FOLDERS):
                if folder.name not in own:  # of an export that never got to its end
                    shutil.rmtree(folder, ignore_errors=True)
        rows = [json.loads(line) for line in lines_of(parts) if line.startswith(b"[")]
        return gzipped(line.encode() for line in self._xml(out, [(Segment(*row), file) for *row, file in rows]))

    def _xml(self, out: Path, rows: list[tuple[Segment, str]]) -> Iterator[str]:
        segments = [segment for segment, _ in rows]
        # The real path stays when the setup is renamed.
        entries = self._of_clips(rows, out.resolve()) if self.audio else self._for_scoring(segments)
        self._refuse_repeats(entry[:3] for entry in entries)
        yield f'<?xml version="1.0" encoding="utf-8"?>\n<corpus name={quoteattr(self.name)}>\n'
        yield from _speakers(segments)
        inside: tuple[str, ...] = ()
        for (subcorpora, recording, audio), own in groupby(entries, lambda entry: entry[:3]):
            shared = len(os.path.commonprefix([inside, subcorpora]))
            yield "  </subcorpus>\n" * (len(inside) - shared)
            yield from (f"  <subcorpus name={quoteattr(name)}>\n" for name in subcorpora[shared:])
            inside = subcorpora
            yield f"  <recording name={quoteattr(recording)} audio={quoteattr(audio)}>\n"
            yield from map(_segment, own)
            yield "  </recording>\n"
        yield "  </subcorpus>\n" * len(inside) + "</corpus>\n"

    def _of_clips(self, rows: list[tuple[Segment, str]], folder: Path) -> list[_Entry]:
        places = self._places_of_clips([(segment.name, segment.recording, segment.start) for segment, _ in rows])
        entries = [
            _Entry(subcorpora, recording, str(folder / file), name, None, 0.0, segment.duration or 0.0, segment)
            for (subcorpora, recording, name), (segment, file) in zip(places, rows)
        ]
        return sorted(entries, key=lambda entry: entry[:3])

    def _places_of_clips(self, rows: list[tuple[str, str, float]]) -> Iterator[tuple[tuple[str, ...], str, str]]:
        """A full name is cut at the row's own recording, unless the clip is only a piece of that."""
        sizes = Counter(recording for _, recording, _ in rows)
        for full_name, recording, start in rows:
            path = full_name[len(self.name) :]
            if sizes[recording] > 1 or start:
                yield (), *path[1:].rpartition("/")[::2]
            else:
                above, _, name = path.rpartition(f"/{recording}/")
                yield tuple(above.split("/")[1:]), recording, name

    def _for_scoring(self, segments: list[Segment]) -> list[_Entry]:
        entries: list[_Entry] = []
        for row in scoring.placed(segments):
            segment = row.segment
            subcorpora = row.sections[self.name.count("/") + 1 :] if segment.name == segment.own_name else row.sections
            above = "/".join([self.name, *subcorpora, row.recording, ""])
            if not segment.name.startswith(above) or (entries and (subcorpora, row.recording) < entries[-1][:2]):
                raise SpecError(
                    f"only some rows are of the corpus {self.name!r}, so {segment.name!r} cannot keep its name and fit"
                    " the STM. Give the corpus another name"
                )
            name, audio = segment.name[len(above) :], segment.recording
            audio = entries[-1].audio if entries and entries[-1][:2] == (subcorpora, row.recording) else audio
            entries.append(_Entry(subcorpora, row.recording, audio, name, segment.channel, row.start, row.end, segment))
        return entries

    def _refuse_repeats(self, recordings: Iterable[tuple[tuple[str, ...], str, object]]) -> None:
        """RASR refuses a name twice in one section. Each recording comes with its subcorpora and its audio."""
        audios: dict[tuple[str, ...], object] = {}
        for subcorpora, name, audio in recordings:
            sections = ((subcorpora[: depth + 1], None) for depth in range(len(subcorpora)))
            for path, own in (*sections, ((*subcorpora, name), audio)):
                if audios.setdefault(path, own) != own:
                    raise SpecError(
                        f"the corpus {self.name!r} would have the name {'/'.join(path)!r} twice, which RASR refuses."
                        " Where rows keep their full segment names, a recording's clips would share its name. Give the"
                        " corpus another name, or export it with audio=False"
                    )


def _placed_names(naming: Naming) -> Iterator[tuple[str, str, float]]:
    for first, batch in naming.source.batches(0, naming.columns):
        yield from ((name, *place) for name, place in zip(naming.names(first, batch), naming.places(first, batch)))


def _speakers(segments: list[Segment]) -> Iterator[str]:
    genders: dict[str, set[str]] = {}
    for segment in segments:
        if segment.speaker is not None:
            known = genders.setdefault(segment.speaker, set())
            known.update([_GENDERS.get(segment.gender.lower(), segment.gender.lower())] if segment.gender else [])
    if unclear := [speaker for speaker, known in genders.items() if len(known) > 1]:
        log.warning("%d speakers have several genders, and get none in the corpus: %s", len(unclear), unclear[:5])
    for speaker, known in sorted(genders.items()):
        gender = f"<gender>{escape(known.pop())}</gender>" if len(known) == 1 else ""
        yield f"  <speaker-description name={quoteattr(speaker)}>{gender}</speaker-description>\n"


def _segment(entry: _Entry) -> str:
    track = f' track="{entry.track}"' if entry.track is not None else ""
    lines = [f'    <segment name={quoteattr(entry.name)} start="{entry.start:.6f}" end="{entry.end:.6f}"{track}>']
    if entry.segment.speaker is not None:
        lines.append(f"      <speaker name={quoteattr(entry.segment.speaker)}/>")
    if entry.segment.text is not None:
        text = re.sub(
            r"[\r\n]+", " ", entry.segment.text
        )  # i6_core drops a line break, which would make one word of two
        lines.append(f"      <orth>{escape(text)}</orth>")
    return "\n".join([*lines, "    </segment>\n"])


class _Part(BucketPart):
    def __init__(self, source: Stored, stem: Path, options: Bliss) -> None:
        self.segments = Segments(source, options, options.name, needs_text=False)
        self.writes_clips, self.out = options.audio, stem.parent
        if options.audio or not self.segments.durations:
            self.audio = source.column("audio", "audio_column", options.audio_column)
        columns = [*self.segments.columns, *filter(None, [self.audio])]
        super().__init__(self.segments.naming, columns, self.segments.roles, options.audio or _RULES)
        self.folder = f"{AUDIO}/{stem.name}-{self.identity}"  # so that two exports never share a clip

    def write(self, chunk: Chunk, file: BinaryIO, notes: Sequence[Any]) -> None:
        if not notes:
            file.write(f"{self.identity}\n".encode())
        audio = chunk.batch[self.audio].to_pylist() if self.audio else [None] * chunk.rows
        rows = count(chunk.first), self.segments.of(chunk), audio
        with ThreadPoolExecutor(_THREADS) as pool:  # each file is synced, which is mostly waiting
            written = list(pool.map(self._row, *rows) if self.audio else map(self._row, *rows))
        folders = {folder for _, path in written if path for folder in Path(path).parents}
        for folder in folders:
            files.sync(self.out / folder)
        file.writelines(json.dumps([*segment, path]).encode() + b"\n" for segment, path in written)

    def discard(self) -> None:
        shutil.rmtree(self.out / self.folder, ignore_errors=True)

    def _row(self, row: int, segment: Segment, audio: Any) -> tuple[Segment, str]:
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
