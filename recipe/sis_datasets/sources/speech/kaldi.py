"""A Kaldi data folder: ``wav.scp``, and the files beside it that say more about its utterances."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from ...errors import SpecError
from ...transport.source import SourceFile
from .collect import Collector
from .entries import COMMAND, ManifestEntry, Wrong, channel_number, seconds

_JOINED_AT_ONCE = 4096
_ARCHIVE = re.compile(r"\.ark:\d+$")


def parse(files: list[SourceFile], into: Collector) -> None:
    for file in files:
        _DataFolder(file, into).parse()


class _Keyed:
    """A file whose lines are a key and a value. A record is those two and the line's number."""

    def __init__(self, file: SourceFile | None, into: Collector) -> None:
        self.heap = into.heap()
        self.number = into.manifests.number(file) if file else -1
        for line, content in into.manifests.lines(file) if file else ():
            key, *value = content.split(None, 1)  # as bytes, so that only ASCII spaces separate
            try:
                self.heap.add((key.decode(), value[0].decode() if value else "", line))
            except UnicodeError:
                self.heap.add((key.decode(errors="replace"), None, line))

    def value(self, record: Any, into: Collector) -> str | None:
        if record and record[1] is None:
            raise Wrong(f"{into.manifests.place(self.number, record[2])} is not UTF-8")
        return record[1] if record else None


class _DataFolder:
    def __init__(self, scp: SourceFile, into: Collector) -> None:
        self._into, self._scp = into, scp
        self._audio = _Keyed(scp, into)
        self._text, self._speaker, self._gender, self._language = (
            _Keyed(into.manifests.beside(scp, name), into) for name in ("text", "utt2spk", "spk2gender", "utt2lang")
        )

    def parse(self) -> None:
        segments = self._into.manifests.beside(self._scp, "segments")
        utterances = self._segments(segments) if segments else self._recordings()
        while some := list(islice(utterances, _JOINED_AT_ONCE)):
            self._join(some)
        self._leftovers([self._text, self._speaker, self._gender, self._language, *[self._audio] * bool(segments)])

    def _recordings(self) -> Iterator[ManifestEntry]:
        records = self._audio.heap.take(np.arange(len(self._audio.heap)))
        return (ManifestEntry(self._audio.number, line, key, key, [("", None)]) for key, _, line in records)

    def _segments(self, file: SourceFile) -> Iterator[ManifestEntry]:
        number = self._into.manifests.number(file)
        for line, content in self._into.manifests.lines(file):
            key, *fields = content.split()
            try:
                if len(fields) not in (3, 4):
                    raise Wrong(f"it has {len(fields) + 1} fields, and not utterance, recording, start, end [channel]")
                start, end = seconds(fields[1].decode(), "start"), seconds(fields[2].decode(), "end")
                channels = [channel_number(fields[3].decode())] if len(fields) == 4 else None
                tracks = [("", channels)]
                yield ManifestEntry(
                    number, line, key.decode(), fields[0].decode(), tracks, start, None if end == -1 else end
                )
            except (Wrong, UnicodeError) as error:
                problem = "it is not UTF-8" if isinstance(error, UnicodeError) else str(error)
                yield ManifestEntry(number, line, key.decode(errors="replace"), problem=problem)

    def _join(self, entries: list[ManifestEntry]) -> None:
        into, ids = self._into, [entry.id or "" for entry in entries]
        audios = self._audio.heap.find([entry.recording or "" for entry in entries])
        texts, speakers, languages = (file.heap.find(ids) for file in (self._text, self._speaker, self._language))
        genders = self._gender.heap.find([record and record[1] or "" for record in speakers])
        for entry, audio, text, speaker, gender, language in zip(entries, audios, texts, speakers, genders, languages):
            try:
                if entry.problem:
                    raise Wrong(entry.problem)
                channels = entry.tracks[0][1]
                tracks = [(self._location(entry, audio), channels)]
                more = {"gender": self._gender.value(gender, into)} if gender else {}
                if language:
                    more["language"] = self._language.value(language, into)
                speaker, text = self._speaker.value(speaker, into), self._text.value(text, into)
                into.add(entry._replace(tracks=tracks, speaker=speaker, text=text, channels=channels, more=more))
            except Wrong as error:
                into.add(entry._replace(problem=str(error)))

    def _location(self, entry: ManifestEntry, record: Any) -> str:
        location = self._audio.value(record, self._into)
        if not location:
            raise Wrong(f"it has no audio: {self._scp.name} names none for the recording {entry.recording!r}")
        if location.endswith("|"):
            return COMMAND + location[:-1].rstrip()
        if ":" in location and _ARCHIVE.search(location):
            place = self._into.manifests.place(self._audio.number, record[2])
            raise SpecError(f"{place}: audio inside a Kaldi archive cannot be read. Use `wav-copy {location} - |`")
        return location

    def _leftovers(self, files: list[_Keyed]) -> None:
        """The lines that no row has taken, as bad rows."""
        for file in files:
            for (key, value, line), first in file.heap.repeats():
                if file is self._text or file is self._audio or value != first[1]:
                    self._into.add(
                        ManifestEntry(file.number, line, key, problem=f"its id is repeated from line {first[2]}")
                    )
        texts = self._text.heap
        for key, _, line in texts.take(np.flatnonzero(~texts.found[texts.firsts()])):
            self._into.add(ManifestEntry(self._text.number, line, key, problem="it is a text without audio"))
