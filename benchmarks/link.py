"""How well one task fills the link to a loopback Hub, beside `datasets`."""

import argparse
import io
import os
import random
import subprocess
import sys
import tarfile
from pathlib import Path

from measure import fresh, hub, measured

REPO = "lab/corpus"
# The peers keep their own defaults. `load_dataset` is done when its cache holds the rows, with no further copy.
LOAD = f"""
import sys, datasets
datasets.config.USE_PARQUET_EXPORT = False
datasets.load_dataset("webdataset", data_files="hf://datasets/{REPO}/*.tar", split="train", cache_dir=sys.argv[1])
"""
STREAM = f"""
import sys, datasets, pyarrow as pa
datasets.config.USE_PARQUET_EXPORT = False
rows = datasets.load_dataset("webdataset", data_files="hf://datasets/{REPO}/*.tar", split="train", streaming=True)
table = pa.Table.from_pylist(list(rows))
with pa.ipc.new_stream(sys.argv[1] + "/rows.arrow", table.schema) as writer:
    writer.write_table(table)
"""
DIGEST = """
import pathlib, sys, pyarrow as pa, xxhash
tables = (pa.ipc.open_stream(path).read_all() for path in sorted(pathlib.Path(sys.argv[1]).rglob("*.arrow")))
digest = xxhash.xxh3_64()
for table in tables:
    for batch in table.select(["__key__", "bin"]).to_batches(100):
        for row in batch.to_pylist():
            digest.update(row["__key__"].encode() + row["bin"])
print(digest.hexdigest())
"""


def tars(name: str, files: int, samples: int, size: int) -> Path:
    folder, rng = fresh(name), random.Random(0)
    for file in range(files):
        with tarfile.open(folder / f"{file:05d}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for sample in range(samples):
                member = tarfile.TarInfo(f"{file}_{sample}.bin")
                member.size = size
                archive.addfile(member, io.BytesIO(rng.randbytes(size)))
    return folder


def compare(title: str, folder: Path, contenders: dict[str, list], **link: float) -> None:
    """The first contender is ours."""
    seconds, digests = {}, set()
    with hub(folder, **link):
        for name, command in contenders.items():
            out = fresh()
            os.environ["HF_HOME"] = str(fresh("home"))
            seconds[name] = measured([*command, out])["wall"]
            digests.add(subprocess.check_output([sys.executable, "-c", DIGEST, out]))
    if len(digests) > 1:
        raise RuntimeError(f"{title}: the outputs differ")
    ours = next(iter(seconds.values()))
    for name, wall in seconds.items():
        print(f"| {title} | {name} | {wall:.1f} | {wall / ours:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=400, help="of the large tar; 0 leaves it out")
    parser.add_argument("--files", type=int, default=300, help="the small files; each costs `datasets` 0.2 s")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="also run our side from its recipe/ folder")
    args = parser.parse_args()
    run = ["-m", "sis_datasets", "run", REPO, "--split", "train", "--out"]
    ours = {"sis-datasets": [sys.executable, *run]}
    other = ["env", f"PYTHONPATH={args.against}/recipe", sys.executable, *run]
    release = {"the other checkout": other} if args.against else {}
    print("| Input and link | Tool | Seconds | Times ours |\n|---|---|---|---|")
    if args.megabytes:
        folder = tars("link", 1, args.megabytes * 10, 100_000)
        contenders = ours | release | {"`load_dataset`": [sys.executable, "-c", LOAD]}
        compare(f"One tar of {args.megabytes} MB, 10 MB/s a connection", folder, contenders, bytes_per_second=10e6)
    if args.files:
        folder = tars("link", args.files, 2, 8_000)
        contenders = ours | release | {"`datasets` streaming": [sys.executable, "-c", STREAM]}
        compare(f"{args.files:,} small tars, 50 ms a request", folder, contenders, latency=0.05)
    for name in ("link", "out", "home"):
        fresh(name)


if __name__ == "__main__":
    main()
