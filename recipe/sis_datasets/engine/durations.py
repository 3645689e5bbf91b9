"""Holds a column of durations against the clips beside it, since hours, amounts and references take it for seconds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain

from .. import formats
from ..columns import roles
from ..columns.features import Feature, kind
from ..columns.rows import Rows
from ..errors import BadValue, MissingDecoder, SpecError

_CLIPS = 8
_FINER = 800  # milliseconds and all that is finer, with room for rounding
_OTHERS = (100, 1 / 60, 1 / 3600)  # frames of 10 ms, minutes and hours


def check_seconds(rows: Rows, made: Sequence[str], preferred: Sequence[str], *, may_decode: bool) -> None:
    """
    One clip is looked at, and a few more if it disagrees: a single wrong duration tells nothing of the unit.

    :param made: the columns that a `Transcode` has measured
    :param may_decode: also for clips whose headers do not tell their length
    """
    name, audio = roles.duration_column(rows.features, preferred), roles.find("audio", rows.features)
    if not name or name in made or not audio or not _holds_clips(rows.features[audio]) or formats.follows_0_2():
        return
    pairs = _pairs(rows.slice(0, min(len(rows), _CLIPS)), name, audio, may_decode)
    if not (first := next(pairs, None)):
        return
    factor = first[0] / first[1]
    is_other_unit = factor > _FINER or any(0.9 < factor / unit < 1.1 for unit in _OTHERS)
    if is_other_unit and all(0.8 < stated / true / factor < 1.25 for stated, true in chain([first], pairs)):
        raise SpecError(
            f"the column {name!r} counts as seconds, but it says {first[0]:g} for a clip of {first[1]:g} s. Convert or"
            f" rename it in map_func, or measure it with Transcode(column={audio!r}, duration_column='duration')"
        )


def _holds_clips(feature: Feature) -> bool:
    return kind(feature) == "Audio" or (kind(feature) == "struct" and feature.keys() == {"bytes", "path"})


def _pairs(rows: Rows, name: str, audio: str, may_decode: bool) -> Iterator[tuple[float, float]]:
    """Each row's stated duration, and its clip's seconds."""
    from ..audio import info
    from ..audio.value import AudioValue

    for index, stated in enumerate(roles.values(rows.table, name, rows.features).to_pylist()):
        value = rows.table[audio][index].as_py() if stated and stated > 0 else None
        with suppress(BadValue, MissingDecoder, OSError):  # whoever decodes the clip tells what is wrong with it
            data = value and AudioValue.of(value).data()
            found = data and (info.measure(data) if may_decode else info.from_headers(data))
            if found and found.frames:
                yield stated, found.seconds
