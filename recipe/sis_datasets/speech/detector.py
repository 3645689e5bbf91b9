"""Silero's voice activity detector, on a stream of samples."""

from __future__ import annotations

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

RATE, FRAME = 16_000, 512  # each probability stands for a frame of 32 ms
_CONTEXT = 64  # samples of the frame before, which the model sees too
_AT_ONCE = 128  # frames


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
    """Gives the probability of speech in each frame of one recording, which comes as mono samples at `RATE`."""

    def __init__(self) -> None:
        self._state = [np.zeros((1, 1, 128), np.float32) for _ in "hc"]
        self._held = np.zeros(_CONTEXT, np.float32)

    def add(self, samples: np.ndarray) -> np.ndarray:
        """For the frames that are whole now."""
        held = np.concatenate([self._held, samples], dtype=np.float32)
        count = (len(held) - _CONTEXT) // FRAME
        self._held, found = held[count * FRAME :], [np.empty(0, np.float32)]
        for first in range(0, count, _AT_ONCE):
            frames = np.lib.stride_tricks.sliding_window_view(held, _CONTEXT + FRAME)[::FRAME][first : first + _AT_ONCE]
            inputs = {"input": np.ascontiguousarray(frames), "h": self._state[0], "c": self._state[1]}
            probabilities, *self._state = _session().run(["speech_probs", "hn", "cn"], inputs)
            found.append(probabilities.reshape(-1))
        return np.concatenate(found)
