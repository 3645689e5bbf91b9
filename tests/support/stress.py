"""Readers for the stress test: `python -m support.stress KIND OUT ROWS_PER_FILE BUCKETS`."""

import sys
from pathlib import Path

import numpy as np

from sis_datasets import follow, open_dataset
from sis_datasets.outputs import Output
from support.data import wait_for


def expected_ids(bucket, first_row, count, per_file, buckets):
    rows = np.arange(first_row, first_row + count)
    return (rows // per_file * buckets + bucket) * per_file + rows % per_file


def checked_ids(table):
    ids = table["id"].to_numpy()
    assert (table["twice"].to_numpy() == 2 * ids).all()
    return ids


def read_by_following(out, per_file, buckets):
    seen = [0] * buckets
    for record in follow(out, timeout=120):
        assert record.first_row == seen[record.bucket]
        ids = checked_ids(record.batch)
        assert (ids == expected_ids(record.bucket, record.first_row, len(ids), per_file, buckets)).all()
        seen[record.bucket] += len(ids)
    return sum(seen), buckets


def read_by_opening(out, per_file, buckets):
    wait_for(lambda: Output.find(out))
    lengths, done = [0], False
    while not done:
        done = (Path(out) / "stats.json").exists()
        prefix, everything = (open_dataset(out, missing=how, order="source") for how in ("stop", "skip"))
        if len(prefix):
            assert (checked_ids(prefix.with_format("arrow")[:]) == np.arange(len(prefix))).all()
            ids = checked_ids(everything.with_format("arrow")[:])
            for bucket in range(buckets):
                own = ids[ids // per_file % buckets == bucket]
                assert (own == expected_ids(bucket, 0, len(own), per_file, buckets)).all()
        assert lengths[-1] <= len(prefix) <= len(everything)
        lengths.append(len(prefix))
    return lengths[-1], len(set(lengths))


if __name__ == "__main__":
    print(*globals()[f"read_by_{sys.argv[1]}"](sys.argv[2], *map(int, sys.argv[3:])))
