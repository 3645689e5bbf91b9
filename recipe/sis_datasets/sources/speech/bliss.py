"""RASR's Bliss corpus files, with the names that i6_core's `Corpus` reads from them."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from typing import Any
from xml.parsers import expat

from ...errors import DataError, NotFound
from ...transport.source import SourceFile
from .collect import Collector
from .entries import ManifestEntry, Wrong, channel_number, seconds

_SLACK = 0.00005  # times are written with four decimals
_ORTHS = ("orth", "left-context-orth", "right-context-orth")
_PARENTS = {
    "subcorpus": ("corpus", "subcorpus"),
    "include": ("corpus", "subcorpus"),
    "recording": ("corpus", "subcorpus"),
    "segment": ("recording",),
}
_SPACES = re.compile(r"[ \t\r\n]+")  # which RASR takes as one


@dataclass
class _Speakers:
    """What an element says of speakers, which those inside it inherit."""

    chosen: str | None = None
    described: dict[str | None, dict[str, str]] = field(default_factory=dict)  # under None, the default


@dataclass
class _Section:
    """A corpus, subcorpus, recording or segment whose end has not been reached."""

    tag: str
    name: str
    attributes: dict[str, str]
    line: int
    speakers: _Speakers
    entries_before: int = 0
    prefix: str = ""  # of a subcorpus's name, which is its full one
    includer: _Section | None = None  # of an included file's corpus
    orths: dict[str, str] = field(default_factory=dict)
    segments: list[_Section] = field(default_factory=list)
    has_alternatives: bool = False


class _Corpora:
    """What outlives a file: the speakers of each corpus and subcorpus, in the order in which these begin."""

    def __init__(self, into: Collector) -> None:
        self.into, self.spoke_late = into, False
        self._speakers: list[_Speakers] = []
        self._begun = 0

    def parse(self, files: list[SourceFile]) -> None:
        self._begun = 0
        for file in files:
            _File(self, file, [], ()).parse()

    def next_speakers(self) -> _Speakers:
        self._speakers += [_Speakers()] * (self._begun == len(self._speakers))
        self._begun += 1
        return self._speakers[self._begun - 1]


def parse(files: list[SourceFile], into: Collector) -> None:
    corpora = _Corpora(into)
    corpora.parse(files)
    if corpora.spoke_late:  # a speaker may be described after its segments
        into.clear()
        corpora.parse(files)


class _File:
    """:param outer: the sections around the include that names this file"""

    def __init__(self, corpora: _Corpora, file: SourceFile, outer: list[_Section], above: tuple[str, ...]) -> None:
        self._corpora, self._into, self._file, self._above = corpora, corpora.into, file, (*above, file.url)
        self._number = self._into.manifests.number(file)
        self._sections = list(outer)
        self._tags: list[str] = []
        self._text: list[str] = []
        self._description: dict[str, str] | None = None
        self._orth_depth = 0
        parser = self._parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text.append
        parser.ExternalEntityRefHandler = parser.SkippedEntityHandler = self._refuse_entity

    def parse(self) -> None:
        with self._into.manifests.open(self._file) as stream:
            try:
                while block := stream.read(1 << 16):
                    self._parser.Parse(block)
                self._parser.Parse(b"", True)
            except (expat.ExpatError, LookupError, ValueError) as error:
                raise DataError(f"it is not well-formed XML: {error}") from None

    def _wrong(self, cause: str) -> DataError:
        return DataError(f"{self._file.url}, line {self._parser.CurrentLineNumber}: {cause}")

    def _refuse_entity(self, *_: Any) -> Any:
        raise self._wrong("it uses an external entity, and those are never resolved")

    def _required(self, attributes: dict[str, str], name: str) -> str:
        if name not in attributes:
            raise self._wrong(f"<{self._tags[-1]}> lacks the attribute {name}")
        return attributes[name]

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        parent = self._tags[-1] if self._tags else None
        self._tags.append(tag)
        if self._orth_depth:  # as in RASR, marks such as <noise> give their text
            self._sections[-1].has_alternatives |= tag == "alternatives"
            return
        self._text.clear()
        if (parent is None) != (tag == "corpus") or (tag in _PARENTS and parent not in _PARENTS[tag]):
            raise self._wrong(
                f"in a Bliss corpus, <{tag}> cannot be " + (f"inside <{parent}>" if parent else "the root")
            )
        if tag in _ORTHS and parent == "segment":
            self._orth_depth = len(self._tags)
        elif tag == "include":
            self._include(self._required(attributes, "file"))
        elif tag == "corpus" or tag in _PARENTS:
            self._begin(tag, attributes)
        elif tag == "speaker" and parent == self._sections[-1].tag:
            self._speakers_of(self._sections[-1]).chosen = self._required(attributes, "name")
        elif tag == "speaker-description":
            self._describe(attributes.get("name"))

    def _begin(self, tag: str, attributes: dict[str, str]) -> None:
        line, outer = self._parser.CurrentLineNumber, self._sections[-1] if self._sections else None
        if outer and tag == "segment":
            name = attributes.get("name", str(len(outer.segments) + 1))
            self._sections.append(_Section(tag, name, attributes, line, _Speakers()))
            return
        name = self._required(attributes, "name")
        if tag == "recording":
            self._required(attributes, "audio")
            self._sections.append(_Section(tag, name, attributes, line, _Speakers()))
            return
        section = _Section(tag, name, attributes, line, self._corpora.next_speakers(), len(self._into))
        if outer and tag == "corpus":
            section.name, section.prefix, section.includer = outer.name, outer.prefix, outer
        elif outer:
            # i6_core puts the subcorpora of an included file beside the section that includes it.
            section.prefix = outer.prefix if outer.includer else f"{outer.name}/"
            section.name = section.prefix + name
        self._sections.append(section)

    def _speakers_of(self, section: _Section) -> _Speakers:
        """To be changed."""
        self._corpora.spoke_late |= section.tag.endswith("corpus") and len(self._into) > section.entries_before
        return section.speakers

    def _describe(self, name: str | None) -> None:
        section = self._sections[-1]
        while name and section.includer:
            section = section.includer
        self._description = self._speakers_of(section).described[name] = {}
        if section.tag == "segment":
            section.speakers.chosen = name

    def _include(self, name: str) -> None:
        file = self._into.manifests.beside(self._file, name)
        if not file:
            raise NotFound(str(self._wrong(f"there is no file {name!r} to include")))
        if file.url in self._above or len(self._above) > 50:
            raise self._wrong(f"{name!r} includes itself")
        _File(self._corpora, file, self._sections, self._above).parse()

    def _end(self, tag: str) -> None:
        if self._orth_depth == len(self._tags):
            self._orth_depth = 0
            self._sections[-1].orths[tag] = _SPACES.sub(" ", "".join(self._text).strip())
        self._tags.pop()
        if self._orth_depth:
            return
        if tag == "speaker-description":
            self._description = None
        elif self._description is not None:
            self._description[tag] = "".join(self._text).strip()
        elif tag == "segment":
            segment = self._sections.pop()
            self._sections[-1].segments.append(segment)
        elif tag in ("recording", "subcorpus", "corpus"):
            for segment in self._sections[-1].segments:
                self._into.add(self._entry(segment))
            self._sections.pop()

    def _entry(self, segment: _Section) -> ManifestEntry:
        corpus, recording = self._sections[-2:]
        place = self._number, segment.line, f"{corpus.name}/{recording.name}/{segment.name}"
        try:
            if segment.has_alternatives:
                raise Wrong("its <orth> has <alternatives>, and a row has one text")
            start = seconds(segment.attributes.get("start", 0), "start")
            end = seconds(segment.attributes.get("end", math.inf), "end")
            channels = [channel_number(segment.attributes["track"].strip())] if "track" in segment.attributes else None
        except Wrong as error:
            return ManifestEntry(*place, problem=str(error))
        speaker, description = _speaker([segment, *reversed(self._sections)])
        more = {key if key == "gender" else f"speaker_{key}": value for key, value in description.items()}
        more |= {key.replace("-", "_"): text for key, text in segment.orths.items() if key != "orth"}
        tracks, text = [(recording.attributes["audio"], channels)], segment.orths.get("orth")
        stop = None if end == math.inf else end
        return ManifestEntry(*place, recording.name, tracks, start, stop, speaker, text, channels, more, _SLACK)


def _speaker(inside_out: list[_Section]) -> tuple[str | None, dict[str, str]]:
    name = None
    for section in inside_out:
        name = name or section.speakers.chosen
    for section in inside_out:
        if name in section.speakers.described:
            return name, section.speakers.described[name]
    return name, {}
