"""Anyone's own recordings and transcripts."""

from __future__ import annotations

import os
import re
import string
from collections.abc import Callable, Iterator
from typing import Any

from ....errors import Ambiguous, SpecError
from ....plan.patterns import Glob, expand_braces, splits_named_by
from ....spec import Spec
from ...base import Planning
from ..entries import ManifestEntry, Wrong
from . import plain_texts, stm, tables
from .labels import Labels, fit
from .layout import CorpusLayout, SplitEntry, entry_of, opened, stray
from .matching import AudioFinder
from .names import TRANSCRIPT_ENDINGS, is_audio, is_paperwork
from .records import TextFile, TextRecord
from .tree import AUDIO, TEXT, FileTree, TreeFile

_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".docx", ".pdf", ".eaf", ".trs", ".xml")


class OwnLayout(CorpusLayout):
    """:param split: of all its rows, where `data_files` says so"""

    def __init__(self, spec: Spec, split: str | None) -> None:
        super().__init__(spec)
        options, self._split = spec.source_options, split
        texts = options.get("texts")
        given = [] if texts is None else [texts] if isinstance(texts, str) else list(texts)
        self._globs = [Glob(each.removeprefix("./").lower()) for pattern in given for each in expand_braces(pattern)]
        self._template: str | None = options.get("audio")
        self._fields = options.get("fields")
        self.purpose = given
        endings = f"a file of its name that ends in {', '.join(TRANSCRIPT_ENDINGS)}, unless texts names others"
        self.sought = f"audio and texts={texts!r}" if given else f"audio, each with {endings}"

    def _matches(self, below: str) -> bool:
        return any(glob.matches(each.lower()) for glob in self._globs for each in (below, f"{below}.gz"))

    def kind_of(self, place: str, below: str) -> str | None:
        if is_audio(place):
            return AUDIO
        if self._globs:  # also below the one folder into which an archive may unpack
            return TEXT if self._matches(below) or self._matches(below.partition("/")[2]) else None
        return TEXT if os.path.splitext(place)[1].lower() in TRANSCRIPT_ENDINGS else None

    def _texts(self, tree: FileTree) -> Iterator[TreeFile]:
        if not self._globs:
            return tree.files(TEXT)
        is_at_root = any(self._matches(file.place.removeprefix(tree.root)) for file in tree.files(TEXT))
        start = tree.root if is_at_root else tree.top
        return (file for file in tree.files(TEXT) if self._matches(file.place.removeprefix(start)))

    def _on_pairing(self, tree: FileTree) -> str:
        unread = [tree.examples[ending] for ending in tables.ENDINGS if ending in tree.examples and not self._globs]
        example = f", as {unread[0]} may" if unread else ""
        return (
            f"If one file holds the texts of many recordings{example}, name it in texts. Where the audio lies is said"
            ' as in audio="wav/{recording}.wav". The builder "audiofolder" reads audio alone'
        )

    def entries(self, tree: FileTree, planning: Planning) -> Iterator[SplitEntry]:
        if not any(self._texts(tree)):
            raise SpecError(f"{tree.root}: found no transcripts. Looked for {self.sought}. {tree.contents()}")
        split_of, pairing = self._splitting(tree), _Pairing(tree, self._template, self._fields, bool(self._globs))
        advice = self._on_pairing(tree)
        for file, text in opened(self._texts(tree), planning):
            split = split_of(file)
            for entry, rank in pairing.entries(file, text):
                self.splits[split], self.advice = None, advice if pairing.lacks_audio else ""
                if not self.asked or split in self.asked:
                    yield SplitEntry(split, entry, rank)
        for audio, entry in pairing.strays():
            split = split_of(audio) if split_of(audio) in self.splits else next(iter(self.splits), "train")
            self.splits[split], self.advice = None, advice
            if not self.asked or split in self.asked:
                yield SplitEntry(split, entry)

    def _splitting(self, tree: FileTree) -> Callable[[TreeFile], str]:
        """By folders such as ``dev/``, or by the files' names if each of them tells. The rest is ``train``."""

        def told(file: TreeFile, by_name: bool) -> str | None:
            splits = splits_named_by(file.place.removeprefix(tree.top), by_name=by_name)
            return splits[0] if len(splits) == 1 else None

        if stated := self._split:
            return lambda file: stated
        by_name = False
        if not any(splits_named_by(folder.removeprefix(tree.top), by_name=False) for folder in tree.folders[TEXT]):
            named = {told(file, True) for file in self._texts(tree) if not is_paperwork(file.place)}
            by_name = None not in named and len(named) > 1
        return lambda file: told(file, by_name) or "train"


class _Pairing:
    """Gives each record its audio and its id."""

    def __init__(self, tree: FileTree, template: str | None, fields: tables.Fields | None, are_named: bool) -> None:
        self._tree, self._template, self._fields, self._are_named = tree, template, fields, are_named
        self._finder, self._labels = AudioFinder(tree), Labels(tree)
        self._transcript_of: dict[int, int] = {}  # by the files' numbers
        self.lacks_audio = False

    def entries(self, file: TreeFile, text: TextFile) -> Iterator[tuple[ManifestEntry, int]]:
        try:
            namesake = self._namesake(file)
        except Wrong as error:
            raise Ambiguous(f'{file.name}: {error}. Choose as in audio="{{recording}}.wav"') from None
        for record in self._records(text, namesake):
            try:
                yield self._entry(record, file, namesake)
            except Wrong as error:
                key = record.id or next(iter(record.audio), None)
                yield ManifestEntry(file.name, record.line, key, problem=str(error)), 0

    def _namesake(self, file: TreeFile) -> TreeFile | None:
        if not self._template:
            return self._finder.namesake_of(file)
        for stem in (file.stem, os.path.splitext(file.stem)[0]):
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
        if text.ending in _SPREADSHEETS:
            raise SpecError(f"{text.name}: such files cannot be read. Save it as CSV, SRT or TextGrid")
        if self._fields is not None or text.ending in tables.ENDINGS:
            return tables.read(text, self._fields or {}, has_namesake=bool(namesake))
        if namesake or (not self._are_named and not is_paperwork(text.place)):
            return plain_texts.whole_text(text)
        return iter(()) if is_paperwork(text.place) else plain_texts.keyed_lines(text)

    def _or_namesake(self, record: TextRecord) -> TextRecord:
        """An STM often calls its recording otherwise than the file is called."""
        return record if any(map(self._tree.audio_called, record.audio)) else record._replace(audio=())

    def _audio(self, record: TextRecord, file: TreeFile, namesake: TreeFile | None) -> TreeFile:
        if not record.audio and namesake:
            first = self._transcript_of.setdefault(namesake.number, file.number)
            if first != file.number:
                raise Ambiguous(
                    f"{namesake.name} has two transcripts, {self._tree.numbered(first).name} and {file.name}. Choose as"
                    f' in texts="**/*{os.path.splitext(file.name)[1]}"'
                )
            return namesake
        if self._template:
            name = _filled(self._template, record if record.audio else record._replace(audio=[file.stem]), record.row)
            found = self._finder.at(name, file)
        else:
            name = record.audio[0] if record.audio else file.stem
            found = self._finder.called(name, file) if record.audio else None
        if not found:
            self.lacks_audio = True
            raise Wrong(f"it is a text without audio: there is no audio file {name!r}")
        return found

    def _entry(self, record: TextRecord, file: TreeFile, namesake: TreeFile | None) -> tuple[ManifestEntry, int]:
        if record.problem:
            if namesake:
                self._finder.use(namesake)
            raise Wrong(record.problem)
        audio = self._audio(record, file, namesake)
        self._finder.use(audio)
        record = record._replace(text=" ".join((record.text or "").split()))
        if not record.text and "stm_label" not in (record.more or {}):  # in an STM, that stands for silence
            raise Wrong("its text is empty")
        recording = self._labels.of(audio, is_named=bool(record.audio))
        is_whole = record.start is None
        recording = fit(record.recording) if record.recording else recording
        key = recording if is_whole else f"{recording}-{(record.start or 0) * 1000:08.0f}"
        if record.id and (key := fit(record.id)) != record.id:
            record = record._replace(more={**(record.more or {}), "id": record.id})
        entry = entry_of(record, file.name, audio, key, recording)
        return entry._replace(has_own_id=bool(record.id) or is_whole), audio.rank

    def strays(self) -> Iterator[tuple[TreeFile, ManifestEntry]]:
        """The audio without a text. With a template, only what that could name counts."""
        literals = [part[0] + "*" * (part[1] is not None) for part in string.Formatter().parse(self._template or "{}")]
        shape = re.compile(".*".join(map(re.escape, "".join(literals).lstrip("./").split("*"))) + r"(\.\w+)?$", re.I)
        for audio in self._finder.unused():
            if shape.search(audio.place):
                yield audio, stray(audio, self._labels.of(audio, is_named=False))


def _filled(template: str, record: TextRecord, row: dict[str, Any] | None) -> str:
    name = record.audio[0]
    roles = {"audio": name, "recording": record.recording or name, "id": record.id or name, "speaker": record.speaker}
    fields = {**(row or {}), **roles, "name": roles["id"]}
    try:
        return template.format_map(fields)
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        raise SpecError(f"audio={template!r} cannot be filled in: {error}. Its fields may be {list(fields)}") from None
