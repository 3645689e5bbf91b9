import json
from contextlib import suppress

import datasets
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sis_datasets import Filter, SpecError, open_dataset, select
from sis_datasets.audio import Transcode
from sis_datasets.columns.features import features_of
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


def test_fields_and_narrow_floats_are_alike_wherever_it_stands(tmp_path, run):
    columns = {
        "id": [0, 1, 2, 3],
        "score": pa.array([0.3, 0.3, 0.4, 0.3], pa.float32()),
        "json": [{"who": "a"}, None, {"who": "a"}, {"who": None}],
    }
    files = data.write(tmp_path, {"a.parquet": data.parquet_bytes(columns)})
    step = Filter([("score", "<=", 0.3), ("json.who", "not in", [None])])
    select(run("parquet", files), [step], out=tmp_path / "view")
    places = {"map_func": step}, {"map_func": [step, nothing]}, {"transform": step, "concurrent": 2}
    for out in (tmp_path / "view", *(run("parquet", files, num_proc=1, **arguments) for arguments in places)):
        assert list(open_dataset(out)["id"]) == [0]


NUMBERS = st.sampled_from([0, 1, -1, 300, 2**53 + 1, 0.1, 0.5, -0.0, 2.0**53, 1e40, float("nan"), float("inf"), True])
TEXTS = st.sampled_from(["", "1", "a", "Z", "é", "語"])
TYPED = {
    pa.int8(): st.integers(-2, 2),
    pa.uint64(): st.sampled_from([0, 1, 300, 2**53, 2**53 + 1, 2**63 + 5]),
    pa.float32(): NUMBERS.map(float),
    pa.float64(): NUMBERS.map(float),
    pa.bool_(): st.booleans(),
    pa.string(): TEXTS,
    pa.large_string(): TEXTS,
}


@settings(max_examples=400)
@given(st.data(), st.sampled_from(list(TYPED)), st.sampled_from(["==", "!=", "<", "<=", ">", ">=", "in", "not in"]))
def test_a_column_meets_a_condition_as_each_of_its_rows_does(draws, dtype, test):
    column = pa.array(draws.draw(st.lists(TYPED[dtype] | st.none(), min_size=1, max_size=6)), dtype)[1:]
    values = draws.draw(st.sampled_from([NUMBERS, TEXTS]))
    step = Filter([("x", test, draws.draw(st.lists(values | st.none(), max_size=3) if "in" in test else values))])
    features = features_of(pa.schema({"x": dtype}))

    def outcome(kept):
        with suppress(SpecError):
            return list(kept())

    by_rows = outcome(lambda: (step.keeps({"x": value}, features) for value in column.to_pylist()))
    assert outcome(lambda: step.meets(lambda name: column)) == by_rows
