"""Small corpora, and the rows of an output as plain values."""

import pyarrow as pa

from sis_datasets import open_dataset, prepare
from sis_datasets.outputs import Bucket, Output
from support import data


def corpus(out, *, files=4, rows=30, concurrent=3, name="u", **arguments):
    """Row `i` lasts 1 to 5 s, is spoken by one of 12 speakers, and its bytes tell its name."""
    tables = {}
    for file in range(files):
        numbers = range(file * rows, (file + 1) * rows)
        columns = {
            "id": [f"{name}{i}" for i in numbers],
            "speaker": [f"s{i % 12}" for i in numbers],
            "text": [f"text {i % 100}" for i in numbers],
            "duration": [1.0 + i % 5 for i in numbers],
            "blob": [blob_of(f"{name}{i}") for i in numbers],
        }
        tables[f"{file:02d}.parquet"] = data.parquet_bytes(columns, row_group_size=8)
    return prepared(out, data.write(out.with_name(f"{out.name}-source"), tables), concurrent=concurrent, **arguments)


def prepared(out, files, builder="parquet", **arguments):
    options = {"data_files": files} if isinstance(files, dict) else {"data_files": files, "split": "train"}
    prepare(builder, out=out, load_dataset_opts=options, num_proc=1, **arguments)
    return out


def blob_of(name):
    return name.encode() * 700


def rows_of(out, split=None, **options):
    return open_dataset(out, split, **options).with_format("arrow")[:].to_pylist()


def ids_of(out, split=None, **options):
    return [row["id"] for row in rows_of(out, split, **options)]


def stored_rows(out, split=None):
    """By the reader of the engine and the exports, which shares little with `open_dataset`."""
    batches = [
        batch for folder in Output.open(out).folders.values() for _, batch in Bucket(folder).split(split).batches()
    ]
    return pa.Table.from_batches(batches).to_pylist() if batches else []


def names_of(out, split=None):
    parts = [Bucket(folder).split(split) for folder in Output.open(out).folders.values()]
    return [
        name
        for stored in parts
        for first, batch in stored.batches(0, [stored.find("name")])
        for name in stored.names(first, batch, stored.find("name"))
    ]
