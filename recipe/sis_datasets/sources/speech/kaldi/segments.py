"""The times and channels in a ``segments`` file."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....columns import buffers
from ..entries import Wrong, channel_number, seconds
from .lines import SplitLines

NO_END, NO_CHANNEL = -1, -1


class SegmentTimes(NamedTuple):
    starts: np.ndarray
    ends: np.ndarray
    channels: np.ndarray
    problems: dict[int, str]  # by line

    @classmethod
    def whole(cls, count: int) -> SegmentTimes:
        return cls(np.zeros(count), np.full(count, NO_END, np.float64), np.full(count, NO_CHANNEL, np.int32), {})

    @classmethod
    def joined(cls, parts: list[SegmentTimes]) -> SegmentTimes:
        starts, ends, channels, problems = zip(cls.whole(0), *parts)
        by_line = {line: problem for some in problems for line, problem in some.items()}
        return cls(np.concatenate(starts), np.concatenate(ends), np.concatenate(channels), by_line)

    @classmethod
    def of(cls, lines: SplitLines) -> SegmentTimes:
        """Arrow reads the usual lines. Python reads the others, and tells what is wrong with them."""
        times, usual = cls.whole(len(lines.raw)), np.zeros(len(lines.raw), bool)
        with suppress(pa.ArrowInvalid):
            times.starts[:], times.ends[:] = (_numbers(lines.word(at), np.float64) for at in (2, 3))
            has_channel, channels = lines.counts == 5, lines.word(4)
            times.channels[has_channel] = _numbers(channels, np.int32)[has_channel]
            is_short = np.diff(buffers.offsets_of(channels)) < 6
            usual = (lines.counts == 4) | (has_channel & is_short & buffers.unpack(pc.ascii_is_decimal(channels), 1))
            usual &= ~(np.isnan(times.starts) | np.isnan(times.ends) | lines.garbled)
        odd = np.flatnonzero(~usual)
        for at, line in zip(odd.tolist(), lines.raw.view(pa.binary()).take(buffers.numbers(odd)).to_pylist()):
            try:
                times.starts[at], times.ends[at], times.channels[at] = _fields(line)
            except (Wrong, UnicodeError) as error:
                times.problems[int(lines.places[at])] = str(error) if isinstance(error, Wrong) else "it is not UTF-8"
        return times


def _numbers(words: pa.Array, dtype: type) -> np.ndarray:
    return buffers.values_of(words.cast(pa.from_numpy_dtype(dtype)), dtype)


def _fields(line: bytes) -> tuple[float, float, int]:
    words = line.split()  # as bytes, so that only ASCII spaces separate
    if len(words) not in (4, 5):
        raise Wrong(f"it has {len(words)} fields, and not utterance, recording, start, end [channel]")
    start, end = seconds(words[2].decode(), "start"), seconds(words[3].decode(), "end")
    channel = channel_number(words[4].decode()) if len(words) == 5 else NO_CHANNEL
    line.decode()
    return start, end, channel
