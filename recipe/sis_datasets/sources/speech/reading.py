"""An item's part of the table as light rows, whose audio the workers load."""

from __future__ import annotations

import os
import pickle
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import lru_cache, partial
from shutil import which

import numpy as np
import pyarrow as pa

from ...audio.clip import is_sequential
from ...columns import buffers
from ...columns.features import AUDIO, Features, features_of
from ...columns.rows import BadRow, Rows
from ...columns.sift import PIECE_BYTES
from ...errors import DataError
from ...redact import public_name
from ...transport.source import SourceFile, is_remote
from ..archives.contents import ArchiveContents
from ..archives.model import ArchivedFile
from ..base import LOAD, WEIGHT, Reading
from ..files.folder import media_array
from . import parts, secrets
from .entries import COMMAND, Cut, Rules, place_of
from .loading import Load, Recordings, Whole

_LONG_WEIGHT = 1 << 20  # half a minute
_STATES_LENGTH = (b"fLaC", b"RIFF", b"NIST")  # other clips take work to measure, which the workers share
_WORD = re.compile(r"""(>+\s*\S+)|'([^']*)'|"([^"]*)"|([^\s"'|<>;&()=]+)""")


def read(reading: Reading, rules: Rules) -> Iterator[Rows]:
    with ExitStack() as stack:
        recordings = stack.enter_context(closing(Recordings(rules, reading.options["cwd"], reading.scratch)))
        is_archive = "stored" in reading.file.facts and wants_audio(reading.columns)
        archive = stack.enter_context(closing(ArchiveContents(reading))) if is_archive else None
        reader = _SegmentReader(reading, recordings, archive)
        for base, batch in parts.batches(reading.tables, reading.file):
            if base + len(batch) <= reading.start:
                continue
            if wants_audio(reading.columns) and not reading.path:
                cuts = map(reader.spelled, parts.cuts_of(batch[max(reading.start - base, 0) :]))
                reading.names(_local_files(list(cuts), reading.options["cwd"]))
            # Samples can take ten times a row's weight, so units that carry them stay small.
            scale = reading.piece_bytes // PIECE_BYTES if reader.decodes(parts.cuts_of(batch[:1])[0]) else 1
            weights = parts.weights_of(batch) * scale
            edges = buffers.cuts(weights, reading.piece_bytes // 2)
            for start, stop in zip(edges, edges[1:]):
                if base + stop > reading.start:
                    yield reader.rows(batch.slice(start, stop - start), base + start, weights[start:stop])


def _local_files(cuts: list[Cut], cwd: str) -> Iterator[str]:
    """Of a command, those of its words that are files, and neither programs nor written to."""
    for location in dict.fromkeys(location for cut in cuts for location, _ in cut.tracks):
        if location.startswith(COMMAND):
            words = Counter("".join(word) for word in _WORD.findall(location.removeprefix(COMMAND)) if not word[0])
            paths = (os.path.join(cwd, word) for word, count in words.items() if count == 1)  # or it is a scratch file
            yield from (path for path in paths if os.path.isfile(path) and ("." in path[-6:] or not which(path)))
        elif not is_remote(location):
            yield location


class _SegmentReader:
    """
    Decodes in this thread what the workers would otherwise each decode again from its start: the output of a command,
    a long recording in a codec where a seek changes the samples, and one in an archive.
    """

    def __init__(self, reading: Reading, recordings: Recordings, archive: ArchiveContents | None) -> None:
        self._reading, self._recordings, self._archive = reading, recordings, archive
        self._local = lru_cache(64)(self._fetch)
        self._secret = lru_cache(8192)(
            partial(secrets.locations_of, reading.tables.parent, reading.options.get("masked", ""))
        )
        self._is_sequential = lru_cache(64)(is_sequential)

    def spelled(self, cut: Cut) -> Cut:
        """With the locations as the manifest has them."""
        if not cut.secret:
            return cut
        return cut._replace(tracks=[(real, track[1]) for real, track in zip(self._secret(cut.secret), cut.tracks)])

    def _fetch(self, location: str) -> str:
        if location.startswith(COMMAND) or not is_remote(location):
            return location
        is_fetched = self._reading.path and location == self._reading.file.url
        return self._reading.path if is_fetched else self._reading.fetch(SourceFile(location))

    def _features(self, batch: pa.RecordBatch) -> Features:
        key = "features", self._reading.file.facts["table"]
        if key not in self._reading.shared:
            self._reading.shared[key] = features_of(batch.schema)
        return self._reading.shared[key]

    def rows(self, batch: pa.RecordBatch, place: int, weights: np.ndarray) -> Rows:
        cuts, ids, names = parts.cuts_of(batch), batch["id"].to_pylist(), self._reading.options["manifests"]
        places = np.arange(place, place + len(batch))
        bad, loaded = [], []
        for at, (cut, key) in enumerate(zip(cuts, ids), place):
            if cut.problem:
                bad.append(BadRow(at, f"{place_of(names, cut.manifest, cut.line)}: {cut.problem}", key))
            is_wanted = not cut.problem and (at >= self._reading.start or self._archive)
            loaded.append(self._load(cut, key) if is_wanted else None)
        clips = [(load.file_name or "", load.result) for load in loaded if load and isinstance(load.result, Whole)]
        if self._archive and len(clips) == len(batch):
            return self._finished(batch, places, clips)
        loads = [pickle.dumps(load, pickle.HIGHEST_PROTOCOL) if load else b"" for load in loaded]
        sizes = np.fromiter(map(len, loads), np.int64, len(loads))
        # Units must be cut alike on every run, so the size of `LOAD`, which holds paths and samples, is taken out.
        own = [buffers.numbers(weights - sizes), buffers.joined(pa.binary(), sizes, b"".join(loads))]
        features = self._features(batch)
        light = pa.Table.from_arrays([*batch.columns[:-2], *own], names=[*features][:-2] + [WEIGHT, LOAD])
        rows = Rows(light, features, places)
        if not bad:
            return rows
        good = rows.take(np.flatnonzero([not cut.problem for cut in cuts]))
        return Rows(good.table, features, good.places, bad=tuple(bad))

    def _finished(self, batch: pa.RecordBatch, places: np.ndarray, clips: list[tuple[str, Whole]]) -> Rows:
        """Rows that need no loader, and so without a function no worker."""
        features = {name: feature for name, feature in self._features(batch).items() if name not in (WEIGHT, LOAD)}
        audio, _ = media_array([name for name, _ in clips], [whole.data for _, whole in clips], AUDIO)
        own = {"audio": audio, "duration": buffers.numbers(np.array([whole.seconds for _, whole in clips]))}
        arrays = [own[name] if name in own else batch[name] for name in features]
        return Rows(pa.Table.from_arrays(arrays, names=list(features)), features, places)

    def _load(self, cut: Cut, key: str) -> Load:
        if cut.dropped or (cut.archived and not self._archive):
            return Load(cut, key, None)
        named = cut.tracks[0][0]
        name = None if named.startswith(COMMAND) else public_name(named).rpartition("/")[2]
        if cut.archived:
            return self._from_archive(Load(cut, key, name), ArchivedFile(*cut.archived))
        cut = self._with_local_files(cut)
        if not self._is_ours(cut):
            return Load(cut, key, name)
        try:
            return Load(cut, key, name, self._recordings.cut(cut))
        except DataError as error:
            return Load(cut, key, name, error)

    def _from_archive(self, load: Load, file: ArchivedFile) -> Load:
        assert self._archive
        cut, content = load.cut, partial(self._archive.content, file, load.file_name or "")
        try:
            is_clip = not cut.siblings and cut.end is None
            if is_clip and isinstance(clip := content(), bytes) and not clip.startswith(_STATES_LENGTH):
                return load._replace(content=clip)
            return load._replace(result=self._recordings.cut(cut, content))
        except DataError as error:
            return load._replace(result=error)

    def decodes(self, cut: Cut) -> bool:
        if cut.problem or cut.dropped or not cut.siblings:
            return False
        return bool(self._archive) if cut.archived else self._is_ours(self._with_local_files(cut))

    def _with_local_files(self, cut: Cut) -> Cut:
        tracks = self.spelled(cut).tracks
        return cut._replace(tracks=[(self._local(location), channels) for location, channels in tracks])

    def _is_ours(self, cut: Cut) -> bool:
        def is_costly(location: str) -> bool:
            if location.startswith(COMMAND):
                return cut.siblings > 0
            return cut.siblings > _LONG_WEIGHT and self._is_sequential(location)

        return wants_audio(self._reading.columns) and any(is_costly(location) for location, _ in cut.tracks)


def wants_audio(columns: Sequence[str] | None) -> bool:
    return columns is None or "audio" in columns or "duration" in columns
