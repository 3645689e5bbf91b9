"""Sources that change between two runs, beyond what `test_any_change.py` tries on every kind."""

import json
import os
import shutil
from functools import partial

import numpy as np
import pytest
import soundfile

from sis_datasets import OutputError, SourceError, add_columns, open_dataset, select
from sis_datasets.audio import Transcode
from sis_datasets.choose import Shuffle
from sis_datasets.diagnose.status import status
from sis_datasets.engine import job
from sis_datasets.sources.speech import table as speech_table
from sis_datasets.spec import make_spec
from sis_datasets.views.combine import combine
from support import data, functions
from support.views import rows_of


def bytes_read():
    with open("/proc/self/io") as counts:
        return int(counts.readline().split()[1])


def ids(out):
    return list(open_dataset(out, "train")["id"])


def test_a_touched_file_does_not_hide_one_that_has_changed(tmp_path, run):
    files = data.numbered_parquet(tmp_path, 2)
    out = run("parquet", files, concurrent=2)
    os.utime(files[0], (1, 1))
    data.write(tmp_path, {"part-001.parquet": data.parquet_bytes({"id": [1], "text": ["a"]})})
    with pytest.raises(SourceError, match=r"date: \S*part-001.parquet has changed.*--restart --bucket 1, or .*--reuse"):
        run("parquet", files, out=out, concurrent=2)
    run("parquet", files, out=out, concurrent=2, restart=True, only_buckets=[1])
    assert ids(run("parquet", files, out=out, concurrent=2)) == [*range(25), 1]


def test_a_large_file_that_was_copied_is_hashed_once(tmp_path, run):
    (file,) = data.write(tmp_path, {"a.txt": ("o" * 999 + "\n") * 12_000})
    out = run("text", file)
    os.replace(shutil.copyfile(file, tmp_path / "copy"), file)
    for least, most in ((12e6, 13e6), (0, 1e6)):
        before = bytes_read()
        run("text", file, out=out)
        assert least <= bytes_read() - before < most


def test_a_file_that_changes_while_it_is_read_is_not_mixed(tmp_path, run):
    def edit(row):
        if not (tmp_path / "edited").exists():
            data.write(tmp_path, {"edited": "", "a.txt": ("n" * 999 + "\n") * 30_000})

    files, out = data.write(tmp_path, {"a.txt": ("o" * 999 + "\n") * 30_000}), tmp_path / "out"
    with pytest.raises(SourceError, match="a.txt changed while it was read"):
        run("text", files, out=out, map_func=edit, num_proc=1)
    run("text", files, out=out, map_func=edit)
    assert open_dataset(out).to_dict()["text"] == ["n" * 999] * 30_000


def test_a_run_under_way_keeps_its_plan_and_a_finished_one_names_new_files(tmp_path, run):
    data.numbered_parquet(tmp_path / "in", 2)
    out = run(tmp_path / "in", concurrent=2, only_buckets=[0])
    data.write(tmp_path / "in", {"z.parquet": data.parquet_bytes({"id": [50], "text": ["a"]})})
    assert ids(run(tmp_path / "in", out=out, concurrent=2)) == list(range(50))
    assert "z.parquet has been added" in status(out)["out_of_date"][0]
    for more in ({}, {"only_buckets": [0], "restart": True}):
        with pytest.raises(SourceError, match="z.parquet has been added since.*--reuse"):
            run(tmp_path / "in", out=out, concurrent=2, **more)
    assert sorted(ids(run(tmp_path / "in", reuse=out))) == list(range(51)) and len(ids(out)) == 50


def test_files_that_no_fresh_run_would_read_are_no_growth(tmp_path, run):
    folder = tmp_path / "in"
    data.write(folder, {"a.wav": data.clip(), "metadata.csv": "file_name,id\na.wav,1\n"})
    out = run(folder, out=folder / "prepared")
    data.write(folder, {"unlisted.wav": data.clip(), "notes.log": "x", "README.md": "About it."})
    data.write(folder, {"metadata.csv": "file_name,id\r\na.wav,1\r\n\r\n"})
    assert ids(run(folder, out=out)) == [1] and status(out)["out_of_date"] == []


def test_one_removed_file_is_named_but_a_source_that_is_gone_does_no_harm(tmp_path, run):
    files = data.numbered_parquet(tmp_path / "in", 2)
    out = run(tmp_path / "in")
    os.unlink(files[1])
    with pytest.raises(SourceError, match="part-001.parquet has gone"):
        run(tmp_path / "in", out=out)
    os.unlink(files[0])
    assert len(ids(run(tmp_path / "in", out=out))) == 50


@pytest.mark.parametrize("name", ["utt2spk", "b.wav"])
def test_a_file_that_planning_has_looked_for_in_vain_is_named_when_it_comes(tmp_path, run, name):
    data.write(tmp_path / "in", {"a.wav": data.clip(), "wav.scp": "a a.wav\nb b.wav\n"})
    again = partial(run, tmp_path / "in", out=tmp_path / "out", on_error="skip", max_bad_rows=1)
    again()
    data.write(tmp_path / "in", {name: data.clip() if name == "b.wav" else "a she\nb he\n"})
    with pytest.raises(SourceError, match=name):
        again()


def test_a_mended_cell_that_gives_a_column_another_type_is_refused(tmp_path, run):
    files = data.write(tmp_path, {"a.csv": "id\n1\n", "b.csv": "id\n2x\n"})
    out = run("csv", files, concurrent=2, only_buckets=[0])
    data.write(tmp_path, {"b.csv": "id\n22\n"})
    with pytest.raises(SourceError, match="b.csv has changed since the plan was made"):
        run("csv", files, out=out, concurrent=2)


def test_tasks_do_not_list_the_source_again_and_plan_again_only_once(tmp_path, run, monkeypatch):
    files, listed = data.write(tmp_path / "in", {f"{n}.csv": f"id\n{n}\n" for n in range(4)}), []
    out, scandir = run(tmp_path / "in", concurrent=4, only_buckets=[0]), os.scandir
    is_source = partial(os.path.samestat, os.stat(tmp_path / "in"))
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(is_source(os.stat(path))) or scandir(path))
    run(tmp_path / "in", out=out, concurrent=4, only_buckets=[0, 1])
    assert sum(listed) == 0
    for file in files:
        os.utime(file, (1, 1))
    for bucket in (2, 3):
        run(tmp_path / "in", out=out, concurrent=4, only_buckets=[bucket])
    assert sum(listed) == 1 and ids(out) == [0, 1, 2, 3]


def test_a_replaced_recording_is_found_and_made_again_where_an_item_has_several(tmp_path, run, monkeypatch):
    monkeypatch.setattr(speech_table, "MAX_ITEMS", 2)
    clips = {f"{n}.wav": data.clip(seed=n) for n in range(4)}
    data.write(tmp_path / "in", {**clips, "wav.scp": "".join(f"u{n} {n}.wav\n" for n in range(4))})
    out = run(tmp_path / "in", map_func=functions.logged)
    data.write(tmp_path / "in", {"3.wav": data.clip(seed=9)})
    with pytest.raises(SourceError, match="3.wav has changed"):
        run(tmp_path / "in", out=out, map_func=functions.logged)
    again = partial(run, tmp_path / "in", map_func=functions.logged)
    assert rows_of(again(reuse=out), "train") == rows_of(again(), "train")


def with_path(row, folder):
    return {"audio": f"{folder}/{row['id']}.wav"}


def with_frames(row, root, folder):
    return {"frames": soundfile.info(root / folder / f"{row['id']}.wav").frames}


def with_size(row):
    with open(row["path"], "rb") as clip:
        return {"size": len(clip.read())}


@pytest.mark.parametrize("way", ["put together", "embedded", "added", "by its id"])
def test_a_clip_is_watched_wherever_its_path_comes_from(tmp_path, run, way):
    import datasets

    (clip,) = data.write(tmp_path, {"a.wav": data.clip()})
    files, named = (
        data.write(tmp_path, {"a.jsonl": json.dumps({"id": "a", "path": clip})}),
        partial(with_path, folder=tmp_path),
    )
    features = datasets.Features({"audio": datasets.Audio()})
    arguments = {"map_func": [named, Transcode(format="flac")]}
    if way == "embedded":
        arguments = {"map_func": named, "map_opts": {"remove_columns": ["id", "path"], "features": features}}
    if way == "by its id":
        arguments = {"map_func": partial(with_frames, root=tmp_path.parent, folder=tmp_path.name)}
    again = partial(run, "json", files, out=tmp_path / "out", **arguments)
    if way == "added":
        again = partial(add_columns, run("json", files), out=tmp_path / "out", map_func=with_size)
    again()
    os.utime(clip, (1, 1))
    again()
    data.write(tmp_path, {"a.wav": data.clip(seed=1)})
    with pytest.raises(SourceError, match="a.wav has changed"):
        again()


def test_a_path_that_no_function_reads_is_only_text(tmp_path, run):
    (clip,) = data.write(tmp_path, {"a.wav": data.clip()})
    files = data.write(tmp_path, {"a.jsonl": json.dumps({"id": "a", "path": clip})})
    out = run("json", files, map_func=functions.logged)
    data.write(tmp_path, {"a.wav": data.clip(seed=1)})
    assert ids(run("json", files, out=out, map_func=functions.logged)) == ["a"]


def test_reuse_goes_by_hashes_and_passes_them_on(tmp_path, run, monkeypatch):
    clips = data.write(tmp_path, {f"{n}.wav": data.clip(seed=n) for n in range(3)})
    files = data.write(tmp_path, {f"{n}.jsonl": json.dumps({"id": n, "audio": clips[n]}) for n in range(3)})
    steps = [functions.logged, Transcode(format="flac")]
    first, before = run("json", files, map_func=steps), os.stat(clips[1])
    for path in (clips[0], files[0]):
        os.utime(path, (1, 1))
    data.write(tmp_path, {"1.wav": data.clip(seed=7)})
    os.utime(clips[1], ns=(before.st_atime_ns, before.st_mtime_ns))
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    second = run("json", files, map_func=steps, reuse=first)
    assert data.lines_in(tmp_path / "calls") == ["1"]
    assert rows_of(second, "train") == rows_of(run("json", files, map_func=steps), "train")
    data.write(tmp_path, {"2.wav": data.clip(seed=8)})
    assert "2.wav has changed" in status(second)["out_of_date"][0]


def test_a_remote_file_is_judged_by_its_bytes_and_its_ranges_by_one_version(tmp_path, run, serve):
    noise = [np.random.default_rng(n).bytes(2000) for n in range(100)]
    data.write(tmp_path / "in", {"a.parquet": data.parquet_bytes({"id": range(100), "x": noise}, row_group_size=10)})
    hub = serve(tmp_path / "in")
    urls, ranged = hub.plain_urls(".parquet"), {"concurrent": 3, "balance": "even", "out": tmp_path / "ranged"}
    whole = run("parquet", urls)
    run("parquet", urls, only_buckets=[0], **ranged)
    hub.etag = lambda: '"touched"'
    assert ids(run("parquet", urls, out=whole)) == list(range(100))
    with pytest.raises(SourceError, match="a.parquet has changed since the plan cut it"):
        run("parquet", urls, only_buckets=[1], **ranged)


def test_status_tells_that_the_parent_of_a_view_was_made_again(tmp_path, run):
    files = data.numbered_parquet(tmp_path, 2)
    out = run("parquet", files)
    select(out, Shuffle(1), out=tmp_path / "view")
    add_columns(out, map_func=functions.logged, map_opts={"remove_columns": "text"}, out=tmp_path / "added")
    children = [tmp_path / "view", tmp_path / "added", combine(out, tmp_path / "all"), run(out)]
    run("parquet", files, out=out, restart=True)
    assert [status(child)["out_of_date"] for child in children] == [[]] * 4
    data.write(tmp_path, {"part-001.parquet": data.parquet_bytes({"id": [1], "text": ["a"]})})
    assert all("part-001.parquet has changed" in status(child)["out_of_date"][0] for child in children)
    run("parquet", files[:1], out=out, restart=True)
    assert all(str(out) in status(child)["out_of_date"][0] for child in children)


@pytest.mark.parametrize("child", ["copy", "ranges", "added"])
def test_a_parents_last_task_may_widen_an_empty_bucket_under_its_child(tmp_path, run, child):
    files, parent = (
        data.write(tmp_path, {f"{n}.jsonl": json.dumps({"id": n}) for n in (0, 1, 2, 3, 4.5)}),
        tmp_path / "parent",
    )
    plan = job.start(make_spec("json", load_dataset_opts={"data_files": files, "split": "train"}, concurrent=6), parent)
    job.run(plan, range(6))
    again = partial(run, parent, out=tmp_path / "child", concurrent=3, balance="even" if child == "ranges" else "size")
    if child == "added":
        again = partial(add_columns, parent, out=tmp_path / "child", map_func=functions.logged)
    again()
    before = data.shards_of(parent)
    job.finish(plan)
    again()
    assert data.shards_of(parent) != before and status(tmp_path / "child")["out_of_date"] == []


def test_hours_count_all_buckets_or_are_absent(tmp_path, run):
    files = data.write(tmp_path, {"a.jsonl": '{"id": 1, "duration": 1800.0}', "b.jsonl": '{"id": 2}'})
    timed, out = run("json", files[:1], concurrent=2), run("json", files, concurrent=2)
    select(out, [], out=tmp_path / "view")
    assert json.loads((timed / "stats.json").read_text())["hours"] == status(timed)["total"]["hours"] == 0.5
    assert all("hours" not in json.loads((each / "stats.json").read_text()) for each in (out, tmp_path / "view"))
    assert [status(each)["total"]["hours"] for each in (out, combine(out, tmp_path / "all"))] == [None, None]


@pytest.mark.parametrize("name", ["dataset/bad_rows.jsonl", "dataset/files.jsonl", "dataset/dataset_info.json"])
def test_no_rerun_succeeds_while_one_of_its_files_is_missing(tmp_path, run, name):
    files = data.write(tmp_path, {"a.jsonl": '{"id": 1}\n{cut\n'})
    again = partial(run, "json", files, out=tmp_path / "out", on_error="skip", max_bad_rows=1)
    (again() / name).unlink()
    with pytest.raises(OutputError, match=f"{name} is missing"):
        again()
    assert status(tmp_path / "out")["states"]["failed"] == 1


def test_a_rerun_removes_what_tries_on_other_nodes_have_left(tmp_path, run):
    data.write(tmp_path / "in", {"a.wav": data.clip(), "wav.scp": "a a.wav\n"})
    out = run(tmp_path / "in")
    clean, claim = set(out.rglob("*")), json.dumps({"host": "another", "pid": 1})
    drafts = [
        ".draft.0123456789ab",
        "tables/.draft.0123456789ab",
        ".stats.json.0123456789ab",
        "tables/.notes/0-notes/x",
    ]
    data.write(out, {**dict.fromkeys([*drafts, "dataset/.discarded.0123456789ab/x"], ""), ".planning": claim})
    assert set(run(tmp_path / "in", out=out).rglob("*")) == clean
