"""Makes a small speech corpus of tones: python make_corpus.py FOLDER"""

import io
import sys
import tarfile
from pathlib import Path

import numpy as np
import soundfile

WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def make_corpus(folder: Path, tars: int = 8, clips: int = 25) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(tars):
        path, rng = folder / f"shard-{number:03d}.tar", np.random.default_rng(number)
        if path.exists():
            continue
        with tarfile.open(path, "w") as tar:
            for clip in range(clips):
                digits = rng.integers(10, size=rng.integers(2, 8))
                pitch = np.repeat(200 + 40 * digits, 12_000)
                soundfile.write(
                    flac := io.BytesIO(), 0.3 * np.sin(2 * np.pi * np.cumsum(pitch) / 48_000), 48_000, format="FLAC"
                )
                for field, data in (("flac", flac.getvalue()), ("txt", " ".join(WORDS[d] for d in digits).encode())):
                    member = tarfile.TarInfo(f"{number:03d}_{clip:03d}.{field}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))


if __name__ == "__main__":
    make_corpus(Path(sys.argv[1]))
