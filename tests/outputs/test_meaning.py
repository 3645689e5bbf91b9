"""Roles, row ids and splits, where chains of jobs do not reach them."""

import ast
import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import webdataset

from sis_datasets import (
    Filter,
    OutputError,
    SpecError,
    add_columns,
    export,
    open_dataset,
    prepare,
    report,
    select,
    verify,
)
from sis_datasets.audio import Transcode
from sis_datasets.choose import HoldOut, Mix, Shuffle, Take, Unique
from sis_datasets.diagnose.peek import peek
from sis_datasets.diagnose.repair import repair
from sis_datasets.extend import Step
from sis_datasets.outputs import Output
from sis_datasets.views.combine import combine
from support import data
from support.exports import speech, stored
from support.views import corpus, ids_of, names_of, rows_of


def lines(out, rows, split="train", **options):
    files = data.write(out.parent, {f"{out.name}.jsonl": "".join(json.dumps(row) + "\n" for row in rows)})
    prepare("json", out=out, load_dataset_opts={"data_files": {split: files}, "split": split}, num_proc=1, **options)
    return out


def exported(out, format, **options):
    return ast.literal_eval(export(out, format, out=out.with_name(f"{out.name}.{format}"), **options).read_text())


@pytest.fixture
def mix(tmp_path):
    own = [{"id": n, "text": f"own {n}", "speaker": n % 2, "duration": 1.0, "corpus": 7} for n in range(4)]
    voice = [{"__key__": f"k{n}", "sentence": f"voice {n}", "client_id": f"c{n % 2}", "seconds": 2} for n in range(4)]
    dirs = {"own": lines(tmp_path / "own", own), "voice": lines(tmp_path / "voice", voice)}
    select(dirs, [Mix({"own": 2}), Shuffle(1)], out=tmp_path / "mix", concurrent=3)
    return tmp_path / "mix"


def test_a_role_is_each_corpus_own_column_in_steps_reports_and_tars(tmp_path, mix):
    select(mix, Unique("speaker"), out=tmp_path / "speakers")
    assert len(rows_of(tmp_path / "speakers")) == 4
    found = report(mix)
    assert found["hours"] == pytest.approx(16 / 3600) and found["columns"]["text"] == "text"
    export(mix, "webdataset", out=tmp_path / "tars")
    samples = webdataset.WebDataset(list(map(str, tmp_path.glob("tars/train/*.tar"))), shardshuffle=False)
    assert {sample["__key__"]: sample["txt"].decode() for sample in samples} == exported(mix, "text_dict")


def test_a_sources_own_corpus_column_stays_also_in_a_mix_of_mixes(tmp_path, mix):
    select({"all": mix}, [], out=tmp_path / "outer")
    prepare(tmp_path / "outer", out=tmp_path / "copy", num_proc=1)
    for out in ("outer", "copy"):
        kinds = {(r["corpus"], r["original_original_corpus"], r["original_corpus"]) for r in rows_of(tmp_path / out)}
        assert kinds == {("all", "own", 7), ("all", "voice", None)}


def one_text(row):
    return {"text": (row["text"] or row["sentence"]).upper()}


def test_a_function_may_put_all_corpora_texts_into_one_column(tmp_path, mix):
    add_columns(mix, out=tmp_path / "added", map_func=one_text, num_proc=1)
    prepare(mix, out=tmp_path / "copy", map_func=one_text, num_proc=1)
    wanted = {name: text.upper() for name, text in exported(mix, "text_dict").items()}
    assert exported(tmp_path / "added", "text_dict") == exported(tmp_path / "copy", "text_dict") == wanted


def test_a_copy_is_peeked_into_by_full_names_and_keeps_them_when_its_index_is_rebuilt(tmp_path, mix):
    prepare(mix, out=tmp_path / "copy", num_proc=1)
    (tmp_path / "copy/dataset/manifest.json").unlink()
    repair(tmp_path / "copy")
    assert exported(tmp_path / "copy", "lengths") == exported(mix, "lengths")
    assert [sample.key for sample in peek(tmp_path / "copy", key="own/3~2")] == ["own/3~2"]


def test_the_seconds_that_transcode_made_count_beside_another_corpus_duration(tmp_path):
    stored(tmp_path / "a", speech(range(2)))
    stored(tmp_path / "b", speech(range(2), duration=lambda i: 900), map_func=Transcode(duration_column="length"))
    select({name: tmp_path / name for name in "ab"}, [], out=tmp_path / "mix")
    prepare(tmp_path / "mix", out=tmp_path / "copy", num_proc=1)
    assert list(exported(tmp_path / "copy", "lengths").values()) == pytest.approx([0.1, 0.2, 0.1, 0.2])
    assert json.loads((tmp_path / "copy/stats.json").read_text())["hours"] == pytest.approx(0.6 / 3600)


def reversed_batch(batch):
    return {name: values[::-1] for name, values in batch.items()}


def test_repeats_that_a_function_has_hidden_are_held_out_only_by_a_column(tmp_path, mix):
    options = {"map_func": reversed_batch, "map_opts": {"batched": True}}
    prepare(mix, out=tmp_path / "copy", num_proc=1, **options)
    assert json.loads((tmp_path / "copy/stats.json").read_text())["hours"] == pytest.approx(16 / 3600)
    with pytest.raises(SpecError, match="has hidden of which.*by="):
        select(tmp_path / "copy", HoldOut({"dev": 0.001}), out=tmp_path / "parts")
    select(tmp_path / "copy", HoldOut({"dev": 0.001}, by="name"), out=tmp_path / "parts")
    assert set(names_of(tmp_path / "parts", "dev")).isdisjoint(names_of(tmp_path / "parts", "train"))


@pytest.mark.parametrize("other", ["test", "dev-other"])
def test_splits_of_different_names_stay_apart_unless_both_are_named(tmp_path, other):
    dirs = [lines(tmp_path / "a", [{"id": "a"}]), lines(tmp_path / "b", [{"id": "b"}], other)]
    jobs = {
        "select": lambda out, split: select(dirs, [], out=out, split=split),
        "combine": lambda out, split: combine(dirs, out, split),
        "run": lambda out, split: prepare(dirs, out=out, load_dataset_opts={"split": split}, num_proc=1),
    }
    for name, job in jobs.items():
        job(tmp_path / name, None)
        assert {split: list(rows["id"]) for split, rows in open_dataset(tmp_path / name).items()} == {
            "train": ["a"],
            other: ["b"],
        }
        with pytest.raises(SpecError, match=f"no split 'train'.*train\\+{other}"):
            job(tmp_path / "refused", "train")
        job(tmp_path / f"{name}-both", f"train+{other}")
        assert ids_of(tmp_path / f"{name}-both") == ["a", "b"]
    with pytest.raises(SpecError, match="choose a split"):
        export(dirs, "segments", out=tmp_path / "names")


@pytest.mark.parametrize("seed", range(6))
def test_a_group_beyond_twice_the_amount_is_passed_over_while_others_can_fill_it(tmp_path, seed, caplog):
    sizes = {"huge": 90, "large": 9, **{f"s{n}": 1 for n in range(5)}}
    rows = [{"id": f"{who}{n}", "speaker": who, "duration": 3600} for who, size in sizes.items() for n in range(size)]
    dataset = open_dataset(lines(tmp_path / "all", rows))
    parts = HoldOut({"dev": 3, "test": 3}, by="speaker", seed=seed)(dataset)
    assert len(parts["dev"]) == 3 and set(parts["test"]["speaker"]) == {"large"} and len(parts["train"]) == 92
    assert "gets 3.0 times its amount" in caplog.text
    assert len(Take(hours=4, by="speaker", seed=seed)(dataset)) == 4


def test_a_view_and_its_added_columns_hold_each_shard_once_and_move_as_a_whole(tmp_path):
    shards = len(list(corpus(tmp_path / "raw", max_shard_size=20_000).glob("*/*.arrow")))
    select(tmp_path / "raw", Shuffle(1), out=tmp_path / "view", concurrent=8)
    add_columns(tmp_path / "view", out=tmp_path / "added", map_func=lambda row: {"n": 1}, num_proc=1)
    wanted = ids_of(tmp_path / "view")
    assert [len(list((tmp_path / out).rglob(".held/*.arrow"))) for out in ("view", "added")] == [shards] * 2
    for gone in ("raw", "view"):
        shutil.rmtree(tmp_path / gone)
    moved = (tmp_path / "added").rename(tmp_path / "moved")
    assert ids_of(moved) == wanted and verify(moved, deep=True).ok
    alone = shutil.copytree(moved / "dataset_shard_1", tmp_path / "elsewhere/dataset_shard_1")
    with pytest.raises(OutputError, match="whole folder"):
        Output.open(alone).split()
    assert not verify(alone).ok


@pytest.mark.parametrize("format", ["parquet", "webdataset"])
def test_a_published_mix_reads_back_with_each_corpus_names_texts_speakers_and_hours(tmp_path, mix, format):
    export(mix, format, out=tmp_path / "published")
    prepare(str(tmp_path / "published"), out=tmp_path / "back", num_proc=1)
    for kind in ("text_dict", "lengths"):
        assert exported(tmp_path / "back", kind) == exported(mix, kind)
    select(tmp_path / "back", Unique("speaker"), out=tmp_path / "speakers")
    assert len(rows_of(tmp_path / "speakers", "train")) == 4


def test_a_published_mix_has_each_clip_once_and_keeps_a_duration_of_another_unit(tmp_path):
    clip = data.clip()
    stored(tmp_path / "a", speech(range(2), duration=lambda i: 900), map_func=Transcode(duration_column="seconds"))
    prepare(data.write(tmp_path, {"b.tar": data.tar_bytes([("k.wav", clip)])}), out=tmp_path / "b", num_proc=1)
    stored(tmp_path / "c", speech(range(1), duration=lambda i: 0.1))
    select({name: tmp_path / name for name in "abc"}, [], out=tmp_path / "mix")
    rows = pq.read_table(Path(export(tmp_path / "mix", "parquet", out=tmp_path / "hub"), "data")).to_pylist()
    assert [row["id"][0] for row in rows] == list("aabc") and rows[2]["audio"]["bytes"] == clip
    assert all(row["audio"] and not row["wav"] for row in rows)
    assert [row["duration"] for row in rows] == pytest.approx([0.1, 0.2, None, 0.1])
    assert [row["original_duration"] for row in rows] == [900, 900, None, 0.1]


class Halves(Step):
    def __call__(self, row):
        return [{"id": f"{row['id']}-{half}"} for half in "ab"]


@pytest.mark.parametrize("factor", [1, 2])
def test_rows_that_a_step_has_made_of_one_are_no_repeats(tmp_path, factor):
    select({"c": lines(tmp_path / "raw", [{"id": "u"}])}, Mix({"c": factor}), out=tmp_path / "mix")
    add_columns(tmp_path / "mix", out=tmp_path / "added", map_func=Halves(), num_proc=1)
    select(tmp_path / "added", [], out=tmp_path / "chosen")
    assert names_of(tmp_path / "chosen") == ["c/u-a", "c/u-b", "c/u-a~2", "c/u-b~2"][: 2 * factor]


def test_a_views_lost_bucket_is_told_with_the_way_on(tmp_path, mix):
    wanted = names_of(mix)
    shutil.rmtree(mix / "dataset_shard_2")
    for use in (open_dataset, report, lambda view: export(view, "segments", out=tmp_path / "names")):
        with pytest.raises(OutputError, match="run its select again"):
            use(mix)
    assert "run its select again" in verify(mix).problems[0].detail and repair(mix).rerun
    dirs = {name: tmp_path / name for name in ("own", "voice")}
    select(dirs, [Mix({"own": 2}), Shuffle(1)], out=mix, concurrent=3)
    assert names_of(mix) == wanted and verify(mix).ok


def test_a_copy_of_outputs_with_different_columns_has_them_all_in_each_bucket(tmp_path):
    dirs = [lines(tmp_path / "a", [{"id": "a", "txt": "x", "n": 1}]), lines(tmp_path / "b", [{"id": "b", "n": 0.5}])]
    prepare(dirs, out=tmp_path / "copy", concurrent=2, num_proc=1)
    assert rows_of(tmp_path / "copy") == [{"id": "a", "txt": "x", "n": 1.0}, {"id": "b", "txt": None, "n": 0.5}]


@pytest.mark.parametrize("is_copied", [False, True])
def test_a_role_stays_a_corpus_own_column_once_the_other_corpora_are_left_out(tmp_path, mix, is_copied):
    select(mix, Mix({"own": 0}), out=(left := tmp_path / "left"))
    if is_copied:
        prepare(tmp_path / "left", out=(left := tmp_path / "copy"), map_func=lambda row: {"n": 1}, num_proc=1)
    steps = [Filter([("duration", "<=", 2), ("text", "!=", "voice 0")]), Unique("speaker")]
    select(left, steps, out=tmp_path / "chosen")
    assert sorted(row["client_id"] for row in rows_of(tmp_path / "chosen")) == ["c0", "c1"]


def test_a_corpus_own_column_duration_is_meant_also_where_another_holds_the_seconds(tmp_path):
    rows = speech(range(2), duration=lambda i: 100 * (i + 1))
    stored(tmp_path / "a", rows, map_func=Transcode(duration_column="seconds"))
    select(tmp_path / "a", Filter([("duration", "<=", 150)]), out=tmp_path / "short")
    assert [row["duration"] for row in rows_of(tmp_path / "short")] == [100]


def test_shards_of_the_same_rows_from_different_outputs_share_a_link(tmp_path):
    files = data.write(tmp_path, {"rows.jsonl": '{"id": "u"}'})
    for name, concurrent in (("a", None), ("b", 2)):
        prepare(*files, out=tmp_path / name, concurrent=concurrent, num_proc=1)
        select({name: tmp_path / name}, [], out=tmp_path / f"view-{name}", concurrent=1)
    twins = [min(tmp_path.glob(f"{name}/*/train/*.arrow")) for name in "ab"]
    assert twins[0].stat().st_size != twins[1].stat().st_size
    select({name: tmp_path / name for name in "ab"}, [], out=tmp_path / "mix", concurrent=2)
    add_columns([tmp_path / "view-a", tmp_path / "view-b"], out=tmp_path / "added", map_func=dict, num_proc=1)
    for out in (tmp_path / "mix", tmp_path / "added"):
        assert len(list(out.glob(".held/*.arrow"))) == 1 and names_of(out, "train") == ["a/u", "b/u"]
        assert ids_of(out, "train") == ["u", "u"] and verify(out).ok and verify(out, deep=True).ok
