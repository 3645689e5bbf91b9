"""How long rows are, for calls with little padding."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..audio.value import AudioValue
from ..columns import roles
from ..errors import BadValue
from .inputs import RoleNames, role_columns
from .results import Given

_AT_ONCE = 32  # clips in memory


class Lengths(NamedTuple):
    values: np.ndarray
    are_seconds: bool  # or else characters


def of_rows(given: Given, stored: RoleNames) -> Lengths:
    """A row's duration, else that of its clip. Rows that have neither column count the characters of their text."""
    found = _first_of(given, "duration", stored)
    seconds = np.array([value if isinstance(value, int | float) else np.nan for value in found], float)
    unknown = np.flatnonzero(~(np.isfinite(seconds) & (seconds > 0)))
    if not any(role_columns(role, given.features, stored) for role in ("audio", "duration")):
        texts = _first_of(given, "text", stored)
        return Lengths(np.array([len(text) if isinstance(text, str) else 0 for text in texts]), False)
    for at in range(0, len(unknown), _AT_ONCE):
        some = unknown[at : at + _AT_ONCE]
        seconds[some] = list(map(_seconds_of, _first_of(given.take(some), "audio", stored)))
    return Lengths(seconds, True)


def _first_of(given: Given, role: str, stored: RoleNames) -> list[Any]:
    found = [None] * len(given.rows)
    for name in role_columns(role, given.features, stored):
        outer = roles.path_of(name, given.features)[0]
        values = roles.values({outer: given.column(outer)}, name, given.features).to_pylist()
        found = [value if first is None else first for first, value in zip(found, values)]
    return found


def _seconds_of(audio: Any) -> float:
    with suppress(BadValue, OSError):  # whoever decodes the clip tells what is wrong with it
        clip = AudioValue.of(audio).clip()
        return clip.frames / clip.samplerate
    return 0
