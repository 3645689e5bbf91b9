"""Makes recordings with subtitles, in which each digit is "spoken" as a tone: python make_talks.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import soundfile

WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
SPEAKERS = ("ann", "ben", "eva", "ian", "joy", "max", "sue", "tom")
CUES, EVERY, RATE = 50, 3, 44_100  # a cue begins every EVERY seconds


def stamp(seconds: float) -> str:
    return f"00:{int(seconds) // 60:02d}:{seconds % 60:06.3f}".replace(".", ",")


def make_talks(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for speaker in SPEAKERS:
        samples, cues = np.zeros(CUES * EVERY * RATE), []
        for number in range(CUES):
            digits, start = rng.permutation(10)[: rng.integers(2, 9)], number * EVERY
            pitch = np.repeat(300 + 100 * digits, RATE // 4)
            samples[start * RATE :][: len(pitch)] = 0.3 * np.sin(2 * np.pi * np.cumsum(pitch) / RATE)
            text = " ".join(WORDS[digit] for digit in digits).capitalize()
            cues.append(f"{number + 1}\n{stamp(start)} --> {stamp(start + len(digits) / 4)}\n{text}.\n")
        soundfile.write(folder / f"{speaker}.flac", samples, RATE)
        (folder / f"{speaker}.srt").write_text("\n".join(cues), encoding="utf-8")
    print(f"{folder}: {len(SPEAKERS)} recordings with {CUES} subtitles each")


if __name__ == "__main__":
    make_talks(Path(sys.argv[1]))
