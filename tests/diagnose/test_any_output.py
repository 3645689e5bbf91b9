"""status, verify, peek and repair on views, split folders and chains of jobs."""

import json
import shutil

import pytest

from sis_datasets import Filter, add_columns, open_dataset, prepare, select, verify
from sis_datasets.choose import HoldOut, Mix, Shuffle
from sis_datasets.cli import main
from sis_datasets.diagnose.peek import peek
from sis_datasets.diagnose.peek.absent import Absent
from sis_datasets.diagnose.repair import repair
from sis_datasets.diagnose.status import status
from support import data, views
from support.damage import flip

STEPS = [Filter([("duration", "<", 5)]), HoldOut({"dev": 0.005}, by="speaker"), Shuffle(1)]


def loud(row):
    if row["id"] == "u11":
        raise ValueError("too quiet")
    return {"text": row["text"].upper()}


def make_chain(folder):
    views.corpus(folder / "raw", max_shard_size=40_000, map_func=[Filter([("id", "!=", "u7")])])
    select(folder / "raw", STEPS, out=folder / "view", concurrent=2)
    add_columns(folder / "view", out=folder / "added", map_func=loud, on_error="skip", max_bad_rows=1, num_proc=1)
    return folder


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    folder = make_chain(tmp_path_factory.mktemp("chain"))
    prepare(folder / "added", out=folder / "copy", concurrent=3, num_proc=1)
    prepare(folder / "copy", out=folder / "second", concurrent=2, num_proc=1)
    for name in ("second", "added"):
        assert main(["combine", str(folder / name), "--out", str(folder / f"{name}-combined")]) == 0
    return folder


OUTPUTS = ["raw", "raw/dataset_shard_1", "view", "view/dataset_shard_1", "view/dataset_shard_1/train", "added", "copy"]
OUTPUTS += ["copy/dataset_shard_0/train", "second", "second-combined", "second-combined/train", "added-combined"]


@pytest.mark.parametrize("name", OUTPUTS)
def test_every_command_takes_any_output_and_peek_leads_to_the_first_source(chain, tmp_path, name):
    out, rows = chain / name, views.rows_of(chain / name, "train")
    report = verify(out, deep=True)
    assert report.ok and not repair(out).steps
    assert status(out)["total"]["rows"] == report.rows and main(["status", str(out), "--html", f"{tmp_path}/p"]) == 0
    assert report.rows == len(rows) or not name.endswith("train")
    for index in (0, len(rows) - 1):
        (sample,) = peek(out, split="train", index=index)
        number = int(sample.key[1:])
        assert [sample.fields[key].value for key in ("id", "text")] == [rows[index]["id"], rows[index]["text"]]
        assert list(sample.fields) == list(rows[index]) and sample.fields["blob"].data == rows[index]["blob"]
        assert sample.source == f"{chain}/raw-source/{number // 30:02d}.parquet, row {number % 30}"
        assert peek(out, key=sample.key) == [sample]


def test_peek_names_each_output_on_the_way(chain):
    (sample,) = peek(chain / "second", split="train", index=3)
    assert [place.removeprefix(f"{chain}/").partition("/")[0] for place in sample.via] == ["copy", "added", "raw"]


@pytest.mark.parametrize("name", ["added", "second", "second-combined/train"])
def test_an_absent_row_names_the_job_and_step_that_left_it_out(chain, name):
    def why(key):
        with pytest.raises(Absent) as absent:
            peek(chain / name, key=key, split="train")
        return [reason.text for reason in absent.value.reasons]

    assert why("u7") == ["raw: the step Filter(id != 'u7') left it out of train"]
    assert why("u4") == ["view: the step Filter(duration < 5) left it out of train"]
    assert why("u11")[0].startswith("added: it is a bad row") and "too quiet" in why("u11")[0]
    assert why(views.ids_of(chain / "added", "dev")[0])[0].startswith("it is in dev: ")
    assert why("never") == []


def test_the_command_gives_an_absent_rows_record_as_json(chain, capsys):
    assert main(["peek", str(chain / "copy"), "--key", "u11", "--json"]) == 1
    printed = capsys.readouterr()
    assert json.loads(printed.out)["absent"][0]["bad_row"]["key"] == "u11" and "too quiet" in printed.err


def test_a_row_of_a_split_that_was_not_taken_is_found_where_it_was_last(chain, tmp_path):
    select(chain / "view", [Shuffle(2)], out=tmp_path, split="train")
    with pytest.raises(Absent, match="view has it in dev"):
        peek(tmp_path, key=views.ids_of(chain / "view", "dev")[0])


def test_peek_finds_corpora_and_repeats_by_the_names_of_the_exports(chain, tmp_path):
    steps = [Filter([("id", "!=", "u3")]), Mix({"b": 2}), Shuffle(1)]
    select({"a": chain / "raw", "b": chain / "raw"}, steps, out=tmp_path, concurrent=2)
    names = views.names_of(tmp_path)
    for name in ("a/u5", "b/u5", "b/u5~2"):
        (sample,) = peek(tmp_path, key=name)
        assert (sample.key, sample.index, sample.fields["corpus"].value) == (name, names.index(name), name[0])
    for key, reason in (("b/u3", "train of b"), ("a/u7", "raw: the step")):
        with pytest.raises(Absent, match=reason):
            peek(tmp_path, key=key)


def test_a_view_is_checked_and_peeked_into_after_its_parents_are_gone(tmp_path):
    make_chain(tmp_path)
    for name in ("raw", "view"):
        shutil.rmtree(tmp_path / name)
    assert verify(tmp_path / "added", deep=True).ok
    assert peek(tmp_path / "added", key="u31")[0].source == "01.parquet, row 1"
    with pytest.raises(Absent, match="view is gone"):
        peek(tmp_path / "added", key="u4")
    shard = max(tmp_path.glob("added/.held/*.arrow"), key=lambda path: path.stat().st_size)
    flip(shard, shard.stat().st_size // 2)
    assert verify(tmp_path / "added").ok
    (problem,) = verify(tmp_path / "added", deep=True).problems
    assert problem.cause == "changed bytes" and shard.samefile(problem.shard) and "raw/dataset_shard_" in problem.detail
    assert "Make or restore" in repair(tmp_path / "added").left[0]


def test_a_damaged_shard_under_a_view_is_linked_again_once_its_job_has_made_it_anew(tmp_path):
    rows = views.rows_of(make_chain(tmp_path) / "added", "train")
    shard = sorted(tmp_path.glob("raw/dataset_shard_1/*.arrow"))[0]
    flip(shard, shard.stat().st_size // 2)
    assert "Repair that output" in repair(tmp_path / "added").left[0]
    repair(tmp_path / "raw")
    sources = sorted(map(str, tmp_path.glob("raw-source/*")))
    views.prepared(
        tmp_path / "raw", sources, concurrent=3, max_shard_size=40_000, map_func=[Filter([("id", "!=", "u7")])]
    )
    next(tmp_path.glob("added/.held/*.arrow")).unlink()
    assert not repair(tmp_path / "added").left and verify(tmp_path / "added", deep=True).ok
    assert views.rows_of(tmp_path / "added", "train") == rows


@pytest.mark.parametrize("lost", ["manifest.json", "train/data-00000-of-00001.arrow", "train/state.json"])
@pytest.mark.parametrize("name", ["view", "added"])
def test_a_views_own_files_are_made_again(tmp_path, name, lost):
    out = make_chain(tmp_path) / name
    rows = views.rows_of(out, "train")
    (out / "dataset_shard_0" / lost).unlink()
    assert [problem.cause for problem in verify(out).problems] == ["missing"]
    assert not repair(out).left
    select(tmp_path / "raw", STEPS, out=tmp_path / "view", concurrent=2)
    add_columns(tmp_path / "view", out=tmp_path / "added", map_func=loud, on_error="skip", max_bad_rows=1, num_proc=1)
    assert verify(out, deep=True).ok and views.rows_of(out, "train") == rows


def test_deep_decodes_the_clips_that_a_view_has_and_no_others(tmp_path, run, capsys):
    members = [("a.wav", data.clip()), ("b.wav", b"RIFFnope"), ("c.wav", data.clip()[:500])]
    out = run("webdataset", data.write(tmp_path, {"a.tar": data.tar_bytes(members)}))
    select(out, [Filter([("__key__", "!=", "b")])], out=tmp_path / "view")
    (problem,) = verify(tmp_path / "view", deep=True).problems
    assert problem.cause == "bad sample" and "key 'c'" in problem.detail and len(open_dataset(tmp_path / "view")) == 2
    assert main(["status", str(tmp_path / "view"), "--html", str(tmp_path / "page.html")]) == 0
    assert "A sample of 1 clips" in (tmp_path / "page.html").read_text()
