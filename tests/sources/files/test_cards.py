"""A folder gives what the real `load_dataset` gives, and half a download is not taken for all."""

import json

import datasets
import pytest

from sis_datasets import SourceError, SpecError, open_dataset, prepare
from support import data
from support.hub import COMMIT, REPO


def header(*configs, **more):
    return json.dumps({"configs": [{"config_name": "default", **config} for config in configs], **more})


def card(*configs, **more):
    return f"---\n{header(*configs, **more)}\n---\n"


def infos(**names):
    return json.dumps({k: {"features": {"kind": {"names": v, "_type": "ClassLabel"}}} for k, v in names.items()})


TABLES = {"de/a.csv": "7;sieben\n8;acht\n", "fr/a.csv": "9;neuf\n"}
HEADLESS = {"data_files": "*/*.csv", "sep": ";", "names": ["n", "word"]}
KINDS = {"a.parquet": data.parquet_bytes({"kind": [1, 0]})}
SCORES = {"a.parquet": data.parquet_bytes({"id": [1, 2, 3], "score": [0.2, 0.9, 0.7]})}
LINES = {"one.jsonl": '{"n": 1}\n', "two.jsonl": '{"n": 2}\n'}
SPLITS = [{"split": "train", "path": "two.jsonl"}, {"split": "extra", "path": ["one*", "three*"]}]
REST = {f"data/train-0000{n}-of-00003.jsonl": "{}" for n in (1, 2)}
LABELLED = {"features": [{"name": "kind", "dtype": {"class_label": {"names": ["x", "y"]}}}]}
CASES = {
    "options beside data_files": ({"README.md": card(HEADLESS), **TABLES}, {"data_files": "de/*"}),
    "options beside data_dir": ({"README.md": card(HEADLESS), **TABLES}, {"data_dir": "fr"}),
    "options of a named config": (
        {"README.md": card({"data_files": "de/*"}, {**HEADLESS, "config_name": "bare"}), **TABLES},
        {"name": "bare", "data_files": "de/a.csv"},
    ),
    "a header of its own over the card's": (
        {"README.md": card({"data_files": "*.jsonl"}), ".huggingface.yaml": header({"data_files": SPLITS}), **LINES},
        {},
    ),
    "labels of an older repo": ({"dataset_infos.json": infos(me__old=["quiet", "loud"]), **KINDS}, {}),
    "the card's labels over those": (
        {"dataset_infos.json": infos(old=["a", "b"]), "README.md": card({"data_files": "a.*"}, dataset_info=LABELLED)}
        | KINDS,
        {},
    ),
    "no labels for other files": ({"dataset_infos.json": infos(old=["a", "b"]), **KINDS}, {"data_files": "a.parquet"}),
    "columns": ({"README.md": card({"data_files": "a.*", "columns": ["score"]}), **SCORES}, {}),
    "filters": ({"README.md": card({"data_files": "a.*", "filters": [["score", ">", 0.5]]}), **SCORES}, {}),
    "an option that nobody knows": ({"README.md": card({"data_files": "a.*", "colour": "red"}), **SCORES}, {}),
}


def content(splits):
    types = {name: repr(split.features).replace("large_string", "string") for name, split in splits.items()}
    return types, {name: split.with_format("arrow")[:].to_pylist() for name, split in splits.items()}


@pytest.mark.parametrize("case", CASES)
def test_a_folder_or_repo_gives_what_load_dataset_gives(tmp_path, serve, case):
    files, options = CASES[case]
    data.write(tmp_path / "repo", files)
    wanted = content(datasets.load_dataset(str(tmp_path / "repo"), cache_dir=str(tmp_path / "cache"), **options))
    serve(tmp_path / "repo")
    for out, path in (("local", tmp_path / "repo"), ("hub", REPO)):
        prepare(path, out=tmp_path / out, load_dataset_opts=options, num_proc=1)
        assert content(open_dataset(tmp_path / out)) == wanted


@pytest.mark.parametrize(
    "config, words",
    [
        ({"data_files": [{"split": "train", "path": "de/*"}, {"split": "train", "path": "fr/*"}]}, "'train' twice"),
        ({**HEADLESS, "skipfooter": 1}, r"\['skipfooter'\] cannot be honoured.*builder 'csv'"),
        ({**HEADLESS, "sep": r"\s+"}, "in the card, sep must be one character"),
    ],
)
def test_a_card_that_cannot_be_followed_is_refused(tmp_path, run, config, words):
    data.write(tmp_path / "repo", {"README.md": card(config), **TABLES})
    with pytest.raises(SpecError, match=words):
        run(tmp_path / "repo")


def test_a_header_file_that_comes_later_is_a_change(tmp_path, run):
    data.write(tmp_path / "repo", LINES)
    out = run(tmp_path / "repo")
    data.write(tmp_path / "repo", {".huggingface.yaml": header({"data_files": "two.jsonl"})})
    with pytest.raises(SourceError, match="out of date"):
        run(tmp_path / "repo", out=out)


@pytest.mark.parametrize(
    "files, words",
    [
        ({"data/train-00002-of-00003.jsonl": "{}"}, "no .*train-00001-of-00003.jsonl"),
        ({"README.md": card({"data_files": "data/*"})}, "no .*train-00001-of-00003.jsonl"),
        ({f"data/dev-00001-of-00002-{'a' * 16}.jsonl": "{}", **REST}, r"no .*dev-00000-of-00002-\*.jsonl"),
        ({"data/more.jsonl.crdownload": "", **REST}, "more.jsonl.crdownload is still arriving"),
        ({".cache/huggingface/download/data/x.incomplete": "", **REST}, "x.incomplete is still arriving"),
    ],
)
def test_half_a_download_is_refused_unless_its_files_are_chosen(tmp_path, run, files, words):
    data.write(tmp_path / "repo", {"data/train-00000-of-00003.jsonl": '{"n": 1}\n', **files})
    with pytest.raises(SourceError, match=f"{words}.*data_files"):
        run(tmp_path / "repo", opts={"split": None})
    assert open_dataset(run(tmp_path / "repo", "data/train-00000-*")).to_dict() == {"n": [1]}


def test_only_the_wanted_files_must_be_whole(tmp_path, run):
    files = {
        "data/train-00000-of-00002.jsonl": '{"n": 1}',
        "data/test-00000-of-00001.jsonl": '{"n": 2}',
        "x/y.part": "",
    }
    data.write(tmp_path / "repo", files)
    assert open_dataset(run(tmp_path / "repo", opts={"split": "test"})).to_dict() == {"n": [2]}
    data.write(tmp_path / "repo", {"README.md": card({"data_files": "data/train-00000-*"})})
    assert open_dataset(run(tmp_path / "repo")).to_dict() == {"n": [1]}


def test_fewer_rows_than_the_card_states_are_half_a_download(tmp_path, run):
    info = {"splits": [{"name": "train", "num_examples": 5}]}
    data.write(tmp_path / "repo", {"README.md": card({"data_files": "*.parquet"}, dataset_info=info), **SCORES})
    with pytest.raises(SourceError, match="5 rows, and it has 3"):
        run(tmp_path / "repo")


def test_offline_a_download_that_was_broken_off_is_refused(tmp_path):
    cached = {"refs/main": COMMIT, f"snapshots/{COMMIT}/a.jsonl": '{"n": 1}\n', "blobs/12ab.incomplete": ""}
    data.write(tmp_path / "hub/datasets--lab--corpus", cached)
    env = {"HF_HUB_OFFLINE": 1, "HF_HUB_CACHE": tmp_path / "hub"}
    assert "12ab.incomplete" in data.cli("run", REPO, "--out", tmp_path / "out", env=env, status=1)
