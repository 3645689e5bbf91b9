"""Real models, and speech that a model speaks. Run as a script, this downloads them into its Python's environment."""

import io
import json
import os
import subprocess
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


def python(code):
    """What it prints in a process of its own, where torch and its threads harm no later fork."""
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip()


def make_small(root):
    """Random CTC models, which load at once and give a text for any sound."""
    import torch
    import transformers
    from safetensors.torch import save_file

    def vocabulary(letters):
        return {token: number for number, token in enumerate(["<pad>", "<s>", "</s>", "<unk>", "|", *letters])}

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    sizes |= {"conv_dim": [16] * 7, "num_conv_pos_embedding_groups": 2, "vocab_size": 10, "initializer_range": 0.5}
    languages = {"deu": vocabulary("abcde"), "ell": vocabulary("αβγδε")}
    for seed, name in enumerate(["one", "two", "adapters", "no-head", "lost-head"]):
        torch.manual_seed(seed)
        path, adapts = Path(root, name), name == "adapters"
        more = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "adapter_attn_dim": 4} if adapts else {}
        kind = transformers.Wav2Vec2Model if "head" in name else transformers.Wav2Vec2ForCTC
        (model := kind(transformers.Wav2Vec2Config(**sizes, **more))).save_pretrained(path)
        transformers.Wav2Vec2FeatureExtractor(return_attention_mask=adapts).save_pretrained(path)
        (path / "vocab.json").write_text(json.dumps(languages if adapts else languages["deu"]))
        transformers.Wav2Vec2CTCTokenizer(path / "vocab.json", target_lang="deu" if adapts else None).save_pretrained(
            path
        )
        for language in languages if adapts else ():
            save_file(model._get_adapters(), path / f"adapter.{language}.safetensors")
    (path / "config.json").write_text((path / "config.json").read_text().replace("Wav2Vec2Model", "Wav2Vec2ForCTC"))


if __name__ == "__main__":
    from huggingface_hub import hf_hub_download, snapshot_download

    for name in (WAV2VEC2, WHISPER):
        snapshot_download(name, local_dir=folder(name), allow_patterns=["*.json", "*.txt", "model.safetensors"])
    for name in (_VOICE, f"{_VOICE}.json"):
        hf_hub_download(VOICES, name, local_dir=folder(VOICES))
