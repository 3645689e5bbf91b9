"""
Shuffled views of many shards.

    python many_buckets.py buckets [ROUNDS]    the same 5 million rows in 10 and in 1,000 buckets
    python many_buckets.py sorting             4 GB of text with and without the sorting pass. Limit memory to 1 GB
"""

import json
import os
import sys
from pathlib import Path
from statistics import median

from measure import DATA, fresh, measured

CLI = [sys.executable, "-m", "sis_datasets"]
ITSELF = [sys.executable, __file__]


def make_input(folder: str, rows: str, shards: str, least_words: str) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    from inputs import RNG, texts

    from sis_datasets import prepare

    files, step = [f"{folder}/{number:02d}.arrow" for number in range(50)], int(rows) // 50
    words = texts(step, int(least_words), 2 * int(least_words))
    for number, path in enumerate(files):
        numbers = pa.array(np.arange(step) + number * step).cast(pa.string())
        columns = {"id": pc.binary_join_element_wise("utterance", numbers, "-"), "duration": RNG.uniform(1, 15, step)}
        columns |= {"speaker": pa.array(RNG.integers(int(rows) // 100, size=step)).cast(pa.string()), "text": words}
        with pa.ipc.new_stream(path, (table := pa.table(columns)).schema) as writer:
            writer.write_table(table, 5000)
    options = {"data_files": files, "split": "train"}
    prepare("arrow", out=f"{folder}/buckets", load_dataset_opts=options, concurrent=10, num_shards=int(shards) // 10)
    for path in files:
        Path(path).unlink()


def source(name: str, *shape: int) -> Path:
    if not (DATA / name / "buckets/stats.json").exists():
        measured([*ITSELF, "make_input", fresh(name), *shape])
    return DATA / name / "buckets"


def opened(view: str) -> None:
    from sis_datasets import open_dataset

    assert open_dataset(view)[4_999_999]["text"]


def buckets(rounds: str = "1") -> None:
    given = source("many-buckets", 5_000_000, 1000, 7)
    assert json.loads((given / "stats.json").read_text())["shards"] == 1000
    works = {
        "`select`": lambda view, count: [
            *CLI,
            "select",
            given,
            "--choose",
            "Shuffle(1)",
            "--concurrent",
            count,
            "--out",
            fresh(view.name),
        ],
        "`open_dataset`": lambda view, _: [*ITSELF, "opened", view],
        "`report`": lambda view, _: [*CLI, "report", view, "--json"],
        "STM": lambda view, _: [*CLI, "export-transcripts", view, "--format", "stm", "--out", fresh() / "stm"],
        "Bliss": lambda view, _: [*CLI, "export-bliss", view, "--no-audio", "--out", fresh()],
    }
    print("| Work | 10 buckets | 1,000 buckets | Ratio |\n|---|---|---|--:|")
    for name, command in works.items():
        runs: dict[int, list[dict[str, float]]] = {10: [], 1000: []}
        for count in [*runs] * int(rounds):
            runs[count].append(measured(command(DATA / f"view-{count}", count)))
        found = [[median(run[key] for run in own) for key in ("wall", "memory")] for own in runs.values()]
        cells = " | ".join(f"{wall:.1f} s, {memory:,.0f} MB" for wall, memory in found)
        print(f"| {name} | {cells} | {found[1][0] / found[0][0]:.2f} |", flush=True)


def read(view: str, how: str) -> None:
    from sis_datasets.outputs import Output
    from sis_datasets.outputs.reading import sorting

    if how == "directly":
        sorting.SMALL_ROW_BYTES = 0
    rows = sum(len(batch) for part in Output.open(view).split().parts for _, batch in part.batches())
    from_disk = next(line for line in Path("/proc/self/io").read_text().splitlines() if line.startswith("read_bytes"))
    print(f"{rows:,} rows, {int(from_disk.split()[1]) / 1e9:.1f} GB from the disk")


def sorting() -> None:
    given = source("larger-than-memory", 4_000_000, 10, 100)
    measured([*CLI, "select", given, "--choose", "Shuffle(1)", "--out", view := fresh("view")])
    print(f"{json.loads((given / 'stats.json').read_text())['bytes'] / 1e9:.1f} GB")
    for how in ("sorted", "directly"):
        for shard in given.glob("*/*.arrow"):
            with open(shard) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        wall = measured([*ITSELF, "read", view, how])["wall"]
        print(f"{how}: {wall:.0f} s, {(DATA / 'last.log').read_text().strip()}", flush=True)


if __name__ == "__main__":
    DATA.mkdir(parents=True, exist_ok=True)
    {each.__name__: each for each in (buckets, sorting, make_input, opened, read)}[sys.argv[1]](*sys.argv[2:])
