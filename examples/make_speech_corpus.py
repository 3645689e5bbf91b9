"""Makes three recordings of tones, with a Bliss corpus and a Kaldi folder: python make_speech_corpus.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import soundfile

WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
SPEAKERS = {"speaker0": "female", "speaker1": "male", "speaker2": "female"}
RATE, SEGMENTS = 48_000, 8


def make_speech_corpus(folder: Path) -> None:
    for name in ("audio", "data/train"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    bliss = ['<?xml version="1.0" encoding="utf-8"?>', '<corpus name="tones">']
    kaldi: dict[str, list[str]] = {name: [] for name in ("wav.scp", "segments", "text", "utt2spk", "spk2gender")}
    for number, (speaker, gender) in enumerate(SPEAKERS.items()):
        recording, digits = f"talk{number}", np.random.default_rng(number).integers(10, size=(SEGMENTS, 4))
        pitch = np.repeat(200 + 40 * digits.ravel(), RATE // 4)  # a second for each segment
        soundfile.write(folder / f"audio/{recording}.flac", 0.3 * np.sin(2 * np.pi * np.cumsum(pitch) / RATE), RATE)
        bliss += [
            f'  <speaker-description name="{speaker}"><gender>{gender}</gender></speaker-description>',
            f'  <recording name="{recording}" audio="audio/{recording}.flac">',
            f'    <speaker name="{speaker}"/>',
        ]
        kaldi["wav.scp"].append(f"{recording} audio/{recording}.flac")
        kaldi["spk2gender"].append(f"{speaker} {gender[0]}")
        for start, said in enumerate(digits):
            utterance, text = f"{speaker}-{recording}-{start}", " ".join(WORDS[digit] for digit in said)
            bliss.append(f'    <segment name="{start}" start="{start}" end="{start + 1}"><orth>{text}</orth></segment>')
            kaldi["segments"].append(f"{utterance} {recording} {start} {start + 1}")
            kaldi["text"].append(f"{utterance} {text}")
            kaldi["utt2spk"].append(f"{utterance} {speaker}")
        bliss.append("  </recording>")
    files = {"corpus.xml": [*bliss, "</corpus>"]} | {f"data/train/{name}": lines for name, lines in kaldi.items()}
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    make_speech_corpus(Path(sys.argv[1]))
