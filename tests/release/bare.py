"""
Bare folders and archives that release 0.2.0 read without their texts. It runs this file too, so it must not change.

    python tests/release/write.py ../release-0.2.0 0.2.0 bare
"""

from release.cases import SOURCES, Case

TINY = {"max_shard_size": 1000}

CASES = {
    "clips": Case(f"{SOURCES}/clips", {"split": "train"}, TINY),
    "librispeech": Case(f"{SOURCES}/train.tar", {"split": "train"}, TINY),
}


def write_sources(folder):
    from support import data

    members = [("LibriSpeech/train/1/2/1-2.trans.txt", "".join(f"1-2-{n} CLIP {n}\n" for n in range(6)))]
    for n in range(6):
        data.write(folder, {f"clips/{n}.wav": data.clip(seed=n), f"clips/{n}.txt": f"clip {n}"})
        members.append((f"LibriSpeech/train/1/2/1-2-{n}.flac", data.clip(format="FLAC", seed=n)))
    data.write(folder, {"train.tar": data.tar_bytes(members)})
