"""On clean input, rows and features equal those of load_dataset, transform, map and save_to_disk."""

import json
from functools import partial

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from datasets import Audio, ClassLabel, Features, List, Value

from sis_datasets import SpecError, open_dataset, prepare
from sis_datasets.audio import Transcode
from support import data

FEATURES = Features(
    id=Value("int32"),
    text=Value("string"),
    label=ClassLabel(names=["a", "b"]),
    meta={"tags": List(Value("string")), "gain": Value("float32")},
)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    for split, files in (("train", 3), ("test", 1)):
        for file in range(files):
            ids = range(file * 7, file * 7 + 7)
            rows = [
                {"id": i, "text": f"{split} {i}", "label": i % 2, "meta": {"tags": ["x"] * (i % 3), "gain": i / 4}}
                for i in ids
            ]
            datasets.Dataset.from_list(rows, FEATURES).to_parquet(
                folder / "data" / f"{split}-{file:05d}-of-{files:05d}.parquet"
            )
    return folder


def upper(row):
    return {"text": row["text"].upper(), "length": len(row["text"])}


def in_place(row):
    row["meta"]["tags"].append("new")
    row["id"] += 1
    del row["label"]
    return row


def repeat(batch):
    return {"id": [i for i in batch["id"] for _ in range(i % 3)]}


def generate(source):
    yield from source


def options_from_features(dataset):
    features = dataset["train"].features.copy()
    return {"features": Features({**features, "length": Value("int16")})}


CALLS = {
    "copy": {},
    "map": {"map_func": upper},
    "in place": {"map_func": in_place},
    "no return": {"map_func": lambda row: None},
    "remove": {"map_func": upper, "map_opts": {"remove_columns": ["meta", "text"]}},
    "fn_kwargs": {"map_func": lambda row, by: {"id": row["id"] * by}, "map_opts": {"fn_kwargs": {"by": 3}}},
    "input_columns": {
        "map_func": lambda text, id: {"both": f"{text}{id}"},
        "map_opts": {"input_columns": ["text", "id"]},
    },
    "with_indices": {"map_func": lambda row, i: {"index": i}, "map_opts": {"with_indices": True}},
    "numpy values": {"map_func": lambda row: {"x": np.ones((row["id"] + 1, 2), np.float32), "y": np.int16(3)}},
    "batched": {
        "map_func": lambda b, i: {"index": i, "text": [t[::-1] for t in b["text"]]},
        "map_opts": {"batched": True, "batch_size": 4, "with_indices": True},
    },
    "one to many": {"map_func": repeat, "map_opts": {"batched": True, "remove_columns": list(FEATURES)}},
    "whole batch": {
        "map_func": lambda b: {"n": [len(b["id"])] * len(b["id"])},
        "map_opts": {"batched": True, "batch_size": None},
    },
    "drop_last_batch": {
        "map_func": lambda b: {"first": b["id"][:1] * 4},
        "map_opts": {"batched": True, "batch_size": 4, "drop_last_batch": True},
    },
    "map_opts from features": {"map_func": upper, "map_opts": options_from_features},
    "map_opts from rows": {
        "map_func": lambda row, n: {"n": n},
        "map_opts": lambda ds: {"fn_kwargs": {"n": len(ds["train"])}},
    },
    "rename and filter": {
        "transform": [lambda ds: ds.rename_column("text", "orth"), lambda ds: ds.filter(lambda row: row["id"] % 3)]
    },
    "filter by rows": {
        "transform": lambda ds: ds.filter(lambda row: row["label"]).remove_columns("meta"),
        "transform_scope": "rows",
        "map_func": lambda row, i: {"i": i},
        "map_opts": {"with_indices": True},
    },
    "select and sort": {
        "split": "train",
        "transform": lambda ds: ds.select(range(2, 12)).sort("text", reverse=True),
        "map_func": upper,
    },
    "add_column": {"split": "train", "transform": lambda ds: ds.add_column("number", list(range(len(ds))))},
    "new splits": {
        "split": "train",
        "transform": lambda ds: ds.train_test_split(0.25, seed=1),
        "num_shards": {"train": 3, "test": 2},
    },
    "one of the splits": {"transform": lambda ds: ds["test"]},
    "arrow format": {
        "transform": lambda ds: ds.with_format("arrow"),
        "map_func": lambda t: t.append_column("up", pc.utf8_upper(t["text"])),
        "map_opts": {"batched": True},
    },
    "numpy format": {
        "transform": lambda ds: ds.with_format("numpy"),
        "map_func": lambda b: {"half": b["id"] / 2},
        "map_opts": {"batched": True},
    },
    "joined splits": {"split": "train+test"},
    "slice": {"split": "train[3:9]+test[:2]"},
    "percent": {"split": "train[-30%:]"},
    "num_shards": {"map_func": upper, "num_shards": 4},
}


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    for name in theirs if isinstance(theirs, dict) else [None]:
        a, b = (ours, theirs) if name is None else (ours[name], theirs[name])
        assert a.features == b.features and a.column_names == b.column_names
        assert a.with_format("arrow")[:].to_pylist() == b.with_format("arrow")[:].to_pylist()


@pytest.mark.parametrize("call", CALLS)
def test_a_call_gives_what_the_incumbent_gives(call, corpus, tmp_path):
    arguments = dict(CALLS[call])
    split = arguments.pop("split", None)
    theirs = datasets.load_dataset(str(corpus), split=split, cache_dir=tmp_path / "cache")
    transforms = arguments.get("transform", [])
    for transform in transforms if isinstance(transforms, list) else [transforms]:
        theirs = transform(theirs)
    if "map_func" in arguments:
        options = arguments.get("map_opts", {})
        theirs = theirs.map(arguments["map_func"], **(options(theirs) if callable(options) else options))
    theirs.save_to_disk(
        tmp_path / "theirs", **({"num_shards": arguments["num_shards"]} if call == "new splits" else {})
    )

    (folder,) = prepare(
        corpus, out=tmp_path / "ours", load_dataset_opts={"split": split}, num_proc=2, **arguments
    ).values()

    assert_same(datasets.load_from_disk(str(folder)), datasets.load_from_disk(str(tmp_path / "theirs")))
    assert {path.name for path in folder.glob(".*")} <= {".block-hashes"}


def test_num_shards_cuts_equal_runs_of_rows(corpus, run):
    out = run(corpus, num_shards=4, map_func=upper)
    shards = sorted((out / "dataset").glob("*.arrow"))
    assert [pa.ipc.open_stream(shard).read_all().num_rows for shard in shards] == [6, 5, 5, 5]


@pytest.mark.parametrize("scope", ["bucket", "rows"])
@pytest.mark.parametrize(
    "transform",
    [lambda ds: ds.map(upper), lambda ds: datasets.Dataset.from_generator(partial(generate, ds.map(upper)))],
)
def test_a_streaming_transform_gets_the_iterable_kind_and_may_return_either(corpus, run, transform, scope):
    def checked(dataset):
        assert isinstance(dataset, datasets.IterableDataset)
        return transform(dataset)

    out = run(corpus, opts={"streaming": True}, transform=checked, transform_scope=scope, concurrent=4)
    assert open_dataset(out)["text"][:] == [f"TRAIN {i}" for i in range(21)]
    assert datasets.load_from_disk(str(out / "dataset_shard_3")).column_names == [*FEATURES, "length"]


def test_an_earlier_output_is_a_source_and_is_left_untouched(corpus, tmp_path, run):
    first = prepare(corpus, out=tmp_path / "first", max_shard_size=4000)[0]
    before = sorted(first.rglob("*"))
    out = run(first, transform=lambda ds: ds.filter(lambda row: row["id"] < 15), concurrent=2)
    assert list(open_dataset(out, order="source")["id"]) == list(range(15))
    assert open_dataset(out).features == FEATURES and sorted(first.rglob("*")) == before
    one_file = sorted((first / "test").glob("*.arrow"))[0]
    assert isinstance(datasets.load_from_disk(str(prepare(one_file, out=tmp_path / "one")[0])), datasets.Dataset)


def test_tars_have_the_columns_that_datasets_gives_them(tmp_path, run):
    members = [
        pair
        for i in range(6)
        for pair in ((f"k{i}.txt", f"t{i}"), (f"k{i}.json", {"n": i}), (f"k{i}.cls", str(i)), (f"k{i}.bin", b"\0"))
    ]
    files = data.write(tmp_path, {"a.tar": data.tar_bytes(members)})
    theirs = datasets.load_dataset("webdataset", data_files=files, split="train", cache_dir=tmp_path / "cache")
    assert_same(open_dataset(run("webdataset", files)), theirs)


def test_audio_is_assigned_cast_and_decoded_without_torch(tmp_path, run):
    def look(row):
        assert row["audio"]["sampling_rate"] == 16_000 and row["audio"]["array"].shape == (1600,)
        row["audio"]["bytes"] = data.clip(0.2)
        return row

    def transform(dataset):
        dataset = dataset.rename_column("wav", "audio").cast_column("audio", Audio(sampling_rate=16_000))
        return dataset.filter(lambda row: len(row["audio"]["array"]) > 0).map(lambda row: {**row, "n": 1})

    result = open_dataset(run("webdataset", data.speech_tars(tmp_path, 1, 3), transform=transform, map_func=look))
    assert result.features["audio"] == Audio(sampling_rate=16_000)
    assert result.data["audio"][2].as_py() == {"bytes": data.clip(0.2), "path": "00_002.wav"}


@pytest.mark.parametrize("as_function", [False, True])
def test_declared_features_are_applied(tmp_path, run, as_function):
    features = Features(label=ClassLabel(names=["no", "yes"]), audio=Audio(), n=Value("int8"), absent=Value("string"))
    (wav,) = data.write(tmp_path, {"a.wav": data.clip()})
    rows = [{"n": 1, "label": "yes", "audio": wav}, {"n": 2, "label": "no", "absent": None}]
    files = data.write(tmp_path, {"a.jsonl": "\n".join(map(json.dumps, rows))})
    result = open_dataset(run("json", files, opts={"features": (lambda: features) if as_function else features}))
    assert result.features == features and result.column_names == list(features)
    assert result.data.to_pylist()[0] == {
        "label": 1,
        "audio": {"bytes": data.clip(), "path": "a.wav"},
        "n": 1,
        "absent": None,
    }


@pytest.mark.parametrize(
    "arguments",
    [
        {"opts": {"columns": ["id", "typo"]}},
        {"opts": {"features": Features(id=Value("int64"), text=Value("string"), typo=Value("string"))}},
        {"map_func": upper, "map_opts": {"remove_columns": ["typo"]}},
        {"opts": {"typo": 1}},
        {"map_func": upper, "map_opts": {"typo": 1}},
        {"typo": 1},
    ],
)
@pytest.mark.parametrize("concurrent", [None, 2])
def test_an_option_that_cannot_be_honoured_is_an_error(tmp_path, run, arguments, concurrent):
    with pytest.raises(SpecError, match="typo"):
        run("parquet", data.numbered_parquet(tmp_path), concurrent=concurrent, **arguments)


def test_a_map_opts_function_is_shown_the_types_of_all_rows(tmp_path, run):
    files = data.write(tmp_path, {"a.jsonl": '{"x": 1}\n' * 500, "b.jsonl": '{"x": 1.5, "late": "yes"}\n'})
    out = run(
        "json", files, map_func=lambda row: row, map_opts=lambda ds: {"features": ds.features}, max_shard_size=8000
    )
    assert open_dataset(out)[500] == {"x": 1.5, "late": "yes"}


def test_a_list_of_functions_is_one_pass(tmp_path, run):
    functions = [
        Transcode(column="wav", output_column="audio", format="flac"),
        lambda row: {"rate": row["audio"]["sampling_rate"]},
    ]
    result = open_dataset(
        run("webdataset", data.speech_tars(tmp_path, 1, 2), map_func=functions, map_opts={"remove_columns": ["wav"]})
    )
    assert result.column_names == ["txt", "__key__", "__url__", "audio", "rate"] and result.features["audio"] == Audio()
