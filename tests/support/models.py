"""Real models, and speech that a model speaks. Run as a script, this downloads them into its Python's environment."""

import io
import sys
from functools import cache
from pathlib import Path

import numpy as np
import soundfile

FOLDER = Path(sys.prefix) / "models"
WAV2VEC2, WHISPER, VOICES = "facebook/wav2vec2-base-960h", "openai/whisper-tiny", "rhasspy/piper-voices"
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
RATE = 22_050

SENTENCES = [
    "the train to the coast leaves every morning at seven",
    "please close the window",
    "a small brown dog was sleeping under the kitchen table",
    "we bought fresh bread and butter",
    "nobody knew where the old letters had been hidden during the winter",
    "good evening",
    "her brother plays the piano better than his teacher does",
    "the river is very cold today",
    "they walked through the forest until the sun went down behind the hills",
    "this book has too many pages",
    "the children found a blue bottle on the beach",
    "come back next week",
]


def folder(name):
    return str(FOLDER / name)


@cache
def _voice():
    from piper import PiperVoice

    return PiperVoice.load(FOLDER / VOICES / _VOICE)


@cache
def spoken(text):
    """Floats at RATE. Without the model's noise they are the same every time."""
    from piper import SynthesisConfig

    chunks = _voice().synthesize(f"{text}.", SynthesisConfig(noise_scale=0, noise_w_scale=0, volume=0.7))
    return np.concatenate([chunk.audio_float_array for chunk in chunks])


def joined(clips, pause=1.0, rate=RATE):
    """One recording with some noise in its pauses, and each clip's start and end in seconds."""
    rng, parts, spans, at = np.random.default_rng(0), [], [], pause
    for clip in clips:
        parts += rng.normal(0, 0.001, round(pause * rate)), clip
        spans.append((at, at + len(clip) / rate))
        at += len(clip) / rate + pause
    return np.concatenate([*parts, np.zeros(round(pause * rate))]).astype(np.float32), spans


def encoded(samples, format="WAV", rate=RATE, subtype=None):
    sink = io.BytesIO()
    with soundfile.SoundFile(sink, "w", rate, samples.shape[1] if samples.ndim > 1 else 1, subtype, format=format) as f:
        for at in range(0, len(samples), 1 << 16):
            f.write(samples[at : at + (1 << 16)])
    return sink.getvalue()


if __name__ == "__main__":
    from huggingface_hub import hf_hub_download, snapshot_download

    for name in (WAV2VEC2, WHISPER):
        snapshot_download(name, local_dir=folder(name), allow_patterns=["*.json", "*.txt", "model.safetensors"])
    for name in (_VOICE, f"{_VOICE}.json"):
        hf_hub_download(VOICES, name, local_dir=folder(VOICES))
