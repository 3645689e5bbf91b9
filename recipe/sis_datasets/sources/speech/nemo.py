"""NeMo's manifests: a JSON object for each utterance."""

from __future__ import annotations

import os
from array import array
from typing import Any

import numpy as np

from ...redact import public_name
from ...transport.source import SourceFile
from .collect import Collector
from .entries import Entry, Wrong, further, name_or_none, seconds
from .heap import digest

_SLACK = 0.05  # a whole file's duration is often written with one or two decimals


class _Names:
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
    names = _Names()
    _parse(files, into, names)
    if names.settle():
        into.clear()
        _parse(files, into, names)


def _parse(files: list[SourceFile], into: Collector, names: _Names) -> None:
    for file in files:
        number = into.manifests.number(file)
        for line, fields in into.manifests.objects(file):
            try:
                if isinstance(fields, Wrong):
                    raise fields
                into.add(_entry(number, line, fields, file, names))
            except Wrong as error:
                into.add(Entry(number, line, None, problem=str(error)))


def _entry(number: int, line: int, fields: dict[str, Any], file: SourceFile, names: _Names) -> Entry:
    path = fields.pop("audio_filepath", None)
    if not path or not isinstance(path, str):
        raise Wrong(f"it has no audio: its audio_filepath is {path!r:.60}, and its other fields are {list(fields)}")
    offset, duration = fields.pop("offset", None), fields.pop("duration", None)
    start = 0.0 if offset is None else seconds(offset, "offset")
    length = 0.0 if duration is None else seconds(duration, "duration")  # for NeMo, 0 is the rest of the file
    key, speaker, text = (name_or_none(fields.pop(name, None), name) for name in ("id", "speaker", "text"))
    recording = names.of(path, file)
    if key is None:
        key = f"{recording}-{start * 1000:08.0f}" if start else recording
    end, slack = start + length if length else None, _SLACK if offset is None else 0.0
    return Entry(number, line, key, recording, [(path, None)], start, end, speaker, text, None, further(fields), slack)
