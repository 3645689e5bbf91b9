"""Reads each of a user's texts in its format, and gives each record its audio and its id."""

from __future__ import annotations

import os
import re
import string
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ....errors import Ambiguous, DataError, SpecError
from ...files.recording_names import fit
from ..entries import ManifestEntry, Wrong
from . import plain_texts, stm, tables
from .labels import Labels
from .layout import SplitEntry, entry_of, stray
from .matching import AudioFinder
from .names import audio_stems, is_audio, is_paperwork
from .records import TextFile, TextRecord
from .splitting import PathSplits
from .tree import FileTree, TreeFile

_UNREADABLE = (".xlsx", ".xls", ".ods", ".docx", ".pdf", ".eaf", ".trs", ".xml")


class Pairing:
    """:param patterns: as `texts` has them"""

    def __init__(self, tree: FileTree, options: Mapping[str, Any], patterns: Sequence[str], paths: PathSplits) -> None:
        self._paths = paths
        self._tree, self._are_named = tree, bool(patterns)
        self._template, self._fields = options.get("audio"), options.get("fields")
        self._inner_endings = {os.path.splitext(os.path.splitext(each)[0])[1].lower() for each in patterns} - {""}
        self._finder, self._labels = AudioFinder(tree), Labels(tree)
        self.has_unpaired = False

    def entries(self, file: TreeFile, text: TextFile) -> Iterator[SplitEntry]:
        try:
            namesake = self._namesake(file)
        except Wrong as error:
            raise Ambiguous(f'{file.name}: {error}. Choose as in audio="{{recording}}.wav"') from None
        for record in self._up_to_damage(text, namesake):
            is_list = bool(record.audio) and not namesake
            split = next(iter(record.splits or ()), None) or self._paths.of_text(file, is_list=is_list)
            try:
                entry, audio = self._paired(record, file, namesake, split)
                yield SplitEntry(split or self._paths.of_audio(audio) or "train", entry, audio.rank)
            except Wrong as error:
                key = record.id or next(iter(record.audio), None)
                yield SplitEntry(split or "train", ManifestEntry(file.name, record.line, key, problem=str(error)))

    def _up_to_damage(self, text: TextFile, namesake: TreeFile | None) -> Iterator[TextRecord]:
        try:
            yield from self._records(text, namesake)
        except DataError as error:
            if isinstance(error, Ambiguous) or not namesake:  # of a list, nobody knows how much is lost
                raise
            yield TextRecord(problem=str(error.without_place(text.name)))

    def _namesake(self, file: TreeFile) -> TreeFile | None:
        stems = audio_stems(file.place, self._inner_endings)
        if not self._template:
            return self._finder.namesake_of(file, stems)
        for stem in stems:
            try:
                if found := self._finder.at(_filled(self._template, TextRecord(audio=[stem]), {}), file):
                    return found
            except SpecError:  # it has a table's columns
                break
        return None

    def _records(self, text: TextFile, namesake: TreeFile | None) -> Iterator[TextRecord]:
        if text.ending in (".srt", ".vtt"):
            from . import subtitles

            return subtitles.read(text)
        if text.ending == ".textgrid":
            from . import textgrid

            return textgrid.read(text)
        if text.ending == ".stm":
            is_its_own = namesake and len(stm.recordings_in(text)) == 1
            return (self._or_namesake(record) if is_its_own else record for record in stm.read(text))
        if text.ending in _UNREADABLE:
            raise SpecError(f"{text.name}: such files cannot be read. Save it as CSV, SRT or TextGrid")
        if self._fields is not None or text.ending in tables.ENDINGS:
            return tables.read(text, self._fields or {}, has_namesake=bool(namesake))
        if namesake:
            return plain_texts.whole_text(text, like_timit=".phn" in self._tree.endings)
        if is_paperwork(text.place):
            return iter(())
        return plain_texts.keyed_lines(text) if self._are_named else iter([TextRecord()])  # which finds no audio

    def _or_namesake(self, record: TextRecord) -> TextRecord:
        """An STM often calls its recording otherwise than the file is called."""
        return record if any(map(self._tree.audio_called, record.audio)) else record._replace(audio=())

    def _audio(self, record: TextRecord, file: TreeFile, namesake: TreeFile | None, split: str | None) -> TreeFile:
        if not record.audio and namesake:
            self._claim(namesake, "transcript", file)
            return namesake
        if self._template:
            name = _filled(self._template, record if record.audio else record._replace(audio=[file.stem]), record.row)
            found = self._finder.at(name, file)
        else:
            name, told = record.audio[0] if record.audio else file.stem, None if record.splits else split

            def is_of_its_split(audio: TreeFile) -> bool:
                return not told or self._paths.of_audio(audio) in (None, told)

            found = self._finder.called(name, file, is_of_its_split) if record.audio else None
        if not found:
            self.has_unpaired = True
            raise Wrong(f"it is a text without audio: it finds no audio file {name!r}")
        return found

    def _claim(self, audio: TreeFile, span: object, file: TreeFile) -> bool:
        """Refuses what another file has claimed. Returns whether this one has before."""
        first = self._tree.claim_span(audio, span, file)
        if first and first.number != file.number:
            endings = {os.path.basename(each.name)[len(audio.stem) :] for each in (first, file)}
            ways = " or ".join(f'texts="**/*{ending}"' for ending in sorted(endings))
            way = f"Choose as in {ways}" if span == "transcript" and len(endings) > 1 else "Let texts name only one"
            raise Ambiguous(f"{audio.name} has two transcripts, {first.name} and {file.name}. {way}")
        return bool(first)

    def _paired(
        self, record: TextRecord, file: TreeFile, namesake: TreeFile | None, split: str | None
    ) -> tuple[ManifestEntry, TreeFile]:
        if record.problem:
            if namesake:
                self._finder.use(namesake)
            raise Wrong(record.problem)
        audio = self._audio(record, file, namesake, split)
        self._finder.use(audio)
        span = None if record.start is None else (record.start, record.end, record.channel, record.speaker)
        if self._claim(audio, span, file) and not span and record.row and "start" not in (self._fields or ()):
            raise Ambiguous(
                f"{file.name}, line {record.line}: {audio.name} has several rows. Which of {list(record.row)} are their"
                " times? Say so with fields={'start': COLUMN, 'end': COLUMN}. If each row is the whole file, set"
                " fields={'start': None}"
            )
        record = record._replace(text=_plain(record.text or ""), speaker=record.speaker and _plain(record.speaker))
        if not record.text and "stm_label" not in (record.more or {}):  # in an STM, that stands for silence
            raise Wrong("its text is empty")
        recording = self._labels.of(audio, is_named=bool(record.audio))
        is_whole = record.start is None
        recording = fit(record.recording) if record.recording else recording
        key = recording if is_whole else f"{recording}-{(record.start or 0) * 1000:08.0f}"
        if record.id and (key := fit(record.id)) != record.id:
            record = record._replace(more={**(record.more or {}), "id": record.id})
        entry = entry_of(record, file.name, audio, key, recording)
        return entry._replace(has_own_id=bool(record.id) or is_whole), audio

    def strays(self) -> Iterator[SplitEntry]:
        """The audio without a text. With a template, only what that could name counts."""
        literals = [part[0] + "*" * (part[1] is not None) for part in string.Formatter().parse(self._template or "{}")]
        shape = re.compile(".*".join(map(re.escape, "".join(literals).lstrip("./").split("*"))) + r"(\.\w+)?$", re.I)
        for audio in self._finder.unused():
            if shape.search(audio.place):
                self.has_unpaired = True
                entry = stray(audio, self._labels.of(audio, is_named=False))
                yield SplitEntry(self._paths.of_text(audio, is_list=False) or "train", entry)


def _plain(text: str) -> str:
    """What looks alike is spelled alike, whichever program has saved it."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def _filled(template: str, record: TextRecord, row: dict[str, Any] | None) -> str:
    name = record.audio[0]
    name = os.path.splitext(name)[0] if is_audio(name) and is_audio(template) else name
    roles = {"audio": name, "recording": record.recording or name, "id": record.id or name, "speaker": record.speaker}
    fields = {**(row or {}), **roles, "name": roles["id"]}
    try:
        return template.format_map(fields)
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        raise SpecError(f"audio={template!r} cannot be filled in: {error}. Its fields may be {list(fields)}") from None
