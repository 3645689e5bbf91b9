"""The processes of speech.py: python speech_steps.py FUNCTION ARGUMENT... Each imports only what it needs."""

import io
import json
import os
import sys
import tarfile
from collections.abc import Iterator
from multiprocessing import Pool
from pathlib import Path

RATE, EVERY, LENGTH = 16_000, 6, 5.75  # a segment of LENGTH seconds begins every EVERY


def make_recordings(folder: str, ending: str, count: str, minutes: str) -> None:
    import soundfile
    from inputs import voice

    sounds, seconds = [voice(EVERY, RATE) for _ in range(23)], int(minutes) * 60
    with open(f"{folder}/recordings.jsonl", "w") as recordings, open(f"{folder}/supervisions.jsonl", "w") as segments:
        for number in range(int(count)):
            name, path = f"r{number:03d}", os.path.abspath(f"{folder}/{number:03d}.{ending}")
            with soundfile.SoundFile(path, "w", RATE, 1) as file:
                for start in range(0, seconds, EVERY):
                    file.write(sounds[(number + start) % len(sounds)])
                    times = {"start": start + 0.25, "duration": LENGTH, "channel": 0, "text": "some words " * 8}
                    print(json.dumps({"id": f"{name}-{start:05d}", "recording_id": name, **times}), file=segments)
            sizes = {"sampling_rate": RATE, "num_samples": seconds * RATE, "duration": seconds}
            sources = [{"type": "file", "channels": [0], "source": path}]
            print(json.dumps({"id": name, "sources": sources, **sizes}), file=recordings)


def make_kaldi(folder: str, count: str) -> None:
    """A hundred segments for each recording, and all recordings are one file."""
    Path(folder, "a.wav").touch()
    Path(folder, "wav.scp").write_text("".join(f"talk{n:07d} a.wav\n" for n in range(int(count) // 100 + 1)))
    lines = {"segments": "talk{talk:07d} {start} {start}.9", "text": "some words " * 12, "utt2spk": "spk{talk:07d}"}
    for name, line in lines.items():
        with open(f"{folder}/{name}", "w") as file:
            for talk, start in (divmod(number, 100) for number in range(int(count))):
                file.write(f"spk{talk:07d}-talk{talk:07d}-{start:05d} {line.format(talk=talk, start=start)}\n")


def split_lines(folder: str) -> None:
    """The least that a script does with a Kaldi folder."""
    found = {}
    for name in ("wav.scp", "segments", "text", "utt2spk"):
        with open(f"{folder}/{name}", encoding="utf-8") as file:
            found[name] = dict(line.rstrip("\n").split(None, 1) for line in file)


def ours(folder: str, out: str, workers: str) -> None:
    from sis_datasets import prepare
    from sis_datasets.audio import Transcode

    options = {"data_files": f"{folder}/*.jsonl", "split": "train"}
    prepare("lhotse", out=out, load_dataset_opts=options, map_func=Transcode(format="flac"), num_proc=int(workers))


def lhotse(folder: str, out: str, workers: str) -> None:
    from lhotse import CutSet, load_manifest

    manifests = {name: load_manifest(f"{folder}/{name}.jsonl") for name in ("recordings", "supervisions")}
    cuts = CutSet.from_manifests(**manifests).trim_to_supervisions(keep_overlapping=False)
    cuts.to_shar(out, fields={"recording": "flac"}, shard_size=300, num_jobs=int(workers))
    os.sync()


def _cut(path: str, segments: list[dict], out: str, at_once: bool) -> None:
    import soundfile

    with soundfile.SoundFile(path) as file, open(f"{out}/{segments[0]['recording_id']}.bare", "wb") as sink:
        samples = file.read(dtype="float32") if at_once else None
        for segment in segments:
            first, count = round(segment["start"] * RATE), round(segment["duration"] * RATE)
            if samples is None:
                file.seek(first)
            part = file.read(count, "int16") if samples is None else samples[first : first + count]
            soundfile.write(flac := io.BytesIO(), part, RATE, format="FLAC")
            sink.write(f"{segment['id']} {len(flac.getvalue())}\n".encode() + flac.getvalue())
        sink.flush()
        os.fsync(sink.fileno())


def bare(folder: str, out: str, workers: str, at_once: bool = False) -> None:
    import soundfile  # noqa: F401 (once, before the fork)

    segments: dict[str, list[dict]] = {}
    for segment in map(json.loads, open(f"{folder}/supervisions.jsonl")):
        segments.setdefault(segment["recording_id"], []).append(segment)
    recordings = map(json.loads, open(f"{folder}/recordings.jsonl"))
    with Pool(int(workers)) as pool:
        pool.starmap(_cut, [(r["sources"][0]["source"], segments[r["id"]], out, at_once) for r in recordings], 1)
        pool.close()
        pool.join()


def whole(folder: str, out: str, workers: str) -> None:
    bare(folder, out, workers, at_once=True)


def _clips(out: str) -> Iterator[tuple[str, bytes]]:
    import pyarrow as pa

    for path in Path(out).glob("*.bare"):
        with open(path, "rb") as file:
            while head := file.readline().split():
                yield head[0].decode(), file.read(int(head[1]))
    for path in Path(out).glob("recording.*.tar"):
        with tarfile.open(path) as tar:
            yield from ((m.name[:-5], tar.extractfile(m).read()) for m in tar if m.name.endswith(".flac"))
    for path in Path(out).glob("dataset/data-*.arrow"):
        for batch in pa.ipc.open_stream(path):
            yield from ((row["id"], row["audio"]["bytes"]) for row in batch.to_pylist())


def agree(*outs: str) -> None:
    """The same names, and in every tenth clip the same samples up to the rounding of floats."""
    import numpy as np
    import soundfile

    def sampled(out: str) -> dict[str, np.ndarray]:
        return {
            name: soundfile.read(io.BytesIO(data), dtype="int16", frames=1 if int(name[-5:]) % 60 else -1)[0]
            for name, data in _clips(out)
        }

    first, *others = map(sampled, outs)
    for out, other in zip(outs[1:], others):
        assert first and first.keys() == other.keys(), out
        assert all(np.abs(first[name].astype(int) - other[name]).max() <= 1 for name in first), out


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
