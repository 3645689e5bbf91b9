"""Each way to do the works on text formats and small files: python tables.py WORK NAME SOURCE OUT"""

import builtins
import os
import sys
import time
from glob import glob
from typing import Any

from contenders import WORKERS, files_in, in_workers, loaded, ours, per_file, write_batches

BUILDERS = {"csv": "csv", "jsonl": "json", "jsonl_gz": "json", "lines": "text", "function": "json", "tiny": "parquet"}
OPEN_SECONDS = 0.002  # of a network file system


def with_length(row: dict) -> dict:
    return {"text": row["text"].lower(), "words": len(row["text"].split())}


def by_ours(work: str, source: str, out: str) -> None:
    if work == "slow_opens":
        _delay_opens(source)
    ours(source, out, map_func=with_length if work == "function" else None)


def _delay_opens(source: str) -> None:
    def delayed(opener: Any) -> Any:
        def slow(path: Any, *args: Any, **options: Any) -> Any:
            if str(path).startswith(source):
                time.sleep(OPEN_SECONDS)
            return opener(path, *args, **options)

        return slow

    os.open, builtins.open = delayed(os.open), delayed(builtins.open)


def by_incumbent(work: str, source: str, out: str) -> None:
    dataset = loaded(BUILDERS[work], source, out)
    dataset = dataset.map(with_length, num_proc=WORKERS) if work == "function" else dataset
    dataset.save_to_disk(f"{out}/dataset", num_proc=WORKERS)


def _read_by_arrow(path: str, target: str) -> None:
    import pyarrow.csv
    import pyarrow.json

    if ".json" in path:
        batches = pyarrow.json.open_json(path, pyarrow.json.ReadOptions(use_threads=False))
    elif path.endswith(".csv"):
        batches = pyarrow.csv.open_csv(path, pyarrow.csv.ReadOptions(use_threads=False))
    else:
        whole_lines = pyarrow.csv.ParseOptions(delimiter="\1", quote_char=False)
        batches = pyarrow.csv.open_csv(
            path, pyarrow.csv.ReadOptions(use_threads=False, column_names=["text"]), whole_lines
        )
    write_batches(batches, target)


def _read_tiny(paths: list[str], target: str) -> None:
    import pyarrow.parquet as pq

    write_batches((batch for path in paths for batch in pq.ParquetFile(path).iter_batches(use_threads=False)), target)


def by_limit(work: str, source: str, out: str) -> None:
    """Arrow's own reader and a synced stream in each worker, or `tar` for the clips."""
    if work == "clips":
        os.execvp("sh", ["sh", "-c", 'tar -cf "$1/all.tar" -C "$0" . && sync "$1/all.tar"', source, out])
    import pyarrow  # noqa: F401 - once, and not in each worker

    if work == "tiny":
        paths = sorted(glob(f"{source}/*.parquet"))
        in_workers(_read_tiny, [(paths[i::WORKERS], f"{out}/{i}.arrow") for i in range(WORKERS)])
    else:
        per_file(_read_by_arrow, source, out)


def by_polars(work: str, source: str, out: str) -> None:
    os.environ["POLARS_MAX_THREADS"] = str(WORKERS)
    import polars

    paths, target = files_in(source), f"{out}/all.ipc"
    if work == "lines":
        frame = polars.scan_csv(paths, separator="\1", quote_char=None, has_header=False, new_columns=["text"])
    else:
        scan: Any = {"csv": polars.scan_csv, "json": polars.scan_ndjson, "parquet": polars.scan_parquet}
        frame = scan[BUILDERS[work]](paths)
    frame.sink_ipc(target, compression="uncompressed", sync_on_close="all")


if __name__ == "__main__":
    globals()[f"by_{sys.argv[2]}"](sys.argv[1], *sys.argv[3:])
