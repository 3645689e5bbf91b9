import json
import os

import datasets
import pytest

from sis_datasets import SourceError, SpecError, open_dataset, prepare
from sis_datasets.plan.patterns import expand_braces, infer_splits
from support import data
from support.hub import COMMIT, REPO

CARD = """---
configs:
- config_name: clean
  data_files:
  - split: train
    path: clean/part-*
  - split: dev
    path: [other/part-001.parquet]
- config_name: other
  data_dir: other
dataset_info:
- config_name: clean
  features:
  - {name: id, dtype: int16}
  - {name: text, dtype: string}
---
"""


@pytest.fixture
def repo(tmp_path):
    data.numbered_parquet(tmp_path / "repo" / "clean", 12, 1)
    data.numbered_parquet(tmp_path / "repo" / "other", 2, 2)
    data.write(tmp_path / "repo", {"README.md": CARD})
    return tmp_path / "repo"


@pytest.mark.parametrize("remote", [False, True])
def test_a_card_gives_configs_splits_and_features(tmp_path, repo, serve, remote):
    hub, path = serve(repo, page=5), REPO if remote else repo
    result = open_dataset(prepare(path, "clean", out=tmp_path / "a")[0])
    assert list(result["train"]["id"]) == list(range(12)) and list(result["dev"]["id"]) == [2, 3]
    assert result["dev"].features["id"] == datasets.Value("int16")
    assert hub.counts["api"] == (6 if remote else 0)  # the commit, the files beside the card, three pages and a path
    assert len(open_dataset(prepare(path, "other", out=tmp_path / "b")[0], "train")) == 4
    for name in (None, "typo"):
        with pytest.raises(SpecError, match="clean.*other"):
            prepare(path, name, out=tmp_path / "c")


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize(
    ("files", "ids"),
    [
        ("clean/part-01?.parquet", [10, 11]),
        ("clean/part-{009..010}.parquet", [9, 10]),
        ("**/part-00[!1-9].*", [0, 0, 1]),
        (["clean/part-005.parquet", "clean/part-002.parquet"], [5, 2]),
    ],
)
def test_globs_braces_and_lists(repo, serve, run, remote, files, ids):
    serve(repo)
    assert list(open_dataset(run(REPO if remote else repo, files))["id"]) == ids


def test_the_plan_pins_the_commit_and_no_bucket_lists_again(tmp_path, repo, serve, run):
    hub = serve(repo)
    for bucket in range(3):
        out = run(f"hf://datasets/{REPO}@main/clean/*", out=tmp_path / "out", concurrent=3, only_buckets=[bucket])
        assert hub.counts["api"] == 2 and len(hub.sent) == 4 * (bucket + 1)
    assert f"@{COMMIT}/" in (out / "plan.jsonl").read_text()
    with pytest.raises(SourceError, match="RevisionNotFound"):
        run(REPO, "clean/*", opts={"revision": "v9"})


def test_a_slice_fetches_only_what_it_needs_and_is_refused_with_buckets(tmp_path, serve, run):
    data.speech_tars(tmp_path / "repo", 5)
    hub = serve(tmp_path / "repo")
    assert list(open_dataset(run(REPO, opts={"split": "train[8:12]"}))["__key__"]) == data.keys_of([0, 1])[8:12]
    assert set(hub.sent) == {"shard-00.tar", "shard-01.tar"}
    with pytest.raises(SpecError, match="max_files"):
        run(REPO, opts={"split": "train[:5]"}, concurrent=2)


def test_wildcards_skip_hidden_files_and_our_own_output(tmp_path, run):
    folder = tmp_path / "odd [name] {1,2}"
    data.write(
        folder,
        {"b.txt": "b", "a/z.txt": "z", ".hidden.txt": "h", "__pycache__/c.txt": "c", "README.md": "r", "eval.py": ""},
    )
    os.symlink(folder, folder / "loop")
    assert list(open_dataset(run(folder, out=folder / "out"))["text"]) == ["z", "b"]
    assert list(open_dataset(run("text", f"{folder}/**", out=folder / "out", restart=True))["text"]) == ["z", "b"]


def test_a_pattern_without_matches_is_an_error(tmp_path, run):
    with pytest.raises(SourceError, match=r"no-\*.tar: no file matches"):
        run("webdataset", [*data.speech_tars(tmp_path), f"{tmp_path}/no-*.tar"])


@pytest.mark.parametrize("pattern", ["pipe:touch pwned", "/etc/passwd", "../x.tar", "http://127.0.0.1:9/x.tar"])
def test_a_card_cannot_name_commands_or_other_files(tmp_path, run, pattern):
    data.write(tmp_path, {"repo/README.md": f"---\nconfigs:\n- config_name: default\n  data_files: '{pattern}'\n---\n"})
    with pytest.raises(SpecError, match="outside the dataset"):
        run(tmp_path / "repo")


def test_splits_are_read_from_names_as_datasets_does():
    assert infer_splits(["data/dev.clean-00000-of-00001.x", "data/train-00000-of-00001.x"]) == {
        "train": [1],
        "dev.clean": [0],
    }
    assert infer_splits(["dev/a", "my_train/test.x"]) == {"train": [1], "validation": [0]}
    assert infer_splits(["a-test.x", "contest.x"]) == {"test": [0]}
    assert infer_splits(["a.x", "b.x"]) == {"train": [0, 1]}


def test_braces_in_a_command_leave_the_shells_own_alone():
    assert expand_braces("pipe:cat ${HOME}/{08..09}.tar | awk '{a,b;}'")[1] == "pipe:cat ${HOME}/09.tar | awk '{a,b;}'"


def test_plan_counts_and_writes_nothing(tmp_path, repo):
    report = json.loads(data.cli("plan", repo, "--name", "clean", "--concurrent", 5, "--json", cwd=tmp_path))
    assert [bucket["files"] for bucket in report["buckets"]] == [4, 3, 2, 2, 2] and os.listdir(tmp_path) == ["repo"]
    assert report["skew"]["round_robin"] > 0 and report["disk"]["output"] == report["bytes"]
    assert "balance=size" in data.cli("plan", repo, "--name", "clean", "--concurrent", 5)
