"""Reads a published corpus by its description."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ....errors import Ambiguous, NotFound, SpecError
from ....spec import Spec
from ...base import Planning
from ..entries import ManifestEntry, Wrong
from .labels import split_name
from .layout import CorpusLayout, SplitEntry, entry_of, opened, stray
from .matching import AudioFinder
from .records import RecordReader, TextFile, TextRecord
from .tree import AUDIO, SPEAKERS, TEXT, FileTree, TreeFile

log = logging.getLogger("sis_datasets")

NO_AUDIO, NO_TEXT, EMPTY_FILE, ALWAYS = "no audio", "no text", "empty file", "always"
_LONGEST_MATCH = 300  # characters, which spares the search a deep folder's path
_EMPTY_TEXT = "the release has an empty text for it"


class Defect(NamedTuple):
    """Rows of a release that are known to be unusable."""

    reason: str
    when: str
    where: str = ""  # a regular expression, sought in the path of the row's file and then ``#`` and its id


@dataclass(frozen=True)
class CorpusDescription:
    """
    The regular expressions match the end of a file's path, as it lies unpacked. Their groups ``split`` and ``name``
    tell its part, and what the job's `name` chooses by.
    """

    sought: str
    texts: str
    audio: str
    records: RecordReader
    speakers: str | None = None
    speaker_facts: Callable[[TextFile], Iterator[tuple[str, dict[str, Any]]]] | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)  # that are the same in all rows
    on_request: Sequence[str] = ()  # splits
    default_name: str | None = None  # where the names overlap
    shares_audio: bool = False  # with splits or languages whose texts may not be there
    defects: Sequence[Defect] = ()
    same_place: tuple[str, str] | None = None  # a regular expression, and the place that it stands for
    folder: str | None = None  # that only this corpus unpacks to
    sign: str = ""  # what the audio's path also has where the folder is certainly this corpus
    advice: str = ""

    def is_folder(self, name: str) -> bool:
        return bool(self.folder and re.fullmatch(self.folder, name))

    def match(self, kind: str, place: str) -> re.Match[str] | None:
        pattern = {TEXT: self.texts, AUDIO: self.audio, SPEAKERS: self.speakers}[kind]
        return re.search(f"/(?:{pattern})$", place[-_LONGEST_MATCH:]) if pattern else None


class PublishedLayout(CorpusLayout):
    def __init__(self, description: CorpusDescription, spec: Spec, *, is_bare: bool) -> None:
        """:param is_bare: the spec does not name the corpus"""
        super().__init__(spec)
        self._about, self._name = description, spec.name or description.default_name
        self._names: dict[str, None] = {}
        self._is_named, self._is_bare = bool(spec.name), is_bare
        self.purpose = description.texts, description.speakers

    def sought(self) -> str:
        named = f" of {self._name!r}, among {list(self._names)}" if self._is_named else ""
        return self._about.sought + named

    def place_of(self, place: str) -> str:
        place = super().place_of(place)
        return re.sub(*self._about.same_place, place) if self._about.same_place else place

    def kind_of(self, place: str, below: str) -> str | None:
        return next((kind for kind in (AUDIO, TEXT, SPEAKERS) if self._about.match(kind, place)), None)

    def _groups(self, place: str) -> tuple[str | None, str | None]:
        """The split and the name."""
        found = self._about.match(AUDIO, place) or self._about.match(TEXT, place)
        groups = found.groupdict() if found else {}
        return groups.get("split") and split_name(groups["split"]), groups.get("name")

    def is_wanted(self, place: str) -> bool:
        split, name = self._groups(place)
        if name:
            self._names[name] = None
            if self._name not in (None, name):
                return False
        if split:
            self.splits[split] = None
        return not (split and self.asked) or split in self.asked

    def needs_archive(self, name: str, first_audio: str) -> bool:
        if not self._about.match(AUDIO, first_audio):
            is_ours = any(map(self._about.is_folder, first_audio.split("/")))
            if self._is_bare and not is_ours:
                raise SpecError(f"{name} is of another corpus than the rest. Give the builder's name, with data_dir")
            return is_ours
        split, language = self._groups(first_audio)
        is_one_part = split == split_name(name.partition(".")[0])
        is_other_language = self._is_named and language not in (None, self._name) and f"{language}." in name
        return self.is_wanted(first_audio) or not (is_one_part or is_other_language)

    def _takes(self, split: str) -> bool:
        self.splits[split] = None
        return split in self.asked if self.asked else split not in self._about.on_request

    def entries(self, tree: FileTree, planning: Planning) -> Iterator[SplitEntry]:
        if self._is_named and self._name not in self._names:
            others = f"only {list(self._names)}" if self._names else "and needs none. Its parts are chosen with split"
            raise NotFound(f"the corpus has no {self._name!r} for name to choose, {others}")
        finder, about, first_split = AudioFinder(tree), self._about, None
        speakers = self._speakers(tree, planning)
        self._refuse_copies(tree)
        for file, text in opened(tree.files(TEXT), planning):
            own_split = self._groups(file.place)[0] or "train"
            for record in about.records(text):
                splits = list(filter(self._takes, [own_split] if record.splits is None else record.splits))
                if splits or not about.shares_audio:  # also for the rest, whose audio then is no stray
                    entry, rank = self._entry(record, file, finder, speakers)
                    yield from (SplitEntry(split, entry, rank) for split in splits)
                    first_split = first_split or next(iter(splits), None)
        for audio in () if about.shares_audio else finder.unused():
            # Of a folder that all splits share, strays are known only once all tables are read.
            split = self._groups(audio.place)[0] or (None if self.asked and len(self.splits) > 1 else first_split)
            if split and self._takes(split):
                dropped = self._defect((NO_TEXT, ALWAYS, *[EMPTY_FILE] * (not audio.size)), audio, audio.stem)
                self.advice = self.advice if dropped else about.advice
                yield SplitEntry(split, stray(audio, audio.stem)._replace(dropped=dropped))
        if left := not self.asked and [split for split in self.splits if split in about.on_request]:
            log.warning("the splits %s are read only where split names them", left)

    def _refuse_copies(self, tree: FileTree) -> None:
        seen: dict[object, str] = {}
        for file in tree.files(TEXT):
            key = self._groups(file.place), file.place.rpartition("/")[2]
            if seen.setdefault(key, file.name) != file.name:
                raise Ambiguous(f"{seen[key]} and {file.name} are of two copies or releases. Give data_dir one of them")

    def _speakers(self, tree: FileTree, planning: Planning) -> dict[str, dict[str, Any]]:
        read = self._about.speaker_facts
        return dict(pair for _, text in opened(tree.files(SPEAKERS), planning) if read for pair in read(text))

    def _defect(self, states: Sequence[str], file: TreeFile, key: str | None) -> str | None:
        known = (each for each in self._about.defects if each.when in states)
        return next((each.reason for each in known if re.search(each.where, f"{file.place}#{key}")), None)

    def _entry(
        self, record: TextRecord, file: TreeFile, finder: AudioFinder, speakers: Mapping[str, dict[str, Any]]
    ) -> tuple[ManifestEntry, int]:
        left_out = ManifestEntry(file.name, record.line, record.id, problem=record.problem)
        names = [name.replace("{name}", self._name or "") for name in record.audio]
        try:
            audio = next(filter(None, (finder.called(name, file, self._is_beside(file)) for name in names)), None)
        except Wrong as error:
            return left_out._replace(problem=str(error)), 0
        if audio:
            finder.use(audio)
        if record.problem:
            return left_out, 0
        key = record.id or (audio.stem if audio else names[0])
        states = [ALWAYS, *([NO_AUDIO] if not audio else [] if audio.size else [EMPTY_FILE])]
        if dropped := record.dropped or self._defect(states, file, key) or (None if record.text else _EMPTY_TEXT):
            return left_out._replace(id=key, dropped=dropped), 0
        if not audio:
            self.advice = self._about.advice
            return left_out._replace(id=key, problem=f"it is a text without audio: there is no {names[0]}"), 0
        more = {**speakers.get(record.speaker or "", {}), **self._about.columns, **(record.more or {})}
        return entry_of(record._replace(more=more), file.name, audio, key, record.recording or key), audio.rank

    def _is_beside(self, text: TreeFile) -> Callable[[TreeFile], bool]:
        """Whether audio is of the text's split and language, as far as their paths tell."""

        def fits(audio: TreeFile) -> bool:
            pairs = zip(self._groups(text.place), self._groups(audio.place))
            return all(None in pair or pair[0] == pair[1] for pair in pairs)

        return fits
