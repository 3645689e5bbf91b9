"""Outputs to train on."""

import numpy as np

from sis_datasets import add_columns, select
from sis_datasets.choose import Mix, Shuffle

from . import data
from .exports import stored


def spoken(numbers, prefix="u", rate=8000, format="OGG", **options):
    """Each clip has noise and a length of its own."""
    return [
        {
            "id": f"{prefix}{i}",
            "text": f"{prefix} ünï {i}",
            "duration": (seconds := (10 + i * 7 % 40) / 100),
            "audio": {"bytes": data.clip(seconds, rate, format=format, seed=i, **options), "path": None},
        }
        for i in numbers
    ]


def in_buckets(out, rows, buckets=2, **options):
    return stored(out, *([rows[i] for i in part] for part in np.array_split(range(len(rows)), buckets)), **options)


def with_labels(row):
    return {"labels": [len(row["text"] or row["sentence"]), 3]}


def mix(folder, rows=20, buckets=2):
    """
    A shuffled view with repeats and an added column. Its corpora call their columns differently, and the second has
    segments of recordings and no durations.
    """
    first = in_buckets(folder / "a", spoken(range(rows), "a"), buckets)
    second = [
        {"__key__": r["id"], "sentence": r["text"], "audio": r["audio"], "recording": f"talk{i % 3}", "start": 1.0 * i}
        for i, r in enumerate(spoken(range(rows), "b"))
    ]
    corpora = {"a": first, "b": in_buckets(folder / "b", second, buckets)}
    select(corpora, [Mix({"a": 2}), Shuffle(1)], out=folder / "mixed", concurrent=3)
    add_columns(folder / "mixed", out=folder / "view", map_func=with_labels, num_proc=1)
    return folder / "view"
