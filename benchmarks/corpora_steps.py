"""The processes of corpora.py: python corpora_steps.py FUNCTION ARGUMENT... Each imports only what it needs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

RATE, PART, BUCKETS = 16_000, "train-clean-100", 8
PADDING = b"\x01" + (8192).to_bytes(3, "big") + bytes(8192)  # as the program `flac` leaves it in each file


def make_librispeech(folder: str, megabytes: str) -> None:
    import numpy as np
    from inputs import flac, texts, voice

    sounds, rng = [voice(16, RATE) for _ in range(41)], np.random.default_rng(0)
    root, size, chapter, speakers = Path(folder, "LibriSpeech"), 0, 0, set()
    while size < int(megabytes) * 1e6:
        speaker, chapter = chapter // 3 + 1, chapter + 1
        (home := root / PART / str(speaker) / str(chapter)).mkdir(parents=True)
        keys = [f"{speaker}-{chapter}-{number:04d}" for number in range(48)]
        for key in keys:
            samples = sounds[rng.integers(len(sounds))][: int(rng.uniform(9, 16) * RATE)] * rng.uniform(0.2, 1)
            data = flac(samples, RATE)
            size += (home / f"{key}.flac").write_bytes(data[:42] + PADDING + data[42:])
        lines = (f"{key} {text.upper()}\n" for key, text in zip(keys, texts(len(keys), 20, 50).to_pylist()))
        (home / f"{speaker}-{chapter}.trans.txt").write_text("".join(lines))
        speakers.add(f"{speaker} | F | {PART} | 25.0 | A reader\n")
    (root / "SPEAKERS.TXT").write_text("".join(sorted(speakers)))
    subprocess.run(["tar", "czf", f"{PART}.tar.gz", "LibriSpeech"], cwd=folder, check=True)
    shutil.rmtree(root)


def make_gigaspeech(folder: str, count: str) -> None:
    """A hundred segments for each recording, which are never opened."""
    with open(f"{folder}/GigaSpeech.json", "w") as document:
        document.write('{"audios": [')
        for number in range(int(count) // 100):
            aid = f"POD{number:010d}"
            Path(folder, f"{aid}.opus").write_bytes(b"OggS")
            said = {"speaker": "N/A", "text_tn": "SOME WORDS " * 12 + "<PERIOD>", "subsets": ["{XL}"]}
            segments = [{"sid": f"{aid}_S{n:07d}", "begin_time": n, "end_time": n + 0.9, **said} for n in range(100)]
            document.write("," * bool(number) + json.dumps({"aid": aid, "source": "podcast", "segments": segments}))
        document.write("]}")


def untar(folder: str, out: str, workers: str) -> None:
    os.execvp("sh", ["sh", "-c", 'tar xzf "$0" -C "$1" && sync', f"{folder}/{PART}.tar.gz", out])


def ours(folder: str, out: str, workers: str) -> None:
    from sis_datasets import prepare

    options = {"data_dir": f"{folder}/{PART}.tar.gz"}
    prepare("librispeech", out=out, load_dataset_opts=options, concurrent=BUCKETS, num_proc=int(workers))


def lhotse(folder: str, out: str, workers: str, form: str = "flac") -> None:
    subprocess.run(["tar", "xzf", f"{folder}/{PART}.tar.gz", "-C", out], check=True)
    from lhotse import CutSet
    from lhotse.recipes import prepare_librispeech

    cuts = CutSet.from_manifests(**prepare_librispeech(f"{out}/LibriSpeech", num_jobs=int(workers))[PART])
    os.mkdir(f"{out}/shar")
    cuts.to_shar(f"{out}/shar", fields={"recording": form}, shard_size=len(cuts) // BUCKETS + 1, num_jobs=int(workers))
    os.sync()


def lhotse_original(folder: str, out: str, workers: str) -> None:
    lhotse(folder, out, workers, "original")


def agree(unpacked: str, prepared: str, *others: str) -> None:
    """Each clip has the bytes and the text that tar has unpacked, and lhotse has them all."""
    import gzip

    import pyarrow as pa

    clips = {path.stem: path for path in Path(unpacked).rglob("*.flac")}
    texts = dict(line.split(" ", 1) for p in Path(unpacked).rglob("*.trans.txt") for line in p.read_text().splitlines())
    for shar in others:
        cuts = (json.loads(line) for path in Path(shar).rglob("cuts.*.gz") for line in gzip.open(path))
        assert {cut["supervisions"][0]["id"]: cut["supervisions"][0]["text"] for cut in cuts} == texts
    for batch in (batch for shard in Path(prepared).rglob("data-*.arrow") for batch in pa.ipc.open_stream(shard)):
        for row in batch.to_pylist():
            assert (row["text"], row["audio"]["bytes"]) == (texts[row["id"]], clips.pop(row["id"]).read_bytes())
    assert not clips


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
