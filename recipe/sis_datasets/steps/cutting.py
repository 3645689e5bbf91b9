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
from ..columns.features import kind
from ..columns.rows import BadRow, Rows, concat
from ..sources.base import LOAD
from ..spec import MapOptions
from ..store.versions import FileVersion, hashed, look_at
from . import results
from .base import Reply, Request
from .failures import failure_of
from .inputs import Asked, RoleNames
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
        dropped: dict[int, float] = {}
        opened: list[FileVersion] = []
        size = 0
        for index in range(len(rows)):
            row, count = Lazy(given.features, partial(_value, given, index), Asked(), self.roles), 0
            try:
                for segment, weight in self._segments(row, rows.slice(index, index + 1), opened):
                    if size >= self._piece_bytes:
                        if not send_ahead(self._stored(given, made)):
                            return Reply(Rows.empty(), 0)
                        made, size = [], 0
                    made.append((index, segment))
                    size, count = size + weight, count + 1
            except Exception as error:
                failure = failure_of(self.name, rows, index, error)
                if not (request.skip and failure.skippable):
                    raise failure from None
                bad.append(failure.row)
            else:
                dropped |= {} if count else {index: _seconds(row)}
        last = concat([self._stored(given, made), Rows.empty(bad=bad)])
        records = self._recorded(f"{self._functions[0]} found no speech", rows, dropped)
        return Reply(last, len(rows), None, records, opened=tuple(opened))

    def _segments(self, row: Lazy, own: Rows, opened: list[FileVersion]) -> Iterator[tuple[Lazy, int]]:
        """Each with its bytes, which include the recording's other columns."""
        columns = row.role_columns(AUDIO)
        audio = row.first_of(AUDIO)
        if isinstance(audio, str | Mapping) and (value := AudioValue.of(audio))["bytes"] is None and value["path"]:
            opened.append(hashed(look_at(value["path"])))
        others = int(buffers.row_bytes(own.table.drop_columns(columns))[0]) if len(own.features) > len(columns) else 0
        for values in self._functions[0](row):
            segment = row.copy().merged(values, [name for name in columns if name != AUDIO])
            samples = segment[AUDIO]
            segment[AUDIO], segment[LOAD] = None, pickle.dumps((samples.samples, samples["path"], samples.feature), 5)
            yield segment, len(segment[LOAD]) + others

    def _stored(self, whole: Given, made: list[tuple[int, Lazy]]) -> Rows:
        if not made:
            return Rows.empty()
        given = whole.take(np.array([index for index, _ in made]))
        rows = self.stored(given, results.of_rows(given, [row for _, row in made], self.typing), aligned=True)
        return replace(rows, keys=None)  # so that a segment is called by its own id


def _with_audio(row: MutableMapping[str, Any]) -> Mapping[str, Any]:
    samples, path, feature = pickle.loads(row[LOAD])
    audio = SegmentValue(samples, path.rpartition(".")[0])
    audio.feature = feature
    return {AUDIO: audio}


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


def _seconds(row: Lazy) -> float:
    audio = row.first_of(AUDIO)
    clip = None if audio is None else AudioValue.of(audio).clip()
    return clip.frames / clip.samplerate if clip else np.nan
