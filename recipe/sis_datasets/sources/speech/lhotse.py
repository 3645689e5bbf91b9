"""lhotse's cuts, or its recordings with their supervisions. A row is a supervision."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

from ...errors import SpecError
from ...transport.source import SourceFile
from .collect import Collector
from .entries import COMMAND, ManifestEntry, Track, Wrong, channel_number, further, name_or_none, seconds

log = logging.getLogger("sis_datasets")

_JOINED_AT_ONCE = 4096
_CUTS = ("MonoCut", "MultiCut", "Cut")  # the last is MonoCut's name before lhotse 0.8
_ALIGNED = ("symbol", "start", "duration", "score")
_ROUNDING = 0.001  # seconds. lhotse rounds times to samples as it cuts
_MALFORMED = (KeyError, TypeError, AttributeError)

Sources = list[tuple[str, list[int]]]  # a recording's locations, each with its channels


class _ManifestLine(NamedTuple):
    manifest: int
    line: int


def parse(files: list[SourceFile], into: Collector) -> None:
    kinds = [_kind_of(file, into) for file in files]
    if "supervisions" in kinds and "recordings" not in kinds:
        raise SpecError(
            f"{files[kinds.index('supervisions')].url} holds supervisions. Add their recordings to data_files"
        )
    if "recordings" in kinds and "supervisions" not in kinds:
        raise SpecError(
            f"{files[kinds.index('recordings')].url} holds recordings. Add their supervisions to data_files"
        )
    reader = _CutReader(into)
    if "cuts" in kinds:
        into.on_repeat = _shared
    for file in (file for file, kind in zip(files, kinds) if kind == "recordings"):
        reader.recordings(file)
    for file, kind in zip(files, kinds):
        if kind != "recordings":
            (reader.cuts if kind == "cuts" else reader.supervisions)(file)
    reader.repeated_recordings()


def _shared(entry: ManifestEntry, earlier: list[ManifestEntry]) -> ManifestEntry | None:
    """Cuts that overlap share a supervision, and so do the cuts that `to_mono` makes of one."""
    first = earlier[0]
    is_near = max(abs(entry.start - first.start), abs((entry.end or 0) - (first.end or 0))) < _ROUNDING
    if not is_near or (entry.text, entry.speaker) != (first.text, first.speaker):
        return entry
    if any(list(other.channels or ()) == list(entry.channels or ()) for other in earlier):
        return None
    return entry._replace(id="-".join(map(str, [entry.id, *(entry.channels or ())])))


def _kind_of(file: SourceFile, into: Collector) -> str:
    with closing(into.manifests.objects(file)) as objects:
        first = next((value for _, value in objects if isinstance(value, dict)), {"type": None})
    if "num_features" in first:
        raise SpecError(f"{file.url} holds lhotse's Features, and no audio. Leave it out of data_files")
    if "sources" in first:
        return "recordings"
    if "type" not in first and "recording_id" not in first:
        raise SpecError(f"{file.url} holds no cuts, recordings or supervisions of lhotse. Its fields are {list(first)}")
    return "cuts" if "type" in first else "supervisions"


class _CutReader:
    def __init__(self, into: Collector) -> None:
        self._into, self._recordings = into, into.heap()

    def _objects(self, file: SourceFile) -> Iterator[tuple[_ManifestLine, dict[str, Any]]]:
        number = self._into.manifests.number(file)
        for line, value in self._into.manifests.objects(file):
            if isinstance(value, Wrong):
                self._bad(_ManifestLine(number, line), None, value)
            else:
                yield _ManifestLine(number, line), value

    def _bad(self, place: _ManifestLine, value: Any, error: Exception) -> None:
        key = str(value["id"]) if isinstance(value, dict) and "id" in value else None
        problem = f"it lacks the field {error}" if isinstance(error, KeyError) else f"it is malformed: {error}"
        self._into.add(ManifestEntry(*place, key, problem=str(error) if isinstance(error, Wrong) else problem))

    def _refusal(self, place: _ManifestLine, what: str) -> SpecError:
        return SpecError(f"{self._into.manifests.place(*place)}: {what} cannot be honoured")

    def _sources(self, place: _ManifestLine, recording: dict[str, Any]) -> Sources:
        if transforms := recording.get("transforms"):
            names = ", ".join(str(transform.get("name")) for transform in transforms)
            raise self._refusal(place, f"the transform {names} on the recording {recording['id']!r}")
        found = []
        for source in recording["sources"]:
            if source["type"] not in ("file", "url", "command"):
                raise self._refusal(place, f"an audio source of the type {source['type']!r}")
            location = COMMAND * (source["type"] == "command") + source["source"]
            found.append((location, _channels(source["channels"])))
        return found

    def recordings(self, file: SourceFile) -> None:
        for place, recording in self._objects(file):
            try:
                self._recordings.add((str(recording["id"]), self._sources(place, recording), *place))
            except (Wrong, *_MALFORMED) as error:
                self._bad(place, recording, error)

    def repeated_recordings(self) -> None:
        for (key, _, *place), (_, _, *first) in self._recordings.repeats():
            problem = f"its id is repeated from {self._into.manifests.place(*first)}"
            self._bad(_ManifestLine(*place), {"id": key}, Wrong(problem))

    def supervisions(self, file: SourceFile) -> None:
        objects = self._objects(file)
        while some := list(islice(objects, _JOINED_AT_ONCE)):
            records = self._recordings.find([str(supervision.get("recording_id")) for _, supervision in some])
            for (place, supervision), record in zip(some, records):
                try:
                    if not record:
                        raise Wrong(f"it has no audio: there is no recording {supervision['recording_id']!r}")
                    self._into.add(_entry(place, supervision, record[0], record[1], {}))
                except (Wrong, *_MALFORMED) as error:
                    self._bad(place, supervision, error)

    def cuts(self, file: SourceFile) -> None:
        unsupervised = 0
        for place, cut in self._objects(file):
            unsupervised += not cut.get("supervisions")
            try:
                self._cut(place, cut)
            except (Wrong, *_MALFORMED) as error:
                self._bad(place, cut, error)
        if unsupervised:
            log.warning("%s: %d cuts have no supervision, and so give no row", file.url, unsupervised)

    def _cut(self, place: _ManifestLine, cut: dict[str, Any]) -> None:
        if cut["type"] not in _CUTS:
            raise self._refusal(place, f"a {cut['type']}")
        if not cut.get("recording"):
            raise Wrong("it has no audio: the cut has no recording")
        name, sources = str(cut["recording"]["id"]), self._sources(place, cut["recording"])
        for supervision in cut.get("supervisions") or ():
            try:
                self._into.add(_entry(place, supervision, name, sources, cut))
            except (Wrong, *_MALFORMED) as error:
                self._bad(place, supervision, error)


def _channels(value: Any) -> list[int]:
    return list(map(channel_number, value if isinstance(value, list) else [value]))


def _entry(
    place: _ManifestLine, supervision: dict[str, Any], recording: str, sources: Sources, cut: dict[str, Any]
) -> ManifestEntry:
    """In a cut, a supervision's start counts from the cut's."""
    start = round(seconds(cut.get("start", 0), "start") + seconds(supervision["start"], "start"), 8)
    end = start + seconds(supervision["duration"], "duration")
    stacked = [channel for _, own in sources for channel in own]  # the order in which lhotse gives them
    channels = sorted(_heard(supervision, cut), key=lambda channel: [*stacked, channel].index(channel))
    fields = {name: supervision.get(name) for name in ("gender", "language")}
    if alignments := supervision.get("alignment"):
        fields["alignment"] = {kind: list(map(_aligned, items)) for kind, items in alignments.items()}
    more = further({**(cut.get("custom") or {}), **(supervision.get("custom") or {})}) | further(fields)
    key, speaker, text = (name_or_none(supervision.get(name), name) for name in ("id", "speaker", "text"))
    if key is None:
        raise KeyError("id")
    return ManifestEntry(*place, key, recording, _tracks(sources, channels), start, end, speaker, text, channels, more)


def _heard(supervision: dict[str, Any], cut: dict[str, Any]) -> list[int]:
    """The supervision's channels, as far as its cut has them."""
    if cut and cut["type"] != "MultiCut":
        return _channels(cut["channel"])
    own = _channels(supervision.get("channel", 0))
    channels = [channel for channel in own if not cut or channel in _channels(cut["channel"])]
    if own and not channels:
        raise Wrong(f"it names the channels {own}, and its cut has only {cut['channel']}")
    return channels


def _aligned(item: Any) -> dict[str, Any]:
    return item if isinstance(item, dict) else dict(zip(_ALIGNED, item))


def _tracks(sources: Sources, channels: list[int]) -> list[Track]:
    """In the order of the sources, as lhotse stacks them."""
    there = {channel for _, own in sources for channel in own}
    if not channels or not there.issuperset(channels):
        raise Wrong(f"it names the channels {channels}, and its recording has {sorted(there)}")
    picks = ((location, [at for at, channel in enumerate(own) if channel in channels]) for location, own in sources)
    return [(location, picked) for location, picked in picks if picked]
