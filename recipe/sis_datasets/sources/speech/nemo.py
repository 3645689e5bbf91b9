"""NeMo's manifests: a JSON object for each utterance."""

from __future__ import annotations

import logging
import os
from array import array
from typing import Any

import numpy as np

from ...redact import public_name, redact
from ...transport.source import SourceFile
from .collect import Collector
from .entries import ManifestEntry, Wrong, further, name_or_none, seconds
from .locate import Locator
from .record_file import digest

log = logging.getLogger("sis_datasets")

_SLACK = 0.05  # a whole file's duration is often written with one or two decimals
_AUDIO_FIELDS = ("audio_filename", "audio_filepath", "audio_file")  # in NeMo's order
_TARRED = (
    "The field shard_id says that the clips are in NeMo's tars. Read those with the builder 'webdataset', and add the"
    " manifest's columns with a Lookup. Or unpack them into audio_root. "
)


class _RecordingNames:
    """Names a recording by its file. Where two files have one name, all names begin with their folders."""

    def __init__(self) -> None:
        self.common: str | None = None  # what all paths begin with
        self.with_folders = False
        self._paths, self._stems = array("Q"), array("Q")
        self._last = "", ""

    def of(self, path: str, manifest: SourceFile) -> str:
        if not (path.startswith("/") or "://" in path):
            path = os.path.normpath(f"{manifest.url.rpartition('/')[0]}/{path}")
        if path != self._last[0]:
            self._last = path, self._name(public_name(path))
        return self._last[1]

    def _name(self, path: str) -> str:
        if self.with_folders:
            return os.path.splitext(path[(self.common or "").rfind("/") + 1 :])[0]
        if self.common is None or not path.startswith(self.common):
            self.common = os.path.commonprefix([path, path if self.common is None else self.common])
        stem = os.path.splitext(path.rpartition("/")[2])[0]
        self._paths.append(digest(path))
        self._stems.append(digest(stem))
        return stem

    def settle(self) -> bool:
        """Whether the names given so far must change."""
        paths, stems = (len(np.unique(np.frombuffer(digests, np.uint64))) for digests in (self._paths, self._stems))
        self.with_folders, self._last = stems < paths, ("", "")
        return self.with_folders


def parse(files: list[SourceFile], into: Collector) -> None:
    names, into.on_repeat = _RecordingNames(), numbered
    skipped = _parse(files, into, names)
    if names.settle():
        into.clear()
        _parse(files, into, names)
    if skipped:
        log.info("%s: %d lines have _skipme, and so give no row", files[0].url, skipped)


def numbered(entry: ManifestEntry, earlier: list[ManifestEntry]) -> ManifestEntry:
    """For ids that were made up. A clip may be listed again, as with its translation."""
    return entry if entry.has_own_id else entry._replace(id=f"{entry.id}+{len(earlier) + 1}")


def _parse(files: list[SourceFile], into: Collector, names: _RecordingNames) -> int:
    """Returns how many lines ask to be skipped."""
    skipped, locator = 0, Locator(into.manifests)
    for file in files:
        number = into.manifests.number(file)
        for line, fields in into.manifests.objects(file):
            try:
                if isinstance(fields, Wrong):
                    raise fields
                if fields.pop("_skipme", None):
                    skipped += 1
                    continue
                if "shard_id" in fields:
                    into.advice = _TARRED
                if "text" not in fields and isinstance(fields.get("text_filepath"), str):
                    fields["text"] = into.manifests.text_file(locator.candidates(fields.pop("text_filepath"), number))
                into.add(_entry(number, line, fields, file, names))
            except Wrong as error:
                into.add(ManifestEntry(number, line, None, problem=str(error)))
    return skipped


def _entry(number: int, line: int, fields: dict[str, Any], file: SourceFile, names: _RecordingNames) -> ManifestEntry:
    path = next((fields.pop(name) for name in _AUDIO_FIELDS if name in fields), None)
    if not path or not isinstance(path, str):
        shown = redact(f"{path!r:.60}")
        raise Wrong(f"it has no audio: its audio_filepath is {shown}, and its other fields are {list(fields)}")
    offset, duration = fields.pop("offset", None), fields.pop("duration", None)
    start = 0.0 if offset is None else seconds(offset, "offset")
    length = 0.0 if duration is None else seconds(duration, "duration")  # for NeMo, 0 is the rest of the file
    fields.setdefault("text", fields.get("normalized_text"))
    key, speaker, text = (name_or_none(fields.pop(name, None), name) for name in ("id", "speaker", "text"))
    recording, has_own_id = names.of(path, file), key is not None
    if key is None:
        key = f"{recording}-{start * 1000:08.0f}" if start else recording
    end, slack = start + length if length else None, _SLACK if offset is None else 0.0
    tracks, more = [(path, None)], further(fields)
    return ManifestEntry(
        number, line, key, recording, tracks, start, end, speaker, text, None, more, slack, None, has_own_id
    )
