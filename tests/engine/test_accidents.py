import faulthandler
import os
import signal
import threading

import pyarrow as pa
import pytest

from sis_datasets import FunctionError, open_dataset
from support import data, functions


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSEGV, RuntimeError])
def test_a_call_that_fails_only_as_a_whole_is_not_replaced_by_its_halves(tmp_path, run, fault):
    def size(batch):
        if len(batch["id"]) > 20:
            faulthandler.disable()  # pytest's, which would print each crash
            raise fault() if fault is RuntimeError else os.kill(os.getpid(), fault)
        return {"size": [len(batch["id"])] * len(batch["id"])}

    with pytest.raises(FunctionError, match="25 rows from here on") as error:
        run("parquet", data.numbered_parquet(tmp_path), map_func=size, map_opts={"batched": True}, on_error="skip")
    assert "on_error" not in str(error.value)


def test_a_worker_that_is_killed_once_changes_no_byte(tmp_path, run):
    def size(batch):
        if 30 in batch["id"] and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"size": [len(batch["id"])] * len(batch["id"])}

    out = run("parquet", data.numbered_parquet(tmp_path), map_func=size, map_opts={"batched": True})
    assert list(open_dataset(out)["size"]) == [25] * 100


def sorted_and_counted(dataset):
    seen = set()
    dataset = dataset.sort("text").map(functions.remembering(seen))
    if os.environ.get("PILL"):
        raise RuntimeError
    return dataset.map(lambda row: {"count": len(seen)})


def test_a_stop_inside_a_transform_changes_no_byte(tmp_path, run, monkeypatch):
    files, out = data.numbered_parquet(tmp_path), tmp_path / "out"
    monkeypatch.setenv("PILL", "1")
    with pytest.raises(FunctionError):
        run("parquet", files, out=out, transform=sorted_and_counted)
    monkeypatch.delenv("PILL")
    run("parquet", files, out=out, transform=sorted_and_counted)
    assert set(open_dataset(out)["count"]) == {100}
    assert data.shards_of(out) == data.shards_of(run("parquet", files, transform=sorted_and_counted))


def test_no_thread_of_ours_runs_when_workers_are_forked(tmp_path, run, monkeypatch):
    fork, before, others = os.fork, set(threading.enumerate()), []
    monkeypatch.setattr(os, "fork", lambda: others.append(set(threading.enumerate()) - before) or fork())
    files = data.write(tmp_path, {f"{n}.jsonl": '{"id": 1}\n' * 9 for n in range(2)})
    options = {"data_files": {"train": files[0], "dev": files[1]}, "split": None}
    run("json", opts=options, map_func=functions.logged, map_opts=lambda dataset: {}, concurrent=2)
    assert len(others) > 3 and not any(others)


@pytest.mark.parametrize("function", [lambda row: {"has": row["note"] is None}, lambda row: {**row, "note": None}])
def test_a_column_of_nulls_keeps_its_type(tmp_path, run, function):
    columns = {"note": pa.array([None], pa.string()), "tags": pa.array([[]], pa.list_(pa.int8()))}
    files = data.write(tmp_path, {"a.parquet": data.parquet_bytes(columns)})
    schema = data.table_of(run("parquet", files, map_func=[function, lambda row: {"tags": []}]) / "dataset").schema
    assert (schema.field("note").type, schema.field("tags").type) == (pa.string(), pa.list_(pa.int8()))
