"""A clip of any length as windows that a model can take whole. They are cut in pauses, so that no word is."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..audio import codec
from ..audio.value import AudioValue
from .detector import FRAME, RATE, Detector
from .pauses import SILENCE, best_cut
from .streams import for_model, stream_of

SECONDS = 30  # all that Whisper sees. Attention would need too much memory for far more in any model


def windows_of(audio: AudioValue, rate: int) -> Iterator[np.ndarray]:
    """Mono float32 at `rate`. A clip that fits is one window, whatever it holds, and an empty one has none."""
    stream, held, is_long = stream_of(audio), np.empty(0, np.float32), False
    for block in for_model(stream.blocks, stream.rate, rate):
        held = np.concatenate([held, block]) if len(held) else block
        while len(held) > SECONDS * rate:
            probabilities, is_long = _probabilities(held[: SECONDS * rate], rate), True
            frames = best_cut(probabilities, len(probabilities) // 3, len(probabilities) - 1)
            window, held = np.split(held, [frames * FRAME * rate // RATE])
            if _has_speech(probabilities[:frames]):
                yield window
    if len(held) and (not is_long or _has_speech(_probabilities(held, rate))):
        yield held


def _probabilities(samples: np.ndarray, rate: int) -> np.ndarray:
    detector = Detector()
    return np.concatenate([detector.add(codec.resample(samples, rate, RATE)), detector.finish()])


def _has_speech(probabilities: np.ndarray) -> bool:
    """Whisper makes words up for a window without any."""
    return bool((probabilities >= SILENCE).any())
