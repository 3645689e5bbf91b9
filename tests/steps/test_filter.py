import json

import datasets
import pytest

from sis_datasets import Filter, SpecError, open_dataset
from sis_datasets.audio import Transcode
from sis_datasets.store import records
from support import data


def test_a_filter_after_transcode_is_one_pass_and_counts_as_dropped(tmp_path, run):
    members = [(f"c{n}.wav", data.clip(n / 10)) for n in range(1, 7)]
    steps = [
        Transcode(column="wav", duration_column="s"),
        Filter([("s", "<=", 0.4)]),
        lambda row: {"x": 1 / (row["s"] < 0.5)},
    ]
    out = run("webdataset", data.write(tmp_path, {"a.tar": data.tar_bytes(members)}), map_func=steps)
    stats = json.loads((out / "stats.json").read_text())
    assert list(open_dataset(out)["__key__"]) == ["c1", "c2", "c3", "c4"]
    assert (stats["rows_in"], stats["dropped"], stats["hours"]) == (6, 2, pytest.approx(1 / 3600))
    notes = json.loads((out / "dataset/manifest.json").read_text())["notes"]
    assert notes["dropped"] == {"train": {"Filter(s <= 0.4)": [2, 1_100_000]}}
    assert [key for entry in records.read(out / "dataset", "dropped") for key in entry["keys"]] == ["c5", "c6"]


def nothing(row):
    return {}


COLUMNS = {"id": [0, 1, 2, 3, 4], "n": [1.5, None, 3.0, float("nan"), 5.0], "who": ["a", "b", None, "a", "c"]}
CASES = [
    ([("n", ">", 2)], [2, 4]),
    (("n", "!=", 3), [0, 3, 4]),
    ([("who", "in", {"a", "c"}), ("id", "<", 4)], [0, 3]),
    ([("who", "not in", ["a"])], [1, 2, 4]),
    ([("who", "not in", ["a", None])], [1, 4]),
    ([[("who", "=", "b")], [("n", ">=", 5)]], [1, 4]),
    (lambda row: row["id"] % 2 == 0, [0, 2, 4]),
    ([("id", ">", 9)], []),
]


@pytest.mark.parametrize("keep, kept", CASES)
def test_it_keeps_the_same_rows_wherever_it_stands(tmp_path, run, keep, kept):
    files, step = data.write(tmp_path, {"a.parquet": data.parquet_bytes(COLUMNS)}), Filter(keep)
    for arguments in ({"map_func": step}, {"map_func": [nothing, step]}):
        result = open_dataset(run("parquet", files, num_proc=1, **arguments))
        assert result.to_dict()["id"] == kept and result.column_names == list(COLUMNS)
    assert step(datasets.Dataset.from_dict(COLUMNS)).to_dict()["id"] == kept


def test_it_goes_with_batches_indices_and_removed_columns(tmp_path, run):
    files = data.numbered_parquet(tmp_path)
    steps = [Filter([("id", ">=", 90)]), lambda batch, at: {"at": at}, Filter([("at", "!=", 1)])]
    result = open_dataset(run("parquet", files, map_func=steps, map_opts={"batched": True, "with_indices": True}))
    assert result[:3] == {**result[:3], "id": [90, 92, 93], "at": [0, 2, 3]}
    steps = [Filter([("id", ">=", 98)]), lambda row, at: {"at": at}, Filter([("id", ">", 0)])]
    options = {"with_indices": True, "remove_columns": ["id", "text"]}
    assert open_dataset(run("parquet", files, map_func=steps, map_opts=options)).to_dict() == {"at": [0, 1]}


@pytest.mark.parametrize(
    "steps, words",
    [
        ([Filter([("txet", "==", "a")])], r"\['txet'\].*'text'"),
        ([Filter([("s", "<", 3)]), lambda row: {"s": 1}], r"\['s'\].*'text'"),
        ([nothing, Filter([("id", "==", "7")])], "compares"),
        ([Filter([("id", "==", "7")])], "cannot be applied"),
        ([Filter(lambda row: None)], "True or False"),
    ],
)
def test_a_filter_that_cannot_work_does_not_just_drop_all(tmp_path, run, steps, words):
    with pytest.raises(SpecError, match=words):
        run("parquet", data.numbered_parquet(tmp_path), map_func=steps, on_error="skip")


def test_a_field_that_only_a_later_tar_has_is_null_before(tmp_path, run):
    tars = {"a.tar": data.tar_bytes([("a.txt", "x")]), "b.tar": data.tar_bytes([("b.txt", "x"), ("b.cls", "4")])}
    out = run("webdataset", data.write(tmp_path, tars), map_func=Filter([("cls", "==", 4)]), concurrent=2)
    assert list(open_dataset(out)["__key__"]) == ["b"]


@pytest.mark.parametrize("keep", ["n > 1", [], [("n", "~", 1)], [("n", "in", 1)], [("n", "==", None)]])
def test_wrong_conditions_are_refused_at_once(keep):
    with pytest.raises(SpecError):
        Filter(keep)
