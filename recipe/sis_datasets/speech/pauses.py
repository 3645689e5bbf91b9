"""Where to cut a recording, by the probability of speech in its frames. All positions and lengths are in frames."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

SPEECH, SILENCE = 0.5, 0.35  # speech begins above the first, and ends below the second, as in Silero's own rules
_PAUSE = 16  # 0.5 s of silence end a segment
_LONG_PAUSE = 62  # over less than 2 s, one that is too short waits for more speech
_MARGIN = 6  # 0.2 s on both sides, since the detector is late for soft sounds
_CLICK = 4  # less speech than this is a noise
_SMOOTHING = 7


def best_cut(probabilities: np.ndarray, first: int, last: int) -> int:
    """From `first` to `last`: the middle of the longest pause, or without any the frame with the least speech."""
    part = probabilities[first : last + 1]
    edges = np.flatnonzero(np.diff(part < SILENCE, prepend=False, append=False)).reshape(-1, 2)[::-1]
    if len(edges):
        return first + int(edges[np.argmax(edges[:, 1] - edges[:, 0])].sum()) // 2
    around = np.convolve(np.pad(probabilities, _SMOOTHING // 2, "edge"), np.ones(_SMOOTHING), "valid")
    return last - int(np.argmin(around[first : last + 1][::-1]))


class Segmenter:
    """Takes the probabilities as they come, and gives each segment's start and end as soon as they are certain."""

    def __init__(self, shortest: int, longest: int) -> None:
        self._shortest, self._longest = shortest, longest
        self._margin = min(_MARGIN, longest // 4)
        self._at = 0  # the next frame
        self._free = 0  # the end of the last segment
        self._start: int | None = None  # of the open one
        self._spoken = 0  # the end of the latest speech
        self._is_speaking = False
        self._is_rest = False  # the open segment is what a cut has left of longer speech
        self._recent: list[float] = []  # the probabilities from `needed_from` on
        self._recent_from = 0

    @property
    def needed_from(self) -> int:
        """No segment to come begins before this."""
        return max(self._at - self._margin, self._free) if self._start is None else self._start

    def add(self, probabilities: np.ndarray) -> Iterator[tuple[int, int]]:
        for probability in probabilities.tolist():
            self._is_speaking = probability >= (SILENCE if self._is_speaking else SPEECH)
            if self._is_speaking and self._start is None:
                self._start = self.needed_from
            self._recent.append(probability)
            self._at += 1
            if self._is_speaking:
                self._spoken = self._at
                yield from self._shortened()
            elif self._start is not None and self._at - self._spoken >= _PAUSE:
                is_short = self._spoken + self._margin - self._start < self._shortest
                if not is_short or self._at - self._spoken >= _LONG_PAUSE:
                    yield from self.end()
        del self._recent[: self.needed_from - self._recent_from]
        self._recent_from = self.needed_from

    def end(self) -> Iterator[tuple[int, int]]:
        """Ends the open segment, as at the recording's end."""
        if self._start is not None:
            yield from self._closed(min(self._spoken + self._margin, self._start + self._longest, self._at))
            self._start, self._is_rest = None, False

    def _since(self, start: int) -> np.ndarray:
        return np.array(self._recent[start - self._recent_from :])

    def _closed(self, end: int) -> Iterator[tuple[int, int]]:
        assert self._start is not None
        speech = int((self._since(self._start)[: end - self._start] >= SILENCE).sum())
        if end - self._start >= self._shortest and speech >= (1 if self._is_rest else _CLICK):
            yield self._start, end
            self._free = end

    def _shortened(self) -> Iterator[tuple[int, int]]:
        """Cuts speech that has gone on for too long, so that neither part is too short if that can be."""
        while self._start is not None and self._spoken - self._start > self._longest:
            first = min(max(self._shortest, self._longest // 6, 1), self._longest)
            last = max(self._longest - self._shortest, first)
            cut = self._start + best_cut(self._since(self._start), first, last)
            self._is_rest = True
            yield from self._closed(cut)
            self._start = cut
