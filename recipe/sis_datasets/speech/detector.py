"""Silero's voice activity detector, on a stream of samples."""

from __future__ import annotations

import math
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

RATE, FRAME = 16_000, 512  # each probability stands for a frame of 32 ms
_CONTEXT = 64  # samples of the frame before, which the model sees too
_BLOCK = 32  # frames
_WARM_UP = 16  # frames, in which a fresh run may take music for speech
_FRESH = [np.zeros((1, 1, 128), np.float32)] * 2


@cache
def _session() -> Any:
    """The package's own loader would import torch, and set its threads to one for the whole process."""
    import onnxruntime

    package = find_spec("silero_vad")
    assert package and package.origin
    options = onnxruntime.SessionOptions()
    options.inter_op_num_threads = options.intra_op_num_threads = 1
    model = Path(package.origin).with_name("data") / "silero_vad_16k_sequence.onnx"
    return onnxruntime.InferenceSession(str(model), options, ["CPUExecutionProvider"])


class Detector:
    """
    Gives the probability of speech in each frame of one recording, which comes as mono samples at `RATE`.

    With its state carried through a recording, the model can go deaf to short words for half a minute. So it starts
    afresh every second and runs for two, and a frame gets the higher of its two values.
    """

    def __init__(self) -> None:
        self._state: list[np.ndarray] | None = None  # of the run that began a block ago
        self._held = np.zeros(_CONTEXT, np.float32)

    def add(self, samples: np.ndarray) -> np.ndarray:
        """For the blocks of frames that are whole now."""
        self._held = np.concatenate([self._held, samples], dtype=np.float32)
        blocks = (len(self._held) - _CONTEXT) // (_BLOCK * FRAME)
        return np.concatenate([np.empty(0, np.float32), *(self._next(_BLOCK) for _ in range(blocks))])

    def finish(self) -> np.ndarray:
        """For the frames that are left. The last is filled with silence."""
        count = math.ceil((len(self._held) - _CONTEXT) / FRAME)
        self._held = np.pad(self._held, (0, FRAME))
        return self._next(count) if count else np.empty(0, np.float32)

    def _next(self, count: int) -> np.ndarray:
        frames = np.ascontiguousarray(sliding_window_view(self._held, _CONTEXT + FRAME)[::FRAME][:count])
        self._held, earlier = self._held[count * FRAME :], self._state
        probabilities, *self._state = _run(frames, _FRESH)
        if earlier is None:
            return probabilities
        probabilities[:_WARM_UP] = 0
        return np.maximum(probabilities, _run(frames, earlier)[0])


def _run(frames: np.ndarray, state: list[np.ndarray]) -> list[np.ndarray]:
    """The probabilities, and the two parts of the state after them."""
    found, *after = _session().run(["speech_probs", "hn", "cn"], {"input": frames, "h": state[0], "c": state[1]})
    return [found.reshape(-1), *after]
