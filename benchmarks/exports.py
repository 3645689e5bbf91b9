"""The Parquet and WebDataset exports beside a synced copy and their peers: python exports.py [GB] [ROUNDS]"""

import statistics
import subprocess
import sys
from pathlib import Path

from measure import DATA, fresh, measured

CLIP_BYTES, BUCKETS = 100_000, 4
OURS = [sys.executable, "-m", "sis_datasets"]
ITSELF = [sys.executable, __file__]


def make_input(folder: str, clips: str) -> None:
    """Tars of noise, which packs as badly as real clips do."""
    import io
    import tarfile

    import numpy as np
    import soundfile

    rng = np.random.default_rng(0)
    for bucket in range(BUCKETS):
        with tarfile.open(f"{folder}/{bucket}.tar", "w") as tar:
            for number in range(bucket, int(clips), BUCKETS):
                samples = rng.integers(-(2**15), 2**15, int(CLIP_BYTES / 2 * rng.uniform(0.5, 1.5)), np.int16)
                soundfile.write(wav := io.BytesIO(), samples, 16_000, format="WAV")
                fields = {"wav": wav.getvalue(), "txt": b"words of %d" % number, "json": b'{"speaker": %d}' % bucket}
                for field, data in fields.items():
                    member = tarfile.TarInfo(f"{number:08d}.{field}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))


def to_parquet(source: str, out: str) -> None:
    import datasets

    for number, bucket in enumerate(sorted(Path(source).glob("dataset_shard_*"))):
        datasets.load_from_disk(str(bucket)).to_parquet(f"{out}/{number}.parquet")


def shard_writer(source: str, out: str) -> None:
    import pyarrow as pa
    import webdataset

    with webdataset.ShardWriter(f"{out}/%05d.tar", maxsize=5e8, verbose=0) as writer:
        for shard in sorted(Path(source).glob("dataset_shard_*/*.arrow")):
            for row in (row for batch in pa.ipc.open_stream(pa.memory_map(str(shard))) for row in batch.to_pylist()):
                writer.write({**row, "wav": row["wav"]["bytes"]})


def digest(folder: str) -> None:
    """Of all keys, texts and clips, as each format's own library reads them."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    import webdataset
    import xxhash

    total, rows = xxhash.xxh3_64(), 0
    for path in sorted(Path(folder).rglob("*")):
        if path.suffix == ".tar":
            found = (
                (s["__key__"], s["txt"].decode(), s["wav"])
                for s in webdataset.WebDataset(str(path), shardshuffle=False)
            )
        elif path.suffix in (".arrow", ".parquet"):
            batches = (
                pa.ipc.open_stream(str(path)) if path.suffix == ".arrow" else pq.ParquetFile(path).iter_batches(100)
            )
            found = ((r["__key__"], r["txt"], r["wav"]["bytes"]) for batch in batches for r in batch.to_pylist())
        else:
            continue
        for key, text, clip in found:
            total.update(f"{key} {text} ".encode() + clip)
            rows += 1
    print(rows, total.hexdigest())


def prepared(gigabytes: float) -> Path:
    out = DATA / f"exports-{gigabytes:g}"
    if not (out / "stats.json").exists():
        tars = fresh()
        subprocess.run([*ITSELF, "make_input", tars, str(round(gigabytes * 1e9 / CLIP_BYTES))], check=True)
        options = ["--split", "train", "--concurrent", BUCKETS, "--out", fresh(out.name)]
        measured([*OURS, "run", "webdataset", "--data-files", *sorted(tars.iterdir()), *options])
    return out


def synced(command: list, out: Path) -> list:
    """The command, and then an fsync of each file that it wrote. Ours do that themselves."""
    return ["sh", "-c", 'out=$1; shift; "$@" && find "$out" -type f -exec sync {} +', "sh", out, *command]


def main(gigabytes: float = 1, rounds: float = 5) -> None:
    source, out = prepared(gigabytes), DATA / "out"
    commands = {
        "`cp` with fsync": synced(["cp", "-r", "--reflink=never", source, out], out),
        "`export-parquet`": [*OURS, "export-parquet", source, "--out", out],
        "`export-webdataset`": [*OURS, "export-webdataset", source, "--out", out],
        "`Dataset.to_parquet` with fsync": synced([*ITSELF, "to_parquet", source, out], out),
        "`webdataset.ShardWriter` with fsync": synced([*ITSELF, "shard_writer", source, out], out),
    }
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in commands}
    digests = set()
    for turn in range(int(rounds)):
        for name, command in list(commands.items())[: 3 if turn else None]:  # the slow peers run once
            fresh()
            runs[name].append(measured(command))
            if not turn:
                digests.add(subprocess.check_output([*ITSELF, "digest", out], text=True))
    fresh()
    if len(digests) > 1:
        raise SystemExit(f"the outputs differ: {digests}")
    print(f"{gigabytes:g} GB in {digests.pop().split()[0]} clips; medians of {int(rounds)} runs\n")
    print("| Command | Seconds | Times `cp` | CPU seconds | Peak MB |\n|---|---|---|---|---|")
    copy = statistics.median(run["wall"] for run in runs["`cp` with fsync"])
    for name, own in runs.items():
        wall, cpu, memory = (statistics.median(run[key] for run in own) for key in ("wall", "cpu", "memory"))
        print(f"| {name} | {wall:.2f} | {wall / copy:.2f} | {cpu:.2f} | {memory:.0f} |")


if __name__ == "__main__":
    CHILDREN = {function.__name__: function for function in (make_input, to_parquet, shard_writer, digest)}
    if sys.argv[1:] and sys.argv[1] in CHILDREN:
        CHILDREN[sys.argv[1]](*sys.argv[2:])
    else:
        main(*map(float, sys.argv[1:]))
