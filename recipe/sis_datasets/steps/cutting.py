"""
`Segment` as a step. It runs in the task's own threads, where the recording lies already, and hands the workers the
samples of a few segments at a time. So memory holds neither a copy of the recording nor all of its segments.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..audio.segments import SegmentValue
from ..audio.value import AudioValue
from ..columns import buffers
from ..columns.features import Features, kind
from ..columns.rows import BadRow, Rows
from ..columns.sift import with_bad
from ..errors import DataError
from ..sources.base import LOAD
from ..spec import MapOptions
from ..store.versions import FileVersion, hashed, look_at
from . import results
from .base import Reply, Request
from .dropping import Dropped
from .failures import Unloadable, failure_of
from .inputs import Asked, RoleNames, clip_columns
from .loading import Loading
from .map import MapStep
from .results import Given
from .values import Lazy, to_python

AUDIO = "audio"


class CutStep(MapStep):
    cuts = True

    def __init__(self, function: Any, roles: RoleNames, piece_bytes: int) -> None:
        super().__init__([function], MapOptions(), roles=roles)
        self._piece_bytes = piece_bytes

    def cut(self, request: Request, send_ahead: Callable[[Rows], bool]) -> Reply:
        """
        The last piece. It raises `RowFailure`.

        :param send_ahead: takes each of the others, and tells whether more are wanted
        """
        rows, given = request.rows, self.given(request.rows)
        made: list[tuple[int, Lazy]] = []
        bad: list[BadRow] = []
        dropped: list[Dropped] = []
        opened: list[FileVersion] = []
        size = 0
        for index in range(len(rows)):
            own, kept = rows.slice(index, index + 1), 0.0
            row = Lazy(given.features, partial(_value, given, index), Asked(), self.roles)
            try:
                for segment, weight in self._segments(row, own, opened):
                    if size >= self._piece_bytes:
                        if not send_ahead(self._stored(given, made)):
                            return Reply(Rows.empty(), 0)
                        made, size = [], 0
                    made.append((index, segment))
                    size, kept = size + weight, kept + segment["duration"]
                dropped.append(self._left_out(row, own, kept))
            except Exception as error:
                failure = failure_of(self.name, rows, index, error)
                if not (request.skip and failure.skippable):
                    raise failure from None
                bad.append(failure.row)
        last = with_bad(self._stored(given, made), bad)
        return Reply(last, len(rows), None, tuple(dropped), opened=tuple(opened))

    def _segments(self, row: Lazy, own: Rows, opened: list[FileVersion]) -> Iterator[tuple[Lazy, int]]:
        """Each with its bytes, which include the recording's other columns. Its other clips are left out."""
        audio, whole = row.first_of(AUDIO), clip_columns(own.features)
        if isinstance(audio, str | Mapping) and (value := AudioValue.of(audio))["bytes"] is None and value["path"]:
            opened.append(hashed(look_at(value["path"])))
        others = int(buffers.row_bytes(own.table.drop_columns(whole)).sum())
        try:
            for values in self._functions[0](row):
                segment = row.copy().merged(values, whole)
                clip = segment[AUDIO]
                segment[AUDIO], segment[LOAD] = None, pickle.dumps((clip.samples, clip["path"], clip.feature), 5)
                yield segment, len(segment[LOAD]) + others
        except DataError as error:
            raise Unloadable(str(error)) from error

    def _left_out(self, row: Lazy, own: Rows, kept: float) -> Dropped:
        """A whole recording, or only the time between its segments."""
        audio, step, place = row.first_of(AUDIO), self._functions[0], int(own.places[0])
        clip = None if audio is None else AudioValue.of(audio).clip()
        frames = clip.known_frames if clip else None
        time = None if not clip or frames is None else round(max(frames / clip.samplerate - kept, 0) * 1e6)
        if kept:
            return Dropped(f"{step} left out pauses", place, 0, time, None)
        name = next((str(name) for role in ("name", "recording") if (name := row.first_of(role)) is not None), None)
        return Dropped(f"{step} found no {'speech' if clip else 'audio'}", place, 1, time, [name])

    def features_without_rows(self, before: Features) -> Features:
        kept = {name: feature for name, feature in before.items() if name not in clip_columns(before)}
        return {**kept, **self.typing.stated, AUDIO: {"_type": "Audio"}} if before else {}

    def _stored(self, whole: Given, made: list[tuple[int, Lazy]]) -> Rows:
        if not made:
            return Rows.empty()
        given = whole.take(np.array([index for index, _ in made]))
        rows = self.stored(given, results.of_rows(given, [row for _, row in made], self.typing), aligned=True)
        return replace(rows, keys=None)  # so that a segment is called by its own id


def _with_audio(row: MutableMapping[str, Any]) -> Mapping[str, Any]:
    samples, path, feature = pickle.loads(row[LOAD])
    return {AUDIO: SegmentValue(samples, path.rpartition(".")[0], feature)}


# The first of the row functions after a `CutStep`. A `Transcode` among them takes the samples as they are.
SEGMENT_LOADING = Loading(_with_audio, None, None)


def _value(given: Given, index: int, name: str) -> Any:
    """Audio keeps the bytes of its column. Arrow's own way to a value would copy them."""
    cell, feature = given.column(name).slice(index, 1), given.features[name]
    parts = dict(zip(cell.type.names, buffers.one_chunk(cell).flatten())) if kind(feature) == "Audio" else {}
    if not parts or parts["bytes"].null_count or not parts["bytes"].buffers()[2]:
        return to_python(cell, feature)[0]
    data: Any = memoryview(parts["bytes"].buffers()[2]).cast("B")[slice(*buffers.offsets_of(parts["bytes"]))]
    return AudioValue(data, parts["path"][0].as_py(), feature)
