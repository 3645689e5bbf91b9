"""Makes three recordings of tones, a Bliss corpus and a Kaldi folder: python make_speech_corpus.py FOLDER [N]

The folder's name names the corpus and its speakers, and decides what they say. A recording has N segments.
"""

import sys
from pathlib import Path
from xml.sax.saxutils import quoteattr

import numpy as np
import soundfile

WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
GENDERS = ("female", "male", "female")
BPE_CODES = ("n e</w>", "o ne</w>", "t h", "v e", "e e</w>", "r ee</w>")
RATE = 48_000


def make_speech_corpus(folder: Path, segments: int = 8) -> None:
    for name in ("audio", "data/train"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    bliss = ['<?xml version="1.0" encoding="utf-8"?>', f"<corpus name={quoteattr(folder.name)}>"]
    kaldi: dict[str, list[str]] = {name: [] for name in ("wav.scp", "segments", "text", "utt2spk", "spk2gender")}
    rng, prefix = np.random.default_rng(list(folder.name.encode())), "".join(filter(str.isalnum, folder.name))
    for number, gender in enumerate(GENDERS):
        speaker, recording, digits = f"{prefix}{number}", f"talk{number}", rng.integers(10, size=(segments, 4))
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
    files = {"corpus.xml": [*bliss, "</corpus>"], "bpe.codes": ["#version: 0.2", *BPE_CODES]}
    files |= {f"data/train/{name}": lines for name, lines in kaldi.items()}
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    make_speech_corpus(Path(sys.argv[1]), *map(int, sys.argv[2:]))
