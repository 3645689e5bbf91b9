"""Seeded inputs: python inputs.py NAME FOLDER"""

import io
import json
import sys
import tarfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import soundfile

_JSON = json.JSONEncoder(ensure_ascii=False)
RNG = np.random.default_rng(0)
SYLLABLES = [onset + rest for onset in "bdfgklmnprstwz" for rest in ("a", "e", "i", "o", "u", "an", "er", "ün")]
WORDS = pa.array(["".join(RNG.choice(SYLLABLES, 1 + min(rank // 80, 1) + rank % 2)) for rank in range(20_000)])


def texts(count: int, shortest: int, longest: int) -> pa.Array:
    ends = np.cumsum(RNG.integers(shortest, longest, count))
    ranks = np.exp(RNG.uniform(0, np.log(len(WORDS)), ends[-1])).astype(int) - 1  # a few words are very frequent
    return pc.utf8_capitalize(pc.binary_join(pa.ListArray.from_arrays(np.r_[0, ends], WORDS.take(ranks)), " "))


def voice(seconds: float, rate: int) -> np.ndarray:
    """Harmonics with a wandering pitch, in syllables, over noise."""
    ticks = np.arange(int(seconds * rate)) / rate
    phase = 2 * np.pi * np.cumsum(RNG.uniform(100, 220) * (1 + 0.1 * np.sin(3 * ticks))) / rate
    tone = sum(np.sin(k * phase) * RNG.uniform(0.2, 1) / k for k in range(1, 12))
    return 0.15 * tone * np.abs(np.sin(RNG.uniform(8, 14) * ticks)) + RNG.normal(0, 0.003, len(ticks))


def flac(samples: np.ndarray, rate: int) -> bytes:
    soundfile.write(sink := io.BytesIO(), samples, rate, format="FLAC")
    return sink.getvalue()


def speech(folder: Path, files: int, clips: int, rate: int) -> None:
    pool = [(flac(voice(seconds, rate), rate), seconds) for seconds in RNG.uniform(2, 15, 40)]
    for file in range(files):
        with tarfile.open(folder / f"shard-{file:05d}.tar", "w") as tar:
            for number, text in enumerate(texts(clips, 5, 40).to_pylist()):
                audio, seconds = pool[RNG.integers(len(pool))]
                for field, data in (
                    ("flac", audio),
                    ("json", json.dumps({"text": text, "duration": seconds}).encode()),
                ):
                    member = tarfile.TarInfo(f"{file:05d}_{number:06d}.{field}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))


def wide(folder: Path, files: int = 8, rows: int = 200_000) -> None:
    for file in range(files):
        columns = {"id": np.arange(rows) + file * rows, "text": texts(rows, 5, 60), "html": texts(rows, 40, 120)}
        columns["embedding"] = pa.FixedSizeListArray.from_arrays(RNG.random(32 * rows, np.float32), 32)
        columns["blob"] = pa.array(np.frombuffer(RNG.bytes(64 * rows), "V64"), pa.binary(64)).cast(pa.binary())
        pq.write_table(pa.table(columns), folder / f"part-{file:05d}.parquet", row_group_size=10_000)


def many(folder: Path, files: int = 188_000) -> None:
    pq.write_table(pa.table({"id": [1], "text": texts(1, 5, 20)}), sink := io.BytesIO())
    for number in range(files):
        if number % 1000 == 0:
            (parent := folder / f"{number // 1000:04d}").mkdir()
        (parent / f"part-{number:06d}.parquet").write_bytes(sink.getvalue())


def table(folder: Path, rows: int = 10_000_000) -> None:
    """Its keys include those of the speech tars."""
    for part in range(rows // 1_000_000):
        keys = [f"{file:05d}_{number:06d}" for file in range(part * 10, part * 10 + 10) for number in range(100_000)]
        pq.write_table(pa.table({"key": keys, "orth": texts(len(keys), 3, 12)}), folder / f"{part}.parquet")


def hour(folder: Path) -> None:
    (folder / "hour.flac").write_bytes(flac(np.tile(voice(60, 16_000), 60), 16_000))


def sentences(folder: Path, suffix: str, files: int = 8, rows: int = 250_000) -> None:
    for file in range(files):
        columns = {"id": np.arange(rows) + file * rows, "text": texts(rows, 5, 25)}
        table = pa.table({**columns, "seconds": RNG.uniform(1, 20, rows).round(3), "speaker": texts(rows, 1, 3)})
        with pa.output_stream(str(folder / f"part-{file}.{suffix}")) as sink:
            if suffix == "csv":
                pyarrow.csv.write_csv(table, sink)
            else:
                lines = table["text"].to_pylist() if suffix == "txt" else map(_JSON.encode, table.to_pylist())
                sink.write("\n".join([*lines, ""]).encode())


def tiny(folder: Path, files: int = 30_000) -> None:
    table = pa.table({"id": np.arange(files), "text": texts(files, 5, 20)})
    for number in range(files):
        pq.write_table(table.slice(number, 1), folder / f"part-{number:06d}.parquet")


def clips(folder: Path, files: int = 20_000) -> None:
    soundfile.write(sink := io.BytesIO(), voice(1, 16_000), 16_000, format="WAV")
    names = [f"{number:06d}.wav" for number in range(files)]
    for name in names:
        (folder / name).write_bytes(sink.getvalue())
    pyarrow.csv.write_csv(pa.table({"file_name": names, "text": texts(files, 5, 20)}), folder / "metadata.csv")


INPUTS = {
    **{suffix: partial(sentences, suffix=suffix) for suffix in ("csv", "jsonl", "jsonl.gz", "txt")},
    "rows": partial(sentences, suffix="jsonl", rows=50_000),
    "speech": partial(speech, files=8, clips=850, rate=16_000),
    "speech48": partial(speech, files=4, clips=100, rate=48_000),
    "remote": partial(speech, files=24, clips=120, rate=16_000),
    **{make.__name__: make for make in (wide, many, table, hour, tiny, clips)},
}

if __name__ == "__main__":
    Path(sys.argv[2]).mkdir(parents=True)
    INPUTS[sys.argv[1]](Path(sys.argv[2]))
