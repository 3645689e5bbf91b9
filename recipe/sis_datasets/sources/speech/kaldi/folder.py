"""A Kaldi data folder: ``wav.scp``, joined with the files beside it that say more about its utterances."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .... import formats
from ....columns import buffers
from ....errors import SpecError
from ....transport.source import SourceFile
from ..entries import MAX_SECONDS, problem_of_times
from .lines import KeyedFile, Records, first_alike, positions
from .segments import NO_CHANNEL, NO_END, SegmentTimes

NONE = -1  # as a record's number
_TEXTS = ("recording", "speaker", "text", "gender", "language")


@dataclass
class Utterances:
    """By column. For a text it has the number of a record: `id` and `recording` are its key, the others its value."""

    manifest: np.ndarray
    line: np.ndarray
    id: np.ndarray
    problem: np.ndarray  # its index in the split's problems. Such a row is left out, and has nothing of what follows
    recording: np.ndarray  # whose value is the audio's location
    speaker: np.ndarray
    text: np.ndarray
    gender: np.ndarray
    language: np.ndarray
    start: np.ndarray
    end: np.ndarray
    channel: np.ndarray

    @classmethod
    def of(cls, file: KeyedFile, rows: np.ndarray) -> Utterances:
        """For these records of a file, with nothing but their ids."""
        unset = {name: np.full(len(rows), NONE, np.int32) for name in ("problem", *_TEXTS)}
        whole, ids = SegmentTimes.whole(len(rows)), (rows + file.records.start).astype(np.int32)
        manifests = np.full(len(rows), file.manifest, np.int32)
        return cls(
            manifests, file.places[rows], ids, start=whole.starts, end=whole.ends, channel=whole.channels, **unset
        )

    @classmethod
    def joined(cls, parts: list[Utterances]) -> Utterances:
        if len(parts := [part for part in parts if len(part.id)] or parts[:1]) == 1:
            return parts[0]
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


class DataFolder:
    """:param problems: of the split so far. Those of this folder are added"""

    def __init__(self, scp: SourceFile, records: Records, problems: list[str]) -> None:
        self._scp, self._records, self._problems = scp, records, problems
        self._manifests = records.manifests
        self._audio = records.read(scp)
        self._text, self._speaker, self._gender, self._language = (
            records.read(self._beside(name)) for name in ("text", "utt2spk", "spk2gender", "utt2lang")
        )
        segments = self._beside("segments")
        self._segments = records.read(segments, SegmentTimes.of) if segments else None

    def _beside(self, name: str) -> SourceFile | None:
        endings = ("",) if formats.follows_0_2() else ("", ".gz", ".bz2", ".xz", ".zst")
        return next(filter(None, (self._manifests.beside(self._scp, name + ending) for ending in endings)), None)

    def parts(self) -> Iterator[Utterances]:
        """The utterances, and then as bad rows the lines that none of them has taken."""
        keys, listed = self._records.keys, self._segments or self._audio
        rows, ids = Utterances.of(listed, np.arange(len(listed.records))), keys[listed.records]
        if self._segments:
            times = SegmentTimes.joined(self._segments.more)
            self._segments.more.clear()
            rows.start, rows.end, rows.channel = times[:3]
            self._refuse(rows, np.isin(rows.line, list(times.problems)), lambda at: times.problems[rows.line[at]])
        rows.recording = self._found(self._records.values[listed.records] if self._segments else ids, self._audio)
        rows.text, rows.speaker, rows.language = (
            self._found(ids, f) for f in (self._text, self._speaker, self._language)
        )
        if self._gender.records:
            is_readable = ~_is_garbled(rows.speaker, self._speaker)
            speakers = self._records.values.take(np.where(is_readable, rows.speaker, NONE))
            rows.gender = self._found(speakers, self._gender)
        is_taken = np.zeros(len(self._text.records), bool)
        is_taken[rows.text[rows.text != NONE] - self._text.records.start] = True

        self._check(rows, listed)
        yield rows
        for file in (self._text, self._speaker, self._gender, self._language, *[self._audio] * bool(self._segments)):
            yield self._repeats(file)
        if not is_taken.all():
            unused = np.flatnonzero(~is_taken[first_alike(keys[self._text.records])])
            yield self._left_out(self._text, unused, lambda at: "it is a text without audio")

    def _found(self, wanted: pa.Array, file: KeyedFile) -> np.ndarray:
        found = positions(wanted, self._records.keys[file.records])
        return np.where(found < 0, NONE, found + file.records.start).astype(np.int32)

    def _place(self, record: int, file: KeyedFile) -> str:
        return self._manifests.place(file.manifest, int(file.places[record - file.records.start]))

    def _refuse(self, rows: Utterances, which: np.ndarray, problem: Callable[[int], str]) -> None:
        """A row keeps its first problem."""
        new = np.flatnonzero(which & (rows.problem == NONE))
        rows.problem[new] = len(self._problems) + np.arange(len(new))
        self._problems += map(problem, new.tolist())

    def _refuse_garbled(self, rows: Utterances, records: np.ndarray, file: KeyedFile) -> None:
        self._refuse(rows, _is_garbled(records, file), lambda at: f"{self._place(records[at], file)} is not UTF-8")

    def _check(self, rows: Utterances, listed: KeyedFile) -> None:
        self._refuse_garbled(rows, rows.recording, self._audio)
        self._check_locations(rows, listed)
        self._refuse_garbled(rows, rows.gender, self._gender)
        self._refuse_garbled(rows, rows.language, self._language)
        self._refuse_garbled(rows, rows.speaker, self._speaker)
        self._refuse_garbled(rows, rows.text, self._text)

        start, end = rows.start, rows.end
        in_order = (start >= 0) & (start < MAX_SECONDS) & ((end == NO_END) | ((start < end) & (end < MAX_SECONDS)))
        self._refuse(rows, ~in_order, lambda at: str(problem_of_times(float(start[at]), float(end[at]))))

        left_out = rows.problem != NONE
        for name in _TEXTS:
            getattr(rows, name)[left_out] = NONE
        rows.start[left_out], rows.end[left_out], rows.channel[left_out] = 0, NO_END, NO_CHANNEL

    def _check_locations(self, rows: Utterances, listed: KeyedFile) -> None:
        locations = self._records.values[self._audio.records]
        names = (self._records.values if self._segments else self._records.keys)[listed.records]
        is_named = _of_records(np.diff(buffers.offsets_of(locations)) > 0, rows.recording, self._audio)
        lacking = f"it has no audio: {self._scp.name} names none for the recording"
        self._refuse(rows, ~is_named, lambda at: f"{lacking} {names[at].as_py()!r}")

        in_archive = buffers.unpack(pc.match_substring_regex(locations, r"\.ark:\d+$"), 1)
        for record in rows.recording[_of_records(in_archive, rows.recording, self._audio) & (rows.problem == NONE)]:
            location = locations[record - self._audio.records.start].as_py()
            raise SpecError(
                f"{self._place(record, self._audio)}: audio inside a Kaldi archive cannot be read."
                f" Use `wav-copy {location} - |`"
            )

    def _repeats(self, file: KeyedFile) -> Utterances:
        """A line of the smaller files may be there twice, if it says the same."""
        firsts = first_alike(self._records.keys[file.records])
        later = np.flatnonzero(firsts != np.arange(len(firsts)))
        if file is not self._text and file is not self._audio and len(later):
            now, before = (self._records.values.take(each + file.records.start) for each in (later, firsts[later]))
            later = later[~buffers.unpack(pc.equal(now, before), 1)]
        return self._left_out(file, later, lambda at: f"its id is repeated from line {file.places[firsts[later[at]]]}")

    def _left_out(self, file: KeyedFile, lines: np.ndarray, problem: Callable[[int], str]) -> Utterances:
        rows = Utterances.of(file, lines)
        self._refuse(rows, np.ones(len(lines), bool), problem)
        return rows


def _of_records(flags: np.ndarray, records: np.ndarray, file: KeyedFile) -> np.ndarray:
    """:param flags: one for each record of the file. `NONE` gets False"""
    return np.append(flags, False).astype(bool)[np.where(records == NONE, -1, records - file.records.start)]


def _is_garbled(records: np.ndarray, file: KeyedFile) -> np.ndarray:
    return _of_records(file.garbled, records, file) if file.garbled.any() else np.zeros(len(records), bool)
