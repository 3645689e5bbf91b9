"""The audio of an index's rows: their samples, and their durations."""

from __future__ import annotations

import logging
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ..audio import codec
from ..audio.clip import Clip
from ..audio.value import AudioValue
from ..columns import buffers
from ..columns.features import AUDIO, kind
from ..errors import DataError
from .index import RowIndex

log = logging.getLogger("sis_datasets")

_WINDOW_BYTES, _WINDOW_ROWS = 16 << 20, 512
_TRIED_FOR_A_RATE = 100  # rows


class Clips:
    """
    Gives all clips at one sampling rate, or refuses.

    :param rate: None for the one that they have
    :param rate_option: how the user sets `rate`
    :param mono: mix the channels down, unless the column's type states their number
    """

    def __init__(self, index: RowIndex, column: str, rate: int | None, rate_option: str, *, mono: bool) -> None:
        self._index, self.column, self._mono = index, column, mono
        self._rate, self._rate_option = rate, rate_option
        # glibc gives freed memory back to the system unless it has seen a block this large (mallopt(3), "dynamic mmap
        # threshold"). Faulting each batch's samples in again would take up to a tenth of the time.
        np.empty(31 << 20, np.uint8)

    def decode(self, row: int, value: Any) -> tuple[np.ndarray, int]:
        """The samples, as (frames,) or (frames, channels), and their rate."""
        clip = _opened(value).clip()
        rate, channels = self._form(row, clip)
        if not self._rate and self._first_rate and rate != self._first_rate[1]:
            raise DataError(
                f"the audio has mixed sampling rates: {rate} Hz, and {self._first_rate[1]} Hz at index"
                f" {self._first_rate[0]}. Set {self._rate_option}, or use Transcode(sampling_rate=...)"
            )
        samples = codec.resample(codec.with_channels(clip.read(), channels), clip.samplerate, rate)
        return samples[:, 0] if channels == 1 else samples, rate

    def _form(self, row: int, clip: Clip) -> tuple[int, int]:
        """The rate and the channels that a clip is given with."""
        feature = self._index.own_feature(row, self.column)
        cast = feature if kind(feature) == "Audio" else AUDIO
        rate = self._rate or cast.get("sampling_rate") or clip.samplerate
        return rate, cast.get("num_channels") or (1 if self._mono else clip.channels)

    @cached_property
    def _first_rate(self) -> tuple[int, int] | None:
        """A row and its rate. It is the same in all workers, so they notice a mix even if each sees only one rate."""
        for row in range(min(self._index.rows, _TRIED_FOR_A_RATE)):
            with suppress(DataError):  # whoever asks for that row is told
                (value,) = self._index.read_in_place(np.array([row]), [self.column])[self.column].to_pylist()
                return row, self._form(row, _opened(value).clip())[0]
        return None


def _opened(value: Any) -> AudioValue:
    if value is None:
        raise DataError("its audio is null")
    return AudioValue.of(value)


def window_rows(index: RowIndex, columns: list[str]) -> int:
    """How many rows to read at once."""
    return min(max(_WINDOW_BYTES // index.row_bytes(columns), 1), _WINDOW_ROWS)


def durations_of(index: RowIndex, audio: str | None) -> np.ndarray:
    """
    The seconds of each row. A clip is looked at only where the row states none.

    :param audio: the column that is trained on. The stated durations are those of the audio role
    """
    is_other_audio = audio not in (None, index.roles.find("audio"))
    stated = None if is_other_audio else index.column("duration", "duration", None)

    def build() -> dict[str, pa.Array]:
        seconds = np.zeros(index.rows)
        for rows, batch in index.scan([stated]) if stated else ():
            values = batch[stated].cast(pa.float64(), safe=False)
            valid = buffers.valid_mask(values)
            seconds[rows] = np.where(True if valid is None else valid, buffers.values_of(values, np.float64), 0)
        unknown = np.flatnonzero(~(np.isfinite(seconds) & (seconds > 0)))
        seconds[unknown] = _measured(index, audio, unknown) if audio and len(unknown) else 0
        return {"seconds": buffers.numbers(seconds)}

    return buffers.values_of(index.cached("durations", [stated, audio], build)["seconds"], np.float64)


def _measured(index: RowIndex, audio: str, rows: np.ndarray) -> np.ndarray:
    log.warning(
        "%d rows state no duration, so their clips are read once to measure them. A job does that in parallel, with"
        " Transcode(duration_column='duration')",
        len(rows),
    )
    seconds, step = np.empty(len(rows)), window_rows(index, [audio])
    in_stored_order = np.argsort(index.places_of(audio)[rows])
    for first in range(0, len(rows), step):
        some = in_stored_order[first : first + step]
        for at, value in zip(some.tolist(), index.read_in_place(rows[some], [audio])[audio].to_pylist()):
            with index.at(int(rows[at])):
                clip = _opened(value).clip()
                seconds[at] = clip.frames / clip.samplerate
    return seconds
