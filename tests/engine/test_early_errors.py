import json

import pytest

from sis_datasets import DataError, FunctionError, SpecError, open_dataset
from sis_datasets.audio import Transcode
from support import data, functions

ROWS = [{"id": number, "text": "a"} for number in range(2000)]
FILES = {
    "parquet": data.parquet_bytes({"id": list(range(2000)), "text": ["a"] * 2000}),
    "jsonl": "".join(json.dumps(row) + "\n" for row in ROWS),
    "tar": data.tar_bytes([(f"{row['id']}.text", "a") for row in ROWS]),
}
MISSPELT = {
    "columns": {"opts": {"columns": ["txet"]}},
    "filters": {"opts": {"filters": [("txet", "==", "a")]}},
    "remove_columns": {"map_opts": {"remove_columns": ["txet"]}},
    "in a list": {"map_opts": {"remove_columns": ["txet"]}, "map_func": [functions.logged, lambda row: {}]},
    "input_columns": {"map_opts": {"input_columns": ["txet"]}},
    "Transcode": {"map_func": [functions.logged, Transcode(column="txet")]},
}


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("arguments", MISSPELT.values(), ids=MISSPELT)
def test_a_misspelt_column_fails_within_the_first_rows_with_the_real_names(tmp_path, run, monkeypatch, kind, arguments):
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    data.write(tmp_path / "in", {f"{n}.{kind}": FILES[kind] for n in range(4)})
    with pytest.raises(SpecError, match="txet.*'text'") as error:
        run(tmp_path / "in", **{"map_func": functions.logged, "concurrent": 2, **arguments})
    assert len(data.lines_in(tmp_path / "calls")) < 2000 and "on_error" not in str(error.value)


def test_a_column_that_only_another_buckets_file_has_is_no_error(tmp_path, run):
    files = data.write(
        tmp_path, {"a.parquet": FILES["parquet"], "b.parquet": data.parquet_bytes({"id": [1], "test": [2]})}
    )
    out = run("parquet", files, opts={"columns": ["id", "test"]}, concurrent=2)
    assert data.table_of(out / "dataset_shard_1").to_pydict() == {"id": [1], "test": [2]}


def test_a_list_may_remove_what_it_has_added(tmp_path, run):
    steps = [lambda row: {"tmp": 1}, lambda row: {"n": row["tmp"]}]
    out = run("parquet", data.numbered_parquet(tmp_path), map_func=steps, map_opts={"remove_columns": ["tmp", "text"]})
    assert open_dataset(out).column_names == ["id", "n"]


def test_skipping_is_suggested_only_where_some_row_gets_through(tmp_path, run):
    files = data.numbered_parquet(tmp_path)
    with pytest.raises(FunctionError, match=r"KeyError: 'txet'. The columns are \['id', 'text'\]") as error:
        run("parquet", files, map_func=lambda row: {"n": row["txet"]})
    assert "on_error" not in str(error.value)
    with pytest.raises(FunctionError, match="on_error='skip'"):
        run("parquet", files, map_func=lambda row: {"n": 1 / (row["id"] - 5)})


def test_a_function_that_returns_none_for_some_rows_gets_one_warning(tmp_path, run, caplog):
    files = data.numbered_parquet(tmp_path)
    run("parquet", files, map_func=lambda row: None, concurrent=2)
    assert "returns None" not in caplog.text
    run("parquet", files, map_func=lambda row: row if row["id"] % 2 else None, concurrent=2)
    assert caplog.text.count("returns None for some rows") == 1


@pytest.mark.parametrize("budget", [None, 0.5, 100])
def test_unreadable_files_count_by_their_share(tmp_path, run, budget):
    good = FILES["parquet"]
    files = data.write(tmp_path, {f"{n}.parquet": good[:-20] + bytes(20) if n else good for n in range(10)})
    with pytest.raises(DataError, match="% of the input unreadable"):
        run("parquet", files, on_error="skip", max_bad_rows=budget)
    out = run("parquet", files, on_error="skip", max_bad_rows=0.95)
    assert json.loads((out / "stats.json").read_text())["unread_bytes"] == 9 * len(good)


def test_a_cut_tar_counts_by_what_its_siblings_hold_and_a_tiny_damaged_file_passes(tmp_path, run):
    files = data.write(tmp_path, {"a.tar": FILES["tar"], "b.tar": FILES["tar"][: 100 * 1024], "c.tar": b"junk" * 200})
    with pytest.raises(DataError, match="unreadable"):
        run("webdataset", files[:2], on_error="skip")
    assert len(open_dataset(run("webdataset", files[::2], on_error="skip"))) == 2000


def test_planning_warns_of_empty_buckets_and_names_even(tmp_path, run, caplog):
    run("parquet", data.numbered_parquet(tmp_path, 1), concurrent=3)
    assert "2 of the 3 buckets stay empty" in caplog.text and "balance='even'" in caplog.text
