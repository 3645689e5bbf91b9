import os
import pickle
import random
import subprocess
import sys
import time

import datasets
import pytest

from sis_datasets import DataError, FunctionError, OutputError, follow, open_dataset, prepare, verify
from sis_datasets.store import progress
from sis_datasets.views.combine import combine
from support import data, functions


def test_readers_see_no_wrong_row_while_writers_are_killed_at_random(tmp_path):
    out, rng = tmp_path / "out", random.Random(7)
    arguments = data.parquet_command(data.numbered_parquet(tmp_path, 24, 5000), out)
    arguments += [
        "--concurrent",
        3,
        "--num-proc",
        1,
        "--max-shard-size",
        "150kB",
        "--map",
        "support.functions:slow_batch",
    ]
    arguments += ["--map-opts", '{"batched": true, "batch_size": 200}', "--bucket"]
    readers = [
        subprocess.Popen(
            [sys.executable, "-m", "support.stress", kind, out, "5000", "3"],
            env=data.environment(),
            stdout=subprocess.PIPE,
        )
        for kind in ("following", "opening")
    ]
    writers, kills = [data.start_cli(*arguments, bucket, env={"DELAY": 0.03}) for bucket in range(3)], 0
    try:
        while running := [bucket for bucket, writer in enumerate(writers) if writer.poll() is None]:
            bucket = rng.choice(running)
            data.wait_for(
                lambda b=bucket: (
                    writers[b].poll() is not None
                    or progress.read(out / f"dataset_shard_{b}").get("pid") == writers[b].pid
                )
            )
            time.sleep(rng.uniform(0, 1.6))
            writers[bucket].kill()
            if writers[bucket].wait():
                assert writers[bucket].returncode == -9
                writers[bucket], kills = data.start_cli(*arguments, bucket, env={"DELAY": 0.03}), kills + 1
        results = [list(map(int, reader.communicate(timeout=100)[0].split())) for reader in readers]
    finally:
        for process in readers + writers:
            process.kill()
    assert [writer.returncode for writer in writers] == [0] * 3 and kills >= 5
    assert [rows for rows, _ in results] == [120_000] * 2 and results[1][1] > 2


@pytest.mark.parametrize("scope", ["rows", "bucket"])
def test_source_order_equals_a_run_without_buckets(tmp_path, run, scope):
    def chain(dataset):
        return functions.even_ids(dataset).map(lambda row: {"n": 1}).rename_column("text", "orth")

    files = data.numbered_parquet(tmp_path, 7, 5)
    alone, buckets = (
        open_dataset(run("parquet", files, transform=chain, transform_scope=scope, concurrent=n), order="source")
        for n in (None, 3)
    )
    assert buckets.to_list() == alone.to_list() == pickle.loads(pickle.dumps(buckets)).to_list()
    assert len(buckets.cache_files) == 3


def test_a_lost_order_is_said(tmp_path, run):
    with pytest.raises(OutputError, match="lost the source order"):
        open_dataset(run("parquet", data.numbered_parquet(tmp_path), transform=functions.shuffled), order="source")


def test_unfinished_output(tmp_path, run):
    out = run("parquet", data.numbered_parquet(tmp_path, 6, 2), concurrent=3, only_buckets=[0, 2])
    with pytest.raises(OutputError, match="not finished: 1"):
        open_dataset(out)
    assert list(open_dataset(out, missing="stop")["id"]) == [0, 1, 6, 7]
    assert list(open_dataset(out, missing="stop", order="source")["id"]) == [0, 1]
    assert list(open_dataset(out, missing="skip")["id"]) == [0, 1, 6, 7, 4, 5, 10, 11]
    assert len(open_dataset(out / "dataset_shard_2")) == 4
    with pytest.raises(OutputError, match=r"timeout.*\[1\]"):
        list(follow(out, timeout=0.1))
    with pytest.raises(OutputError, match="not finished"):
        combine([out], tmp_path / "combined")


def test_follow_gives_the_committed_rows_and_then_raises_on_a_failure_or_a_restart(tmp_path, run, monkeypatch):
    files, out, rows = data.numbered_parquet(tmp_path), tmp_path / "out", []
    monkeypatch.setenv("PILL", "90")
    with pytest.raises(FunctionError):
        run("parquet", files, out=out, map_func=functions.logged, max_shard_size=4000)
    with pytest.raises(OutputError, match="has failed.*poison"):
        for record in follow(out):
            rows += record.batch["id"].to_pylist()
    assert rows == list(open_dataset(out, missing="skip")["id"]) == list(range(len(rows))) != []
    next(records := follow(out))
    run("parquet", files, out=out, restart=True)
    with pytest.raises(OutputError, match="restarted"):
        list(records)


def test_combine_links_what_it_can_and_widens_the_rest(tmp_path, run):
    out = run("json", data.write(tmp_path, {"a.jsonl": '{"x": 1}', "b.jsonl": '{"x": 0.5, "y": "t"}'}), concurrent=3)
    with pytest.raises(OutputError, match="'x' is int64.*float64.*combine"):
        open_dataset(out)
    for _ in range(2):
        data.cli("combine", out, "--out", tmp_path / "all")
    assert datasets.load_from_disk(str(tmp_path / "all")).to_list() == [{"x": 1.0, "y": None}, {"x": 0.5, "y": "t"}]
    assert [os.stat(path).st_nlink for path in sorted((tmp_path / "all").glob("*.arrow"))] == [1, 2]
    assert verify(tmp_path / "all", deep=True).ok
    with pytest.raises(OutputError, match="not empty"):
        combine([out], tmp_path)


def test_combine_keeps_splits_and_names_a_conflict(tmp_path, run):
    files = data.numbered_parquet(tmp_path, 3)
    prepare(
        "parquet",
        out=tmp_path / "out",
        load_dataset_opts={"data_files": {"train": files[:2], "dev": files[2]}},
        concurrent=2,
    )
    assert datasets.load_from_disk(str(combine([tmp_path / "out"], tmp_path / "all"))).num_rows == {
        "train": 50,
        "dev": 25,
    }
    out = run("json", data.write(tmp_path, {"a.jsonl": '{"x": 1}', "b.jsonl": '{"x": "1"}'}), concurrent=2)
    with pytest.raises(DataError, match="'x'.*dataset_shard_0.*dataset_shard_1"):
        combine([out], tmp_path / "conflict")


def test_a_shard_cut_between_batches_is_never_shown_as_whole(tmp_path, run):
    out = run("parquet", data.numbered_parquet(tmp_path))
    os.truncate(next(out.glob("dataset/*.arrow")), 400)
    for reader in (open_dataset, lambda out: list(follow(out)), run):
        with pytest.raises(OutputError, match="verify"):
            reader(out)
