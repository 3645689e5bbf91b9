import json
import os
from functools import partial

import datasets
import pytest

from sis_datasets import DataError, FunctionError, Lookup, SpecError, open_dataset
from sis_datasets.lookup import index
from support import data

KEYS = data.keys_of(range(2))


def with_extension(row):
    return f"{row['__key__']}.wav"


@pytest.fixture
def tars(tmp_path):
    return data.speech_tars(tmp_path, 2)


def table(tmp_path, keys, name="table.tsv"):
    return data.write(
        tmp_path, {name: "path\tsentence\tvotes\n" + "".join(f"{k}.wav\tsaid {k}\t{i}\n" for i, k in enumerate(keys))}
    )[0]


def test_columns_are_added_by_key_from_one_shared_index(tmp_path, tars, run, monkeypatch):
    build = index.Index._build
    monkeypatch.setattr(
        index.Index, "_build", lambda *args: print(1, file=open(tmp_path / "built", "a")) or build(*args)
    )
    for bucket in (0, 1):
        lookup = Lookup(
            table(tmp_path, KEYS[::-1]) if not bucket else tmp_path / "table.tsv", key="path", on=with_extension
        )
        out = run("webdataset", tars, out=tmp_path / "out", map_func=lookup, concurrent=2, only_buckets=[bucket])
    assert (
        list(open_dataset(out)["sentence"]) == [f"said {key}" for key in KEYS]
        and "path" not in open_dataset(out).features
    )
    assert len(data.lines_in(tmp_path / "built")) == 1 and sorted(os.listdir(out))[0] == "dataset_shard_0"


def test_the_table_may_be_an_earlier_output_and_keeps_its_types(tmp_path, run):
    features = datasets.Features(
        n=datasets.Value("int8"), label=datasets.ClassLabel(names=["a", "b"]), x=datasets.Value("string")
    )
    files = data.write(tmp_path, {f"{n}.jsonl": json.dumps({"n": n, "label": "b", "x": ""}) for n in (1, 2)})
    earlier = run("json", files, opts={"features": features}, concurrent=2)
    for source in (earlier, {i: earlier / f"dataset_shard_{i}" for i in (0, 1)}):
        lookup = Lookup(source, key="n", on="id", columns=["label"], missing="null")
        result = open_dataset(run("parquet", data.numbered_parquet(tmp_path, 2, 3), map_func=lookup, concurrent=2))
        assert list(result["label"]) == [None, 1, 1, None, None, None] and result.features["label"] == features["label"]


def test_a_row_without_a_match_is_an_error_or_a_bad_row_until_the_table_is_mended(tmp_path, tars, run):
    arguments = {"map_func": Lookup(table(tmp_path, KEYS[:-1]), key="path", on=with_extension), "out": tmp_path / "out"}
    with pytest.raises(FunctionError, match=r"shard-01.tar, sample 9.*'01_009.wav' is not in.*\['00_000.wav'"):
        run("webdataset", tars, **arguments)
    assert (
        len(open_dataset(run("webdataset", tars, map_func=arguments["map_func"], on_error="skip", max_bad_rows=1)))
        == 19
    )
    table(tmp_path, KEYS)
    assert len(open_dataset(run("webdataset", tars, **arguments))) == 20


def test_a_repeated_key_or_a_wrong_column_is_named(tmp_path, tars, run):
    with pytest.raises(DataError, match="table.tsv.*'00_003.wav' is repeated"):
        run("webdataset", tars, map_func=Lookup(table(tmp_path, [*KEYS, KEYS[3]]), key="path"), on_error="skip")
    for wrong in ({"key": "typo"}, {"key": "path", "columns": ["typo"]}, {"key": "path", "on": "typo"}):
        with pytest.raises(SpecError, match="typo"):
            run("webdataset", tars, map_func=Lookup(table(tmp_path, KEYS), **wrong), on_error="skip")


def test_it_works_inside_another_function_and_by_hand(tmp_path, tars, run):
    lookup = Lookup(table(tmp_path, KEYS), key="path", on=with_extension)
    assert lookup({"__key__": "00_002"}) == {"sentence": "said 00_002", "votes": 2}
    inside = partial(lambda row, find: {"votes": 2 * find(row)["votes"]}, find=lookup)
    assert list(open_dataset(run("webdataset", tars, map_func=inside))["votes"]) == list(range(0, 40, 2))
