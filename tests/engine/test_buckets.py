import json
import os
import warnings

import datasets
import numpy as np
import pytest

from sis_datasets import SpecError, open_dataset, prepare
from sis_datasets.audio import Transcode
from sis_datasets.engine import flow, job
from sis_datasets.plan.buckets import assign
from sis_datasets.spec import make_spec
from support import data, functions


def test_each_bucket_holds_every_nth_file_in_order(tmp_path, run):
    out = run("webdataset", data.speech_tars(tmp_path, 7), concurrent=3, max_shard_size=20_000)
    for bucket in range(3):
        assert data.table_of(out / f"dataset_shard_{bucket}")["__key__"].to_pylist() == data.keys_of(
            range(bucket, 7, 3)
        )
    assert max(map(len, data.shards_of(out).values())) <= 20_000


def test_max_files_counts_before_bucketing(tmp_path, run):
    out = run("parquet", data.numbered_parquet(tmp_path, 6, 1), concurrent=2, max_files=3)
    assert list(open_dataset(out)["id"]) == [0, 2, 1]


@pytest.mark.parametrize(
    "transform", [{}, {"transform": functions.even_ids}, {"transform": functions.even_ids, "transform_scope": "rows"}]
)
def test_an_empty_bucket_keeps_its_mapped_columns_and_loads(tmp_path, run, transform):
    out = run("parquet", data.numbered_parquet(tmp_path, 1), concurrent=2, map_func=functions.logged, **transform)
    empty, full = (datasets.load_from_disk(str(out / f"dataset_shard_{i}")) for i in (1, 0))
    assert len(empty) == 0 and empty.features == full.features and "tag" in empty.features


def test_a_split_with_fewer_files_than_buckets_loads_everywhere(tmp_path):
    files = data.numbered_parquet(tmp_path, 3)
    folders = prepare(
        "parquet",
        out=tmp_path / "out",
        load_dataset_opts={"data_files": {"train": files[:2], "dev": files[2]}},
        concurrent=2,
    )
    assert datasets.load_from_disk(str(folders[1])).shape == {"train": (25, 2), "dev": (0, 2)}


def test_indices_are_unique_over_buckets(tmp_path, run):
    out = run(
        "parquet",
        data.numbered_parquet(tmp_path, 2, 3),
        concurrent=2,
        map_func=lambda row, i: {"i": i},
        map_opts={"with_indices": True},
    )
    assert list(open_dataset(out)["i"]) == [0, 2, 4, 1, 3, 5]


def test_a_transform_that_needs_all_rows_is_warned_of_or_refused(tmp_path, run):
    files = data.numbered_parquet(tmp_path)
    with pytest.warns(UserWarning, match="shuffle.*one bucket of 2"):
        run("parquet", files, transform=functions.shuffled, concurrent=2)
    with pytest.raises(SpecError, match="shuffle.*row by row"):
        run("parquet", files, transform=functions.shuffled, transform_scope="rows")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        run("parquet", files, transform=functions.even_ids, concurrent=2)


def test_batches_are_full_except_at_a_files_end(tmp_path, run):
    files = data.speech_tars(tmp_path, 2, 10)
    options = {"batched": True, "batch_size": 4}
    out = run(
        "webdataset",
        files,
        map_func=lambda b: {"n": [len(b["txt"])] * len(b["txt"])},
        map_opts=options,
        max_shard_size=9000,
    )
    assert list(open_dataset(out)["n"]) == ([4] * 8 + [2] * 2) * 2


def uneven(row):
    number = row["id"]
    if number % 5 == 0:
        row["text"] = None
    if number % 7 == 0:
        return {"extra": {"a": [number, 0.5] if number > 40 else [number], "b": None if number < 60 else "x"}}
    return {"flag": number % 2 == 0 if number % 3 else None, "id": number}


def test_the_bytes_do_not_depend_on_workers_or_on_how_units_are_sliced(tmp_path, run, monkeypatch):
    files = data.numbered_parquet(tmp_path)
    expected = data.shards_of(run("parquet", files, map_func=uneven, max_shard_size=6000, num_proc=1))
    assert len(expected) > 1
    monkeypatch.setattr(flow, "_AIMED_SECONDS", 0)
    assert data.shards_of(run("parquet", files, map_func=uneven, max_shard_size=6000, num_proc=3)) == expected


def test_a_function_may_retype_a_column_that_has_nulls(tmp_path, run, monkeypatch):
    def parse(row):
        if row["n"] is not None:
            row["n"] = int(row["n"])
        return row

    monkeypatch.setattr(flow, "_AIMED_SECONDS", 0)
    files = data.write(tmp_path, {"a.parquet": data.parquet_bytes({"n": [None, "1", None, "2"]})})
    assert list(open_dataset(run("parquet", files, map_func=parse))["n"]) == [None, 1, None, 2]


def test_a_result_is_never_narrowed_to_the_old_type(tmp_path, run):
    files = data.write(tmp_path, {"a.parquet": data.parquet_bytes({"x": np.float32([0.5]), "n": np.int8([100])})})
    assert open_dataset(run("parquet", files, map_func=lambda row: {"x": 0.1, "n": row["n"] * 3}))[0] == {
        "x": 0.1,
        "n": 300,
    }


def test_nothing_is_written_to_hf_home(tmp_path, run, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    data.cli(
        "run",
        "parquet",
        "--data-files",
        *data.numbered_parquet(tmp_path),
        "--out",
        tmp_path / "out",
        "--transform",
        "support.functions:even_ids",
    )
    assert not (tmp_path / "home").exists()


def test_stats_sum_up_rows_and_hours(tmp_path, run):
    def some(dataset):
        return dataset.filter(lambda key: not key.endswith("0"), input_columns="__key__")

    transcode = Transcode(column="wav", duration_column="seconds")
    out = run(
        "webdataset",
        data.speech_tars(tmp_path),
        concurrent=2,
        transform=some,
        transform_scope="rows",
        map_func=transcode,
    )
    stats = json.loads((out / "stats.json").read_text())
    assert (stats["rows_in"], stats["dropped"], stats["rows"], stats["hours"]) == (40, 4, 36, pytest.approx(3.6 / 3600))
    assert stats["splits"]["train"]["buckets"]["1"]["rows"] == 18
    assert stats["bytes"] == sum(map(len, data.shards_of(out).values()))


def test_balance_by_size_is_within_two_percent():
    for seed in range(5):
        sizes = np.random.default_rng(seed).lognormal(20, 0.8, 500).astype(int).tolist()
        buckets = assign(sizes, 20, "size")
        assert sorted(number for bucket in buckets for number in bucket) == list(range(500))
        assert max(sum(sizes[n] for n in bucket) for bucket in buckets) <= 1.02 * sum(sizes) / 20


def test_the_tie_breaks_of_balance_by_size_are_fixed():
    assert assign([5, 5, 9, 0, 0, 1], 3, "size") == [[2], [0, 5], [1, 3, 4]]


def test_workers_follow_the_request_the_grant_and_the_gpus(monkeypatch):
    monkeypatch.setattr(job, "granted_cpus", lambda: 8)
    spec = make_spec("parquet")
    assert [job.workers_for(spec, cpus=16), job.workers_for(spec, cpus=4), job.workers_for(spec, cpus=8, gpus=2)] == [
        (8, 1, 0),
        (4, 1, 0),
        (2, 4, 2),
    ]
    assert job.workers_for(make_spec("parquet", non_hashed_map_opts={"num_proc": 3}), cpus=8, gpus=2) == (3, 2, 2)


def test_a_function_learns_its_rank_and_thread_limit(tmp_path, run, monkeypatch):
    def look(row, rank):
        functions.logged(row)
        return {"rank": rank, "threads": int(os.environ["OMP_NUM_THREADS"])}

    monkeypatch.setenv("DELAY", "0.01")
    monkeypatch.setattr(job, "granted_cpus", lambda: 2)
    result = open_dataset(run("parquet", data.numbered_parquet(tmp_path), map_func=look, map_opts={"with_rank": True}))
    assert set(result["rank"]) == {0, 1} and set(result["threads"]) == {1}


BY_BUCKET = {
    "select": lambda rows: rows.select(range(2)),
    "take": lambda rows: rows.take(2),
    "skip": lambda rows: rows.skip(2),
    "shard": lambda rows: rows.shard(2, 0),
    "add_column": lambda rows: rows.add_column("n", range(len(rows))),
    "class_encode_column": lambda rows: rows.class_encode_column("text"),
    "train_test_split": lambda rows: rows.train_test_split(2)["test"],
    "map": lambda rows: rows.map(lambda row, n: {"n": n}, True),
    "filter": lambda rows: rows.filter(lambda row, n: n < 2, with_indices=True),
}


@pytest.mark.parametrize("call", BY_BUCKET)
def test_a_call_that_depends_on_the_bucketing_is_refused_until_the_scope_is_stated(tmp_path, run, call):
    files, arguments = data.numbered_parquet(tmp_path), {"transform": BY_BUCKET[call], "out": tmp_path / "out"}
    with pytest.raises(SpecError, match=f"calls {call}.*one bucket of 2.*SelectJob.*transform_scope='bucket'"):
        run("parquet", files, concurrent=2, **arguments)
    stated = open_dataset(
        run("parquet", files, concurrent=2, transform_scope="bucket", **arguments) / "dataset_shard_0"
    )
    assert len(stated) == len(open_dataset(run("parquet", files[::2], transform=BY_BUCKET[call])))
    with pytest.raises(SpecError, match="row by row"):
        run("parquet", files, transform=BY_BUCKET[call], transform_scope="rows")
