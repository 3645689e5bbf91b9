import json
import os
import shutil

import datasets
import pyarrow as pa
import pytest

from sis_datasets import Filter, FunctionError, SourceError, SpecError, add_columns, open_dataset, select
from sis_datasets.choose import HoldOut, Mix, Shuffle
from sis_datasets.engine import flow
from sis_datasets.sources.outputs import referring
from sis_datasets.store import progress
from support import data, functions, views


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return views.corpus(tmp_path_factory.mktemp("adding") / "corpus")


def shout(row):
    return {"loud": row["text"].upper()}


def added(dirs, out, map_func, **options):
    add_columns(dirs, out=out, map_func=map_func, **{"num_proc": 2, **options})
    return out


def stats_of(out):
    return json.loads((out / "stats.json").read_text())


def test_only_the_new_column_is_stored_and_the_view_outlives_its_parent(tmp_path):
    parent = views.corpus(tmp_path / "parent")
    expected, before = [row | shout(row) for row in views.rows_of(parent)], stats_of(parent)
    out = added(parent, tmp_path / "out", shout)
    shutil.rmtree(parent)
    assert views.rows_of(out) == views.stored_rows(out) == expected
    assert stats_of(out)["bytes"] < 0.05 * before["bytes"] and stats_of(out)["hours"] == before["hours"] == 0.1
    with pytest.raises(FileNotFoundError):
        datasets.load_from_disk(str(out / "dataset_shard_0"))


def test_columns_that_the_function_does_not_touch_are_not_read(corpus, tmp_path, monkeypatch):
    usual = referring._Parent.column

    def noted(self, references, name):
        with open(tmp_path / "read", "a") as file:
            file.write(f"{name}\n")
        return usual(self, references, name)

    monkeypatch.setattr(referring._Parent, "column", noted)
    added(corpus, tmp_path / "out", shout)
    assert set(data.lines_in(tmp_path / "read")) == {"id", "text", "duration"}


def late(row):
    return {"text": "changed"} if row["id"] == "u95" else {}


def in_place(row):
    row["speaker"] = int(row["speaker"][1:])
    return row


@pytest.mark.parametrize("function", [late, in_place, lambda row: {**row, "text": None}])
@pytest.mark.parametrize("unit", [None, 1000])
def test_a_column_may_be_replaced_in_any_rows(corpus, tmp_path, monkeypatch, function, unit):
    monkeypatch.setattr(flow, "_AIMED_SECONDS", 0)
    if unit:
        monkeypatch.setattr(referring, "PIECE_BYTES", unit)
        monkeypatch.setattr("sis_datasets.sources.shaping.BATCH_BYTES", unit)
    expected = [row | function(dict(row)) for row in views.rows_of(corpus)]
    assert views.rows_of(added(corpus, tmp_path / "out", function)) == expected


def lengths(batch):
    return {"n": list(map(len, batch["text"]))}


def arrow_lengths(table):
    return table.append_column("n", pa.array(map(len, table["text"].to_pylist())))


@pytest.mark.parametrize("function, more", [(lengths, {}), (arrow_lengths, {"format": "arrow"})])
def test_batches_filters_and_hidden_columns(corpus, tmp_path, function, more):
    steps = [Filter([("duration", "<", 3)]), function, Filter([("n", "==", 7)])]
    out = added(corpus, tmp_path / "out", steps, map_opts={"batched": True, "remove_columns": ["blob"], **more})
    kept = [row for row in views.rows_of(corpus) if row["duration"] < 3 and len(row["text"]) == 7]
    assert views.rows_of(out) == [{k: v for k, v in row.items() if k != "blob"} | {"n": 7} for row in kept]
    assert stats_of(out)["dropped"] == 120 - len(kept) and stats_of(out)["bytes"] < 20_000


def test_views_of_views_with_splits_repeats_and_empty_buckets(corpus, tmp_path):
    steps = [HoldOut({"dev": 0.001}), Mix({"a": 2}), Shuffle(1)]
    select({"a": corpus}, steps, out=tmp_path / "chosen", concurrent=5)
    first = added(tmp_path / "chosen", tmp_path / "first", shout)
    second = added(
        first, tmp_path / "second", lambda row, rank: {"both": row["loud"] + row["id"]}, map_opts={"with_rank": True}
    )
    for split in ("train", "dev"):
        expected = [
            r | shout(r) | {"both": r["text"].upper() + r["id"]} for r in views.rows_of(tmp_path / "chosen", split)
        ]
        assert views.rows_of(second, split) == expected and expected
        assert views.names_of(second, split) == views.names_of(tmp_path / "chosen", split)


def test_a_bad_row_is_named_and_then_leaves_the_view(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("PILL", "u33")
    with pytest.raises(FunctionError, match="dataset_shard_1, row 3, key 'u33'.*poison"):
        added(corpus, tmp_path / "out", functions.logged)
    out = added(corpus, tmp_path / "out", functions.logged, on_error="skip", max_bad_rows=1)
    assert views.ids_of(out) == [name for name in views.ids_of(corpus) if name != "u33"]


def test_a_kill_changes_no_byte(corpus, tmp_path):
    command = "add-columns", corpus, "--map", "support.functions:logged", "--out", tmp_path / "out"
    process = data.start_cli(*command, env={"DELAY": 0.1})
    data.wait_for(lambda: progress.read(tmp_path / "out/dataset_shard_0").get("commits"))
    process.kill()
    process.wait()
    data.cli(*command, env={"CALLS": tmp_path / "calls"})
    assert len(data.lines_in(tmp_path / "calls")) < 120
    assert data.shards_of(tmp_path / "out") == data.shards_of(added(corpus, tmp_path / "whole", functions.logged))


class Model:
    def __init__(self, log):
        self.log, self.loaded = log, False

    def __call__(self, row):
        if not self.loaded:
            self.loaded = True
            with open(self.log, "a") as file:
                file.write(f"{os.getpid()}\n")
        return {"text": "new"}


def test_a_model_is_loaded_once_in_each_worker(corpus, tmp_path):
    out = added(corpus / "dataset_shard_0", tmp_path / "out", Model(tmp_path / "loads"))
    assert 1 <= len(data.lines_in(tmp_path / "loads")) <= 2 and set(open_dataset(out)["text"]) == {"new"}


def test_a_parent_that_was_made_again_is_refused(tmp_path):
    parent = views.corpus(tmp_path / "parent")
    out = added(parent, tmp_path / "out", shout)
    views.corpus(parent, name="v", restart=True)
    with pytest.raises(SourceError, match="changed"):
        added(parent, out, shout)


def test_other_row_counts_and_misspelt_names_are_refused(corpus, tmp_path):
    with pytest.raises(SpecError, match="one value for each"):
        added(corpus, tmp_path / "a", lambda batch: {"x": [1]}, map_opts={"batched": True})
    with pytest.raises(SpecError, match=r"\['blub'\].*blob"):
        added(corpus, tmp_path / "b", shout, map_opts={"remove_columns": ["blub"]})
