"""The measurements that have no peer. Each returns a line."""

import os
import sys
from pathlib import Path

from measure import DATA, fresh, hub, measured, source

CLI = [sys.executable, "-m", "sis_datasets"]


def python(code: str) -> tuple[dict[str, float], str]:
    result = measured([sys.executable, "-c", code])
    return result, (DATA / "last.log").read_text().splitlines()[-1]


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def listing() -> str:
    with hub(source("many")) as counts:
        run = measured([*CLI, "run", "lab/corpus", "--out", fresh(), "--concurrent", 1000, "--bucket", 7])
    return (
        f"188,000 Hub files, planned and one bucket of 1,000 run: {run['wall']:.1f} s, {run['memory']:.0f} MB, {counts}"
    )


def small_files() -> str:
    run = measured([*CLI, "run", source("many"), "--out", out := fresh()])
    return f"188,000 local files: {run['wall']:.0f} s, {run['memory']:.0f} MB, {len(list(out.rglob('*.arrow')))} shard"


def column() -> str:
    with hub(source("wide")) as counts:
        measured([*CLI, "run", "lab/corpus", "--out", fresh(), "--columns", "id"])
    return f"columns=['id'] fetches {counts['sent'] / size_of(source('wide')):.1%} of the bytes"


def growth() -> str:
    tars, runs = sorted(source("speech").iterdir()), []
    for times in (1, 10):
        runs.append(measured([*CLI, "run", "webdataset", "--data-files", *tars * times, "--out", out := fresh()]))
    size = size_of(out) / 1e9
    peek, verify = measured([*CLI, "peek", out, "--index", 60_000]), measured([*CLI, "verify", out])
    ratios = ", ".join(f"{key} {runs[0][key]:.4g} to {runs[1][key]:.4g}" for key in ("wall", "memory"))
    looks = f"peek takes {peek['wall']:.2f} s and verify {verify['wall']:.2f} s"
    return f"ten times the input: {ratios}. In its {size:.1f} GB, {looks}"


def one_file() -> str:
    """Tars that `cat` has joined, with other keys in each."""
    code = f"""
import tarfile
from pathlib import Path
with tarfile.open({str(big := fresh("big") / "big.tar")!r}, "w") as big:
    for number, path in enumerate(sorted(Path({str(source("speech"))!r}).iterdir()) * 5):
        with tarfile.open(path) as tar:
            for member in tar:
                data, member.name = tar.extractfile(member), f"{{number}}/{{member.name}}"
                big.addfile(member, data)
print()
"""
    python(code)
    size = big.stat().st_size / 1e9
    run, _ = python(f"""
import zlib, sis_datasets
sis_datasets.prepare({str(big)!r}, out={str(fresh())!r}, num_proc=2,
                     map_func=lambda row: {{"n": len(zlib.compress(row["flac"]["bytes"][:40_000]))}})
""")
    fresh("big")
    return (
        f"one file of {size:.1f} GB: {run['wall']:.1f} s at {run['cpu'] / run['wall']:.2f} CPUs, {run['memory']:.0f} MB"
    )


def lookup() -> str:
    """The index is built by a process of its own, as a job's planning task does it."""
    code = f"""
import sys
from pathlib import Path
from sis_datasets import Lookup, prepare
from sis_datasets.audio import Transcode

def private(row):
    print(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0], file=open(sys.argv[1] + ".kB", "a"))

table = [Lookup({str(source("table"))!r}, key="key")] if sys.argv[1].endswith("with") else []
functions = [*table, Transcode(column="flac", sampling_rate=16_000, format="ogg"), private]
prepare({str(source("speech48"))!r}, out=sys.argv[1], map_func=functions, only_buckets=[] if sys.argv[2:] else None)
"""
    out = fresh()
    index = measured([sys.executable, "-c", code, out / "with", "index only"])
    parts = [f"index of 10 million rows, once: {index['wall']:.1f} s, {index['memory']:.0f} MB"]
    for name in ("with", "without"):
        wall = measured([sys.executable, "-c", code, out / name])["wall"]
        private = max(map(int, (out / f"{name}.kB").read_text().split())) / 1e3
        parts.append(f"{name}: {wall:.2f} s, {private:.0f} MB private in a worker")
    return "; ".join(parts)


def segments() -> str:
    return python(f"""
import io, time, soundfile
from sis_datasets.audio.value import AudioValue
data = open({str(source("hour") / "hour.flac")!r}, "rb").read()
began = time.perf_counter()
whole = soundfile.read(io.BytesIO(data), dtype="float32")[0]
middle, audio = time.perf_counter(), AudioValue(data, None)
parts = [audio.read(6 * n + 0.25, 6 * n + 6) for n in range(600)]
end = time.perf_counter()
assert all((part == whole[96_000 * n + 4000 : 96_000 * (n + 1)]).all() for n, part in enumerate(parts))
print(f"an hour of FLAC: decoded in {{middle - began:.2f}} s, cut into 600 equal segments in {{end - middle:.2f}} s")
""")[1]


def buckets() -> str:
    options = ["--max-files", 5000, "--concurrent", 1000, "--max-shard-size", 1, "--split", "train"]
    measured([*CLI, "run", source("many"), "--out", out := fresh(), *options])
    status, combine = (
        measured([*CLI, "status", out]),
        measured([*CLI, "combine", out, "--out", joined := fresh("joined")]),
    )
    links = sum(os.stat(path).st_nlink == 2 for path in joined.glob("*.arrow"))
    return (
        f"status on 1,000 buckets: {status['wall']:.2f} s. Combining {links:,} shards as links: {combine['wall']:.2f} s"
    )


def job() -> str:
    return python("""
import os, shutil, sys, time
sys.path.append(os.path.dirname(os.path.realpath(shutil.which("sis") or ".")))
try:
    from sisyphus import tk
except ImportError:
    sys.exit(print("skipped: Sisyphus is neither importable nor on PATH"))
began = time.perf_counter()
from sis_datasets.jobs import TransformAndMapHuggingFaceDatasetJob as Job
Job("webdataset", load_dataset_opts={"data_files": [tk.Path(f"/c/{n}.tar") for n in range(5000)]}, concurrent=100)
print(f"importing and making a job of 5,000 tk.Paths: {time.perf_counter() - began:.2f} s")
""")[1]


LINES = {
    line.__name__: line for line in (listing, small_files, column, growth, one_file, lookup, segments, buckets, job)
}
