import random

import datasets
import numpy as np
import pyarrow as pa
import pytest

from sis_datasets import DataError, open_dataset, prepare, select
from sis_datasets.choose import Shuffle, Sort
from sis_datasets.outputs import Bucket
from sis_datasets.outputs.reading import windows
from support import data
from support.views import corpus, prepared, rows_of


def bytes_read():
    with open("/proc/self/io") as stream:
        return int(stream.read().split()[1])


def test_any_rows_of_any_type_can_be_picked_from_a_batch(tmp_path):
    rng, count = random.Random(0), 3000

    def column(make, dtype):
        return pa.array([None if rng.random() < 0.1 else make() for _ in range(count)], dtype)

    def floats(length):
        return [rng.random() for _ in range(length)]

    table = pa.table(
        {
            "text": column(lambda: "ü" * rng.randrange(40), pa.large_string()),
            "number": column(lambda: rng.randrange(99), pa.int64()),
            "flags": column(lambda: [rng.random() < 0.5 for _ in range(100)], pa.list_(pa.bool_())),
            "frames": column(lambda: [floats(2) for _ in range(rng.randrange(5))], pa.list_(pa.list_(pa.float64(), 2))),
            "meta": column(
                lambda: {"words": ["a" * rng.randrange(9)] * 3}, pa.struct({"words": pa.list_(pa.string())})
            ),
            "nothing": pa.nulls(count),
        }
    )
    out = prepared(tmp_path / "out", data.write(tmp_path, {"a.parquet": data.parquet_bytes(table)}))
    stored = Bucket(out / "dataset").split()
    for size in (1, 3, 40, 1000, 4000):
        rows = np.array([rng.randrange(1, count) for _ in range(size)])
        assert stored.resolver.batch(rows[None], table.column_names).to_pylist() == table.take(rows).to_pylist()
    assert stored.between(5, 9, ["meta.words"])["meta.words"].to_pylist() == table["meta"].flatten()[0][5:9].to_pylist()


def test_only_the_wanted_rows_and_columns_are_read(tmp_path):
    out = prepared(tmp_path / "out", data.speech_tars(tmp_path, 1, 50, seconds=3), "webdataset")
    folders = select(out, Shuffle(0), out=tmp_path / "view", concurrent=10)
    size = Bucket(out / "dataset").split().size
    for columns, limit in ((["__key__", "txt"], size / 5), (None, 4 * size)):
        before = bytes_read()
        assert sum(len(b) for folder in folders.values() for _, b in Bucket(folder).split().batches(0, columns)) == 50
        assert bytes_read() - before < limit


@pytest.mark.parametrize("block_hashes", ["there", "gone", "damaged"])
@pytest.mark.parametrize("column", ["txt", "wav"])
def test_whoever_takes_a_row_finds_its_changed_byte(tmp_path, column, block_hashes):
    def taken(folder):
        return [
            value for _, batch in Bucket(folder).split().batches(0, [column]) for value in batch[column].to_pylist()
        ]

    out = prepared(tmp_path / "out", data.speech_tars(tmp_path, 1, 50, seconds=3), "webdataset")
    folders = list(select(out, Shuffle(0), out=tmp_path / "view", concurrent=10).values())
    hashes = list(tmp_path.glob("**/.block-hashes/*"))
    assert len(hashes) == 2
    for path in hashes if block_hashes != "there" else ():
        path.unlink() if block_hashes == "gone" else path.write_bytes(bytes(path.stat().st_size))
    victim = taken(folders[7])[2]
    victim = victim.encode() if column == "txt" else victim["bytes"][-64:]
    with open(path := next(out.glob("dataset/*.arrow")), "r+b") as stream:
        whole = path.read_bytes()
        stream.seek(at := whole.index(victim) + len(victim) - 1)
        stream.write(bytes([whole[at] ^ 1]))
    with pytest.raises(DataError, match="does not match its hash.*verify"):
        taken(folders[7])


@pytest.mark.parametrize("step", [Shuffle(0), Sort("blob")])
@pytest.mark.parametrize("columns", [None, ["text", "corpus"]])
def test_batches_are_cut_alike_from_any_row_and_in_any_window(tmp_path, monkeypatch, step, columns):
    (folder,) = select({"a": corpus(tmp_path / "raw")}, step, out=tmp_path / "view").values()
    stored = Bucket(folder).split()
    monkeypatch.setattr(windows, "BATCH_BYTES", 4 * stored.resolver.row_bytes(columns or stored.features))
    whole = [(first, batch.to_pylist()) for first, batch in stored.batches(0, columns)]
    assert [row for _, rows in whole for row in rows] == [{c: r[c] for c in columns or r} for r in rows_of(folder)]
    monkeypatch.setattr(windows, "WINDOW_BYTES", 3 * windows.BATCH_BYTES)
    assert [(first, batch.to_pylist()) for first, batch in stored.batches(40, columns)] == whole[10:]
    monkeypatch.setattr(windows, "_OVERSIZE", 0)
    monkeypatch.setattr(windows.sorting, "SMALL_ROW_BYTES", 0)
    assert [(first, batch.to_pylist()) for first, batch in stored.batches(40, columns)] == whole[10:]


def test_the_types_that_datasets_adds_survive_a_view(tmp_path):
    types = {"id": datasets.Value("int8"), "grid": datasets.Array2D((None, 2), "float32")}
    types |= {"label": datasets.ClassLabel(names=["a", "b"]), "when": datasets.Value("timestamp[s]")}
    columns = {
        "id": range(60),
        "grid": [[[i, 1]] * (1 + i % 3) for i in range(60)],
        "label": [0, 1] * 30,
        "when": range(60),
    }
    if hasattr(datasets, "Json"):
        types["meta"], columns["meta"] = datasets.Json(), [{"n": i} for i in range(60)]
    dataset = datasets.Dataset.from_dict(columns, features=datasets.Features(types))
    dataset.save_to_disk(tmp_path / "saved")
    select(tmp_path / "saved", Shuffle(0), out=tmp_path / "view", concurrent=20)
    prepare(tmp_path / "view", out=tmp_path / "copy", concurrent=20, num_proc=1)
    for name in ("view", "copy"):
        found = open_dataset(tmp_path / name)
        assert found.features == dataset.features and list(found) == list(Shuffle(0)(dataset))
