"""The segments of one recording, from one pass over its samples."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from ..audio.segments import Samples
from ..audio.value import AudioValue
from .detector import FRAME, RATE, Detector
from .pauses import Segmenter
from .streams import for_model, stream_of


class _HeldSamples:
    """The blocks that a segment may still need."""

    def __init__(self) -> None:
        self._blocks: deque[np.ndarray] = deque()
        self._first = 0

    def add(self, block: np.ndarray) -> np.ndarray:
        self._blocks.append(block)
        return block

    def between(self, start: int, stop: int) -> np.ndarray:
        parts, at = [], self._first
        for block in self._blocks:
            parts.append(block[max(start - at, 0) : max(stop - at, 0)])
            at += len(block)
        return np.concatenate(parts)

    def forget_before(self, start: int) -> None:
        while self._blocks and self._first + len(self._blocks[0]) <= start:
            self._first += len(self._blocks.popleft())


def segments_of(audio: AudioValue, min_seconds: float, max_seconds: float) -> Iterator[tuple[float, Samples]]:
    """Each one's start in seconds, and its samples as the recording has them."""
    stream, held, detector = stream_of(audio, for_segments=True), _HeldSamples(), Detector()
    segmenter = Segmenter(math.ceil(min_seconds * RATE / FRAME), int(max_seconds * RATE / FRAME))

    def sample_at(frame: int) -> int:
        return frame * FRAME * stream.rate // RATE

    def spans() -> Iterator[tuple[int, int]]:
        for samples in for_model(map(held.add, stream.blocks), stream.rate, RATE):
            yield from segmenter.add(detector.add(samples))
            held.forget_before(sample_at(segmenter.needed_from))
        yield from segmenter.add(detector.finish())
        yield from segmenter.end()

    for start, end in spans():
        first = sample_at(start)
        samples = held.between(first, min(sample_at(end), first + int(max_seconds * stream.rate)))
        if len(samples) >= max(min_seconds * stream.rate - 1, 1):  # the last frame may not be whole
            yield first / stream.rate, Samples(samples, stream.rate, stream.format, stream.subtype)
