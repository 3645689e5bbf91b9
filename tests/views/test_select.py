import copy
import errno
import json
import os
import pickle
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import datasets
import pytest

from sis_datasets import DataError, Filter, FunctionError, OutputError, SpecError, follow, open_dataset, select, verify
from sis_datasets.choose import HoldOut, Mix, Shuffle, Sort, Take, Unique, Without
from sis_datasets.cli import main
from sis_datasets.outputs import Bucket
from sis_datasets.store.manifest import read_manifest
from sis_datasets.views.left_out import left_out
from support import data
from support.views import blob_of, corpus, ids_of, names_of, prepared, rows_of, stored_rows

SHORT = Filter([("duration", "<=", 4)])


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    return corpus(tmp_path_factory.mktemp("corpus") / "raw")


def every_third(dataset):
    assert "blob" not in dataset.column_names
    return dataset.filter(lambda row: int(row["id"][1:]) % 3 == 0).sort("duration")


@pytest.mark.parametrize(
    "steps",
    [[SHORT], [Unique("text"), Sort("duration", True)], [every_third], [Take(rows=50), Shuffle(1)]],
    ids=["filter", "unique and sort", "function", "take and shuffle"],
)
def test_rows_and_order_do_not_depend_on_any_bucket_count(tmp_path, raw, steps):
    alone = corpus(tmp_path / "alone", concurrent=None)
    select(alone, steps, out=tmp_path / "a")
    folders = select(raw, steps, out=tmp_path / "b", concurrent=7)
    expected = open_dataset(alone)
    for step in steps:
        expected = step(expected.remove_columns("blob") if step is every_third else expected)
    rows = rows_of(tmp_path / "b")
    assert rows == rows_of(tmp_path / "a") == stored_rows(folders) == rows_of(folders, order="source")
    assert [row["id"] for row in rows] == list(expected["id"]) != []
    assert all(row["blob"] == blob_of(row["id"]) for row in rows)
    sizes = [len(open_dataset(folder)) for folder in folders.values()]
    assert max(sizes) - min(sizes) <= 1
    assert [row for record in follow(tmp_path / "b") for row in record.batch.to_pylist()] == rows


def test_a_view_of_a_view_outlives_both_parents_and_a_move(tmp_path):
    first = corpus(tmp_path / "raw")
    select(first, [HoldOut({"dev": 0.01}, by="speaker"), Shuffle(0)], out=tmp_path / "parts", concurrent=2)
    select(tmp_path / "parts", [SHORT], out=tmp_path / "short", split="train", concurrent=3)
    expected = [row for row in rows_of(tmp_path / "parts", "train") if row["duration"] <= 4]
    shutil.rmtree(first)
    shutil.rmtree(tmp_path / "parts")
    (tmp_path / "short").rename(tmp_path / "moved")
    assert rows_of(tmp_path / "moved") == stored_rows(tmp_path / "moved") == expected
    assert Path(Bucket(tmp_path / "moved/dataset_shard_0").split().first_stored(0)[0].bucket).parent == first


def test_the_dataset_pickles_without_its_rows_whatever_is_done_to_it(tmp_path, raw):
    select({"a": raw}, [Shuffle(2)], out=tmp_path / "view", concurrent=2)
    dataset = open_dataset(tmp_path / "view")
    changed = dataset.rename_column("text", "orth").remove_columns("speaker").select(range(3, 40))
    for each in (dataset, changed, copy.deepcopy(changed), datasets.concatenate_datasets([dataset, dataset])):
        stored = pickle.dumps(each)
        assert type(each) is datasets.Dataset and len(stored) < 20_000
        assert pickle.loads(stored).to_list() == each.to_list()
    dataset.save_to_disk(tmp_path / "saved")
    assert datasets.load_from_disk(tmp_path / "saved").to_list() == dataset.to_list()


def test_load_from_disk_refuses_a_view(tmp_path, raw):
    (folder,) = select(raw, [HoldOut({"dev": 0.01})], out=tmp_path / "view").values()
    for path in (folder, folder / "dev"):
        with pytest.raises(FileNotFoundError, match="open_dataset"):
            datasets.load_from_disk(path)


def test_corpora_get_a_column_nulls_and_names_of_their_own(tmp_path, raw):
    tars = prepared(tmp_path / "tars", data.speech_tars(tmp_path / "in", 1, 4), "webdataset")
    select(
        {"own": raw, "again": raw, "tars": tars}, [Mix({"own": 2.5, "again": 0.1})], out=tmp_path / "v", concurrent=4
    )
    rows, names = rows_of(tmp_path / "v"), names_of(tmp_path / "v")
    assert rows == stored_rows(tmp_path / "v")
    assert Counter(row["corpus"] for row in rows) == {"own": 300, "again": 12, "tars": 4}
    assert all((row["blob"] is None) == (row["corpus"] == "tars") == (row["wav"] is not None) for row in rows)
    assert len(set(names)) == len(rows) and {"own/u0", "own/u0~2", "tars/00_003"} < set(names)
    select({"x": tmp_path / "v"}, [Shuffle(0)], out=tmp_path / "w", concurrent=2)
    assert sorted(names_of(tmp_path / "w")) == sorted(f"x/{name}" for name in names)
    assert {row["corpus"] for row in rows_of(tmp_path / "w")} == {"x"}


def test_corpora_of_conflicting_types_are_named(tmp_path, raw):
    other = prepared(tmp_path / "other", data.numbered_parquet(tmp_path, 1))
    with pytest.raises(DataError, match="'id' is string and also int64.*raw.*other.*add_columns"):
        select({"a": raw, "b": other}, [], out=tmp_path / "view")


def test_what_was_left_out_is_counted_and_found_by_its_key(tmp_path, raw):
    steps = [SHORT, Unique("text"), HoldOut({"dev": 0.005}), Take(fraction=0.5)]
    folders = select({"own": raw}, steps, out=tmp_path / "view", concurrent=2)
    stats, dropped = json.loads((tmp_path / "view/stats.json").read_text()), read_manifest(folders[0]).notes.dropped
    rows = {split: rows_of(folders, split) for split in ("train", "dev")}
    assert dropped["train"][str(SHORT)] == [24, 120_000_000] and dropped["train"]["Unique('text')"][0] == 16
    assert stats["rows_in"] == 120 == stats["rows"] + stats["dropped"]
    assert stats["splits"]["dev"]["hours"] == pytest.approx(sum(row["duration"] for row in rows["dev"]) / 3600)
    assert left_out(folders[1], "u4") == left_out(folders[0], "own/u4") == [(str(SHORT), "train", "own")]
    assert left_out(folders[1], "u100")[0].step == "Unique('text')"
    kept = {row["id"] for split in rows.values() for row in split}
    assert all(bool(left_out(folders[0], f"u{i}")) != (f"u{i}" in kept) for i in range(120))


def test_splits_are_chosen_from_alone_or_each(tmp_path):
    files = data.numbered_parquet(tmp_path, 3)
    both = prepared(tmp_path / "both", {"train": files[:2], "test": files[2:]}, concurrent=2)
    select(both, [Take(rows=5)], out=tmp_path / "each")
    assert open_dataset(tmp_path / "each").num_rows == {"train": 5, "test": 5}
    select(both, lambda dataset: dataset.train_test_split(10, seed=0), out=tmp_path / "one", split="test")
    assert sorted(ids_of(tmp_path / "one", "train") + ids_of(tmp_path / "one", "test")) == list(range(50, 75))
    select(both / "dataset_shard_0/test", [], out=tmp_path / "folder")
    assert ids_of(tmp_path / "folder") == ids_of(both / "dataset_shard_0/test") == list(range(50, 75))
    with pytest.raises(SpecError, match="no split 'dev'"):
        select(both, [], out=tmp_path / "none", split="dev")
    with pytest.raises(SpecError, match="a second split"):
        select(both, lambda dataset: dataset.train_test_split(1), out=tmp_path / "none")


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda d: d.map(lambda row: {"text": row["text"].upper()}), SpecError, "changed the column 'text'"),
        (lambda d: d.map(lambda row: {"n": 1}), SpecError, r"added the columns \['n'\]"),
        (lambda d: d.select_columns("id"), SpecError, "removed the columns"),
        (lambda d: None, SpecError, "must return a Dataset"),
        (Filter(lambda row: row["blob"]), FunctionError, "no bulky column, such as 'blob'"),
        (Filter([("length", "<", 1)]), SpecError, "no column 'length', only.*duration"),
    ],
)
def test_a_function_can_only_pick_rows(tmp_path, raw, function, error, message):
    with pytest.raises(error, match=message):
        select(raw, function, out=tmp_path / "view")
    assert not list((tmp_path / "view").iterdir())


def test_a_function_may_repeat_rows_and_use_a_column_of_its_own(tmp_path, raw):
    def twice(dataset):
        ranked = dataset.map(lambda row: {"rank": -int(row["id"][1:])}).sort("rank").remove_columns("rank")
        return datasets.concatenate_datasets([ranked.select(range(2)), ranked.select([0]).flatten_indices()])

    select(raw, twice, out=tmp_path / "view")
    assert names_of(tmp_path / "view") == ["u119", "u118", "u119~2"]


def test_an_empty_view_keeps_its_columns(tmp_path, raw):
    select(raw, [Filter([("duration", ">", 9)]), Shuffle(0), every_third], out=tmp_path / "none", concurrent=2)
    select([tmp_path / "none", raw], [Unique("blob"), Sort("id")], out=tmp_path / "more")
    assert len(empty := open_dataset(tmp_path / "none")) == 0 and empty.features == open_dataset(raw).features
    assert len(rows_of(tmp_path / "more")) == 120


def test_another_selection_is_refused_or_replaces_the_first_as_a_whole(tmp_path):
    first, out = corpus(tmp_path / "raw"), tmp_path / "view"
    for _ in range(2):
        select(first, [Shuffle(1)], out=out, concurrent=3)
    before = ids_of(out)
    with pytest.raises(SpecError, match=r"steps was \['Shuffle\(1\)'\] and is now \['Shuffle\(2\)'\]"):
        select(first, [Shuffle(2)], out=out, concurrent=3)
    shutil.rmtree(out / "dataset_shard_1")  # as after a kill between two moves
    with pytest.raises(OutputError, match="not finished: 1"):
        open_dataset(out)
    select(first, [Shuffle(1)], out=out, concurrent=3)
    corpus(first, name="v", restart=True)
    with pytest.raises(SpecError, match="its input was made again"):
        select(first, [Shuffle(1)], out=out, concurrent=3)
    assert ids_of(out) == before
    shutil.copytree(out / "dataset_shard_1", tmp_path / "old")
    select(first, [Shuffle(1)], out=out, concurrent=2, restart=True)
    assert sorted(ids_of(out)) == sorted(ids_of(first)) and not (out / "dataset_shard_2").exists()
    shutil.rmtree(out / "dataset_shard_1")
    (tmp_path / "old").rename(out / "dataset_shard_1")  # as by a process that has slept through the restart
    with pytest.raises(OutputError, match="two selections"):
        open_dataset(out)
    with pytest.raises(SpecError, match="is an input"):
        select(first, [], out=first, restart=True)


def test_a_kill_shows_nothing_and_leaves_nothing_behind(tmp_path, raw):
    code = f"""
import os, sis_datasets, sis_datasets.choose, sis_datasets.store.manifest as manifest
write = manifest.write_index
manifest.write_index = lambda out, state, **_: os.kill(os.getpid(), 9) if state.notes.bucket else write(out, state)
sis_datasets.select({str(raw)!r}, sis_datasets.choose.Shuffle(1), out="view", concurrent=2)
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -9
    with pytest.raises(OutputError, match="no output"):
        open_dataset(tmp_path / "view")
    select(raw, Shuffle(2), out=tmp_path / "view", concurrent=2)
    assert sorted(os.listdir(tmp_path / "view")) == [
        ".block-hashes",
        ".held",
        "dataset_shard_0",
        "dataset_shard_1",
        "selection.json",
        "stats.json",
    ]


def test_without_links_across_folders_symbolic_ones_are_used_with_a_warning(tmp_path, monkeypatch, caplog):
    first, link = corpus(tmp_path / "raw"), os.link

    def within_a_folder(source, target):
        if os.path.dirname(source) != os.path.dirname(target):
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        link(source, target)

    monkeypatch.setattr(os, "link", within_a_folder)
    select(first, Shuffle(1), out=tmp_path / "a", concurrent=2)
    select(tmp_path / "a", Sort("id"), out=tmp_path / "b", concurrent=2)
    shutil.rmtree(tmp_path / "a")
    assert ids_of(tmp_path / "b") == sorted(ids_of(first)) and caplog.text.count("Keep the folders") == 2
    shutil.rmtree(first)
    with pytest.raises(OutputError, match="symbolic link to .*raw.*missing"):
        open_dataset(tmp_path / "b")


def test_a_view_is_whole_if_the_limit_of_links_is_met_half_way(tmp_path, monkeypatch):
    def link(source, target, link=os.link):
        if str(source).endswith(".arrow") and os.stat(source).st_nlink >= 3:
            raise OSError(errno.EMLINK, "Too many links")
        link(source, target)

    out = corpus(tmp_path / "raw", concurrent=None)
    monkeypatch.setattr(os, "link", link)
    select(out, Shuffle(1), out=tmp_path / "view", concurrent=4)
    assert sorted(ids_of(tmp_path / "view")) == sorted(ids_of(out)) and verify(tmp_path / "view", deep=True).ok


@pytest.mark.parametrize("command", ["select", "combine"])
def test_a_rerun_removes_another_nodes_draft_and_brings_back_a_missing_file(tmp_path, raw, command):
    words, place = [command, str(raw), "--out", str(tmp_path / "out")], "out/.select" if command == "select" else ".out"
    assert main(words) == 0
    whole = set(tmp_path.rglob("*"))
    data.write(tmp_path, {f"{place}.draft@another-node@1@0123456789ab/dataset/rows.arrow": "left"})
    next(tmp_path.glob("out/dataset/.held/*" if command == "select" else "out/*.arrow")).unlink()
    assert main(words) == 0 and set(tmp_path.rglob("*")) == whole


@pytest.mark.parametrize("viewed", [False, True])
def test_reading_writes_nothing_into_an_output(tmp_path, viewed):
    out = corpus(tmp_path / "raw")
    select(out, Shuffle(1), out=tmp_path / "view")
    before, dataset = set(tmp_path.rglob("*")), open_dataset(tmp_path / "view" if viewed else out)
    last = pickle.loads(pickle.dumps(dataset)).select(range(len(dataset) - 2, len(dataset)))
    made = last.cast_column("id", datasets.Value("large_string")).filter(lambda row: True).sort("id")
    assert len(made) == 2 and made.cache_files and set(tmp_path.rglob("*")) == before


def test_a_saved_dataset_that_is_written_over_is_noticed(tmp_path):
    datasets.Dataset.from_dict({"id": [1, 2, 3]}).save_to_disk(tmp_path / "saved")
    select(tmp_path / "saved", Sort("id", True), out=tmp_path / "view")
    shutil.copytree(tmp_path / "view", tmp_path / "copy", copy_function=shutil.copyfile)
    datasets.Dataset.from_dict({"id": [4, 5, 6]}).save_to_disk(tmp_path / "saved")
    assert ids_of(tmp_path / "copy") == [3, 2, 1] and ids_of(tmp_path / "saved") == [4, 5, 6]
    for reader in (rows_of, stored_rows):
        with pytest.raises(OutputError, match="not the shard that was recorded"):
            reader(tmp_path / "view")


def test_the_command_needs_neither_datasets_nor_pandas(tmp_path, raw):
    select(raw, Take(rows=20), out=tmp_path / "test")
    steps = [
        f"Without({str(tmp_path / 'test')!r}, on='blob')",
        "HoldOut({'dev': 0.01}, by='speaker')",
        "Shuffle(seed=1)",
    ]
    arguments = ["select", f"own={raw}", "--choose", *steps, "--concurrent", 2, "--out", tmp_path / "view"]
    output = data.cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": 1})
    assert not {"datasets", "pandas"} & {line.rpartition(" ")[2] for line in output.splitlines()}
    same = [Without(tmp_path / "test", on="id"), HoldOut({"dev": 0.01}, by="speaker"), Shuffle(1)]
    select({"own": raw}, same, out=tmp_path / "same")
    assert rows_of(tmp_path / "view", "train") == rows_of(tmp_path / "same", "train")
    assert sum(open_dataset(tmp_path / "view").num_rows.values()) == 100


@pytest.mark.parametrize("step", ["Unique(text)", "Shuffle", "Shuffle()", "print('x')", "Take(rows=open('x', 'w'))"])
def test_the_command_runs_no_text_as_code(tmp_path, raw, step, capsys):
    assert main(["select", str(raw), "--choose", step, "--out", str(tmp_path / "view")]) == 2
    assert f"--choose {step}: " in capsys.readouterr().err


def test_a_split_keeps_a_name_that_datasets_cannot_store(tmp_path):
    files = data.numbered_parquet(tmp_path, 2)
    both = prepared(tmp_path / "both", {"train": files[0], "dev-other": files[1]})
    (folder,) = select(both, [], out=tmp_path / "view", split="dev-other").values()
    assert Bucket(folder).splits == [Bucket(folder).split().name] == ["dev-other"]
    with pytest.raises(SpecError, match="no split 'test'"):
        Bucket(folder).split("test")


def test_the_fields_of_a_tar_play_their_roles(tmp_path):
    notes = [{"speaker": i % 4, "duration": 360 * (1 + i % 5)} for i in range(20)]
    tar = data.tar_bytes([(f"{i}.json", note) for i, note in enumerate(notes)])
    raw = prepared(tmp_path / "raw", data.write(tmp_path, {"a.tar": tar}), "webdataset")
    steps = [Filter([("json.duration", "<", 400)]), HoldOut({"dev": 0.1}, by="json.speaker")]
    select(raw, steps, out=tmp_path / "view")
    assert open_dataset(tmp_path / "view").num_rows == {"train": 3, "dev": 1}
    assert json.loads((tmp_path / "view/stats.json").read_text())["hours"] == pytest.approx(0.4)


@pytest.mark.parametrize("buckets", [1, 4, 200])
def test_buckets_of_like_hours_keep_the_order(raw, tmp_path, buckets):
    folders = select(raw, [Sort("duration")], out=tmp_path / "out", concurrent=buckets, balance="hours")
    seconds = [sum(row["duration"] for row in stored_rows(folder)) for folder in folders.values()]
    assert all(abs(each - 360 / buckets) <= 5 for each in seconds)
    assert ids_of(tmp_path / "out") == [f"u{i}" for i in sorted(range(120), key=lambda i: i % 5)]
    with pytest.raises(SpecError, match="balance was hours and is now rows"):
        select(raw, [Sort("duration")], out=tmp_path / "out", concurrent=buckets)


def test_buckets_of_like_hours_need_durations(tmp_path):
    source = prepared(tmp_path / "in", data.numbered_parquet(tmp_path))
    with pytest.raises(SpecError, match="balance='hours' needs durations"):
        select(source, [], out=tmp_path / "out", concurrent=2, balance="hours")
