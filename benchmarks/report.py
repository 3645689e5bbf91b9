"""
The time and memory of `sis-datasets report` as the rows grow, beside a pandas script that finds less.

    python benchmarks/report.py [--rows 10000000] [--clips 100000]
"""

import argparse
import json
import sys
from pathlib import Path

from measure import DATA, fresh, measured

CLI = [sys.executable, "-m", "sis_datasets"]
FILE_ROWS, WORDS, SPEAKERS = 250_000, 50_000, 20_000


def make(folder: Path, rows: int, with_audio: bool) -> None:
    """Sentences of 10 words. One row in a hundred is dev, and one in 10,000 has the name of the row before it."""
    import datasets
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    from sis_datasets import prepare
    from support.data import clip

    rng, sound = np.random.default_rng(0), clip(0.1)
    letters = np.array(list("etaoinshrdlucmfwypvbgkä"))
    words = pa.array(["".join(rng.choice(letters, rng.integers(2, 9))) for _ in range(WORDS)])
    files: dict[str, list[str]] = {"train": [], "dev": []}
    starts = [0, *range(rows // 100, rows, FILE_ROWS), rows]
    for start, stop in zip(starts, starts[1:]):
        numbers = np.arange(start, stop)
        chosen = words.take((WORDS * rng.random(10 * len(numbers)) ** 3).astype(int))
        columns = {
            "id": pa.array(numbers - (numbers % 10_000 == 9_999)).cast(pa.string()),
            "text": pc.binary_join(pa.ListArray.from_arrays(np.arange(len(numbers) + 1) * 10, chosen), " "),
            "speaker": pa.array(rng.integers(SPEAKERS, size=len(numbers))).cast(pa.string()),
        }
        if with_audio:
            columns["audio"] = pa.array(
                [{"bytes": sound[:-4] + n.to_bytes(4, "big"), "path": ""} for n in range(start, stop)]
            )
        else:
            columns["duration"] = pa.array(rng.uniform(3, 6, len(numbers)))
        pq.write_table(pa.table(columns), folder / f"{start}.parquet")
        files["train" if start else "dev"].append(str(folder / f"{start}.parquet"))
    options: dict = {"data_files": files}
    if with_audio:
        texts = dict.fromkeys(("id", "text", "speaker"), datasets.Value("string"))
        options["features"] = datasets.Features({**texts, "audio": datasets.Audio(decode=False)})
    prepare("parquet", out=folder / "out", load_dataset_opts=options, concurrent=8)


def with_pandas(out: Path) -> None:
    """What one would write in a notebook: totals, repeated names, overlaps, the alphabet and unseen words."""
    from collections import Counter

    from sis_datasets import open_dataset

    train, dev = (open_dataset(out, split).to_pandas() for split in ("train", "dev"))
    words, alphabet = set(), Counter()
    for text in train.text:
        words.update(text.split())
        alphabet.update(text)
    found = {
        "hours": train.duration.sum() / 3600,
        "speakers": train.speaker.nunique(),
        "repeated names": int(train.id.duplicated().sum()),
        "shared speakers": int(train.speaker.isin(dev.speaker).sum()),
        "alphabet": alphabet,
        "unseen": sum(word not in words for text in dev.text for word in text.split()),
    }
    print(json.dumps(found))


def last_json() -> dict:
    text = "\n" + (DATA / "last.log").read_text()
    return json.loads(text[text.index("\n{") :])


def check_agreement(ours: dict, theirs: dict) -> None:
    train, counts = ours["splits"]["train"], {f["kind"]: f["count"] for f in reversed(ours["findings"])}
    assert abs(train["hours"] - theirs["hours"]) < 1e-3 and ours["splits"]["dev"]["words"]["unseen"] == theirs["unseen"]
    assert (train["speakers"], train["alphabet"]) == (theirs["speakers"], theirs["alphabet"])
    assert all(counts[kind] == theirs[kind] for kind in ("repeated names", "shared speakers"))


def line(what: str, rows: int, run: dict[str, float]) -> None:
    figures = f"{run['wall']:.1f} | {run['cpu']:.1f} | {run['wall'] / rows * 1e6:.1f} | {run['memory']:,.0f}"
    print(f"| {what} | {rows:,} | {figures} |", flush=True)


def made(rows: int, with_audio: bool) -> Path:
    folder = fresh("report")
    measured([sys.executable, __file__, "--make", folder, "--rows", rows, "--clips", int(with_audio)])
    return folder / "out"


def compare(most: int, clips: int) -> None:
    print("| Run | Rows | Seconds | CPU seconds | µs per row | Peak MB |\n|---|--:|--:|--:|--:|--:|")
    for rows in (most // 10, most // 2, most):
        out = made(rows, False)
        line("report, texts", rows, measured([*CLI, "report", out, "--json", "--html", DATA / "report.html"]))
        ours = last_json()
        assert ours["rows"] == rows
        if rows == most // 10:
            line("pandas, texts", rows, measured([sys.executable, __file__, "--pandas", out]))
            check_agreement(ours, last_json())
    out = made(clips, True)
    for flags in ([], ["--deep"]):
        line(
            " ".join(["report", *flags]) + ", clips of 0.1 s", clips, measured([*CLI, "report", out, "--json", *flags])
        )
        assert abs(last_json()["hours"] - clips / 36_000) < 1e-6
    fresh("report")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--clips", type=int, default=100_000)
    for child in ("--make", "--pandas"):
        parser.add_argument(child, type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.make:
        make(args.make, args.rows, bool(args.clips))
    elif args.pandas:
        with_pandas(args.pandas)
    else:
        compare(args.rows, args.clips)
