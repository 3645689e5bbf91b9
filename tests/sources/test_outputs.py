import json
import os
import shutil

import datasets
import pytest

from sis_datasets import (
    FunctionError,
    Lookup,
    OutputError,
    SisDatasetsError,
    SpecError,
    add_columns,
    open_dataset,
    prepare,
    select,
)
from sis_datasets.audio import Transcode
from sis_datasets.choose import HoldOut, Mix, Shuffle, Take
from sis_datasets.outputs import Output
from sis_datasets.outputs.reading import sorting, windows
from sis_datasets.plan.planfile import read_plan
from sis_datasets.sources.outputs.spans import locate
from sis_datasets.views.combine import combine
from support import data, functions
from support.views import corpus, ids_of, prepared, rows_of


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("splits")
    files = data.numbered_parquet(folder, 5)
    return prepared(folder / "both", {"train": files[:4], "dev": files[4:]}, concurrent=3)


def copied(path, out, **arguments):
    prepare(path, out=out, num_proc=1, **arguments)
    return out


@pytest.mark.parametrize("balance", ["round_robin", "even"])
@pytest.mark.parametrize("kind", ["folder", "out_dirs", "combined", "view", "saved", "view and bucket"])
def test_the_main_job_takes_any_output_with_all_its_splits(tmp_path, both, kind, balance):
    buckets = Output.open(both).folders
    path = {
        "folder": lambda: both,
        "out_dirs": lambda: buckets,
        "combined": lambda: combine(both, tmp_path / "in"),
        "view": lambda: select(both, Shuffle(0), out=tmp_path / "in", concurrent=2),
        "saved": lambda: open_dataset(both).save_to_disk(tmp_path / "in") or tmp_path / "in",
        "view and bucket": lambda: [select([buckets[0], buckets[1]], [], out=tmp_path / "in")[0], buckets[2]],
    }[kind]()
    out = copied(path, tmp_path / "out", concurrent=4, balance=balance)
    assert sorted(ids_of(out, "train")) == list(range(100)) and sorted(ids_of(out, "dev")) == list(range(100, 125))
    assert ids_of(out, "train", order="source") == ids_of(path, "train")
    if balance == "even" or kind == "view":
        assert ids_of(out, "train") == ids_of(path, "train")
        assert all(20 <= len(open_dataset(folder, "train")) <= 30 for folder in Output.open(out).folders.values())


def test_one_split_its_folder_a_slice_and_some_columns(tmp_path, both):
    view = select(both, Shuffle(0), out=tmp_path / "view", concurrent=2)
    dev = ids_of(view, "dev")
    assert ids_of(copied([folder / "dev" for folder in view.values()], tmp_path / "a")) == dev
    assert ids_of(copied(view[0] / "dev", tmp_path / "b", concurrent=20)) == dev[:13]
    options = {"split": "dev[5:20]", "columns": ["id"]}
    assert rows_of(copied(view, tmp_path / "c", load_dataset_opts=options)) == [{"id": i} for i in dev[5:20]]
    assert ids_of(copied(both / "dataset_shard_0/dev", tmp_path / "d")) == list(range(100, 125))
    assert datasets.load_from_disk(tmp_path / "a/dataset")["id"][:] == dev
    part, row = locate(read_plan(tmp_path / "a").files(0)["dev"][0], 20)
    assert part.between(row, row + 1)["id"].to_pylist() == [dev[20]]
    with pytest.raises(SpecError, match="no output"):
        copied([both, tmp_path / "nothing"], tmp_path / "e")


@pytest.mark.parametrize("buckets", [1, 12])
def test_small_shuffled_rows_are_sorted_once_and_give_the_same_bytes(tmp_path, monkeypatch, buckets):
    first = prepared(tmp_path / "a", data.numbered_parquet(tmp_path, 4, 500), concurrent=2)
    second = prepared(tmp_path / "b", data.write(tmp_path, {"b.jsonl": '{"id": 0.5, "more": [1]}\n' * 50}), "json")
    select({"a": first, "b": second}, [Mix({"b": 3}), Shuffle(0)], out=tmp_path / "view", concurrent=5)
    monkeypatch.setattr(windows, "_MAX_BATCH_ROWS", 100)
    monkeypatch.setattr(windows, "_MAX_WINDOW_ROWS", 200)
    monkeypatch.setattr(sorting, "STRETCH_BYTES", 50_000)
    passes, write = [], sorting.write
    monkeypatch.setattr(sorting, "write", lambda *arguments: passes.append(write(*arguments)))
    out = copied(tmp_path / "view", tmp_path / "sorted", concurrent=buckets)
    assert rows_of(out) == rows_of(tmp_path / "view") and len(passes) == 1 and not (out / ".shared").exists()
    monkeypatch.setattr(sorting, "SMALL_ROW_BYTES", 0)
    assert data.shards_of(copied(tmp_path / "view", tmp_path / "direct", concurrent=buckets)) == data.shards_of(out)
    assert len(passes) == 1


def test_a_copy_resumes_inside_a_view_and_refuses_one_that_has_changed(tmp_path, monkeypatch):
    first, view = prepared(tmp_path / "a", data.numbered_parquet(tmp_path, 4, 100)), tmp_path / "view"
    select(first, Shuffle(0), out=view, concurrent=3)
    options = {"map_func": functions.logged, "max_shard_size": 4000}
    monkeypatch.setenv("PILL", str(ids_of(view)[300]))
    for name in ("resumed", "stale"):
        with pytest.raises(FunctionError):
            copied(view, tmp_path / name, **options)
    assert len(open_dataset(tmp_path / "resumed", missing="skip")) > 100
    monkeypatch.delenv("PILL")
    whole = copied(view, tmp_path / "whole", **options)
    assert data.shards_of(copied(view, tmp_path / "resumed", **options)) == data.shards_of(whole)
    select(first, Shuffle(1), out=view, concurrent=3, restart=True)
    for name in ("stale", "whole"):
        with pytest.raises(SisDatasetsError, match="changed"):
            copied(view, tmp_path / name, **options)
    shutil.rmtree(view / "dataset_shard_1")
    with pytest.raises(OutputError, match="dataset_shard_1 is not finished"):
        copied(view, tmp_path / "new")


def test_a_view_is_a_lookup_table(tmp_path):
    view = select(corpus(tmp_path / "raw"), Take(rows=30), out=tmp_path / "view", concurrent=2)
    for table in (view, tmp_path / "view"):
        lookup = Lookup(table, key="id", on="name", columns="text", missing="null")
        found = {f"u{i}": lookup({"name": f"u{i}"})["text"] for i in range(120)}
        assert {name: text for name, text in found.items() if text} == {r["id"]: r["text"] for r in rows_of(view)}


def test_hours_and_parents_stay_down_the_chain(tmp_path):
    tars = data.speech_tars(tmp_path, 2, 5, seconds=0.36)
    first = prepared(
        tmp_path / "a", tars, "webdataset", map_func=Transcode(column="wav", duration_column="s"), concurrent=2
    )
    select(copied(Output.open(first).folders, tmp_path / "b"), HoldOut({"dev": 0.0002}), out=tmp_path / "c")
    last = copied(combine(copied(tmp_path / "c", tmp_path / "d", concurrent=2), tmp_path / "e", "dev"), tmp_path / "f")
    hours = [json.loads((tmp_path / name / "stats.json").read_text())["hours"] for name in "abcdf"]
    assert hours == pytest.approx([0.001] * 4 + [0.0002])
    assert [read_plan(out).header.parents for out in (tmp_path / "b", last)] == [[str(first)], [str(tmp_path / "e")]]


def test_a_parent_that_was_replaced_under_its_old_times_can_be_read_again(tmp_path, run):
    old, new = (run("parquet", data.numbered_parquet(tmp_path / str(rows), 1, rows)) for rows in (3, 5))
    options = {"out": tmp_path / "added", "map_func": lambda row: {"twice": 2 * row["id"]}, "num_proc": 1}
    add_columns(old, **options)
    for path in (new / "dataset").glob("*.*"):
        info = (target := old / "dataset" / path.name).stat()
        target.write_bytes(path.read_bytes())
        os.utime(target, ns=(info.st_atime_ns, info.st_mtime_ns))
    add_columns(old, restart=True, **options)
    assert list(open_dataset(tmp_path / "added")["twice"]) == [0, 2, 4, 6, 8]
