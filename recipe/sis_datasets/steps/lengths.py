"""How long rows are, for calls with little padding."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..audio.value import AudioValue
from ..columns import roles
from ..errors import BadValue, MissingDecoder
from .inputs import RoleNames, role_columns
from .results import Given

_AT_ONCE = 32  # clips in memory


class Lengths(NamedTuple):
    values: np.ndarray
    are_seconds: bool  # or else characters


def of_rows(given: Given, stored: RoleNames) -> Lengths:
    """
    A row's duration, else that of its clip. Clips that are at hand come first, since an earlier step may have changed
    them. Rows that have neither column count the characters of their text.
    """
    audio = role_columns("audio", given.features, stored)
    if not audio and not role_columns("duration", given.features, stored):
        texts = _first_of(given, "text", stored)
        return Lengths(np.array([len(text) if isinstance(text, str) else 0 for text in texts]), False)
    found = _first_of(given, "duration", stored)
    seconds = np.array([value if isinstance(value, int | float) else 0 for value in found], float)
    seconds[~(np.isfinite(seconds) & (seconds > 0))] = 0
    are_at_hand = any(name in given.rows.features for name in audio)
    measured = np.flatnonzero((seconds == 0) | are_at_hand)
    for at in range(0, len(measured), _AT_ONCE):
        some = measured[at : at + _AT_ONCE]
        seconds[some] = list(map(_seconds_of, _first_of(given.take(some), "audio", stored), seconds[some]))
    return Lengths(seconds, True)


def _first_of(given: Given, role: str, stored: RoleNames) -> list[Any]:
    found = [None] * len(given.rows)
    for name in role_columns(role, given.features, stored):
        outer = roles.path_of(name, given.features)[0]
        values = roles.values({outer: given.column(outer)}, name, given.features).to_pylist()
        found = [value if first is None else first for first, value in zip(found, values)]
    return found


def _seconds_of(audio: Any, stated: float) -> float:
    """A stated length spares reading a file, and decoding a clip whose headers do not tell."""
    with suppress(BadValue, MissingDecoder, OSError):  # whoever decodes the clip tells what is wrong with it
        value = AudioValue.of(audio)
        if not stated or (value["bytes"] is not None and value.clip().known_frames is not None):
            return value.clip().frames / value.clip().samplerate
    return stated
