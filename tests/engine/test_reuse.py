import json
import logging
import zipfile

import datasets
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sis_datasets import Filter, SpecError, prepare
from sis_datasets.diagnose.repair import repair
from support import data, functions
from support.views import rows_of

STEPS = [functions.logged, functions.to_ogg, Filter([("txt", "!=", "words of 02_001")])]


def stats_of(out):
    return json.loads((out / "stats.json").read_text())


def rows_in(out):
    return [rows_of(bucket, "train") for bucket in sorted(out.glob("dataset*"))]


def called(path):
    return sorted({line[:2] for line in data.lines_in(path)})


@pytest.mark.parametrize("concurrent, size", [(3, None), (2, 9000)])
def test_only_new_and_changed_tars_of_a_repo_are_fetched_and_mapped(
    tmp_path, run, serve, monkeypatch, concurrent, size
):
    arguments = {"map_func": STEPS, "max_shard_size": size, "on_error": "skip", "max_bad_rows": 1}
    monkeypatch.setenv("PILL", "04_001")
    data.speech_tars(tmp_path / "v1", 8, 3)
    serve(tmp_path / "v1")
    old = run("lab/corpus", concurrent=3, **arguments)
    data.speech_tars(tmp_path / "v2", 10, 3)
    (tmp_path / "v2/shard-00.tar").unlink()
    data.write(tmp_path / "v2", {"shard-05.tar": data.tar_bytes([("05_x.wav", data.clip()), ("05_x.txt", "other")])})
    hub = serve(tmp_path / "v2")
    fresh = run("lab/corpus", concurrent=concurrent, **arguments)
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    before = hub.counts.copy()
    new = run("lab/corpus", concurrent=concurrent, reuse=old, **arguments)
    assert (
        called(tmp_path / "calls") == ["05", "08", "09"] and hub.counts["resolve"] - before["resolve"] == 3 + 1
    )  # the card
    assert rows_in(new) == rows_in(fresh)
    reused = {key: stats_of(new)[key] for key in ("reused_items", "reused_rows", "dropped", "bad_rows", "hours")}
    assert reused == {
        "reused_items": 6,
        "reused_rows": 16,
        "dropped": 1,
        "bad_rows": 1,
        "hours": stats_of(fresh)["hours"],
    }


def test_a_kill_while_reusing_changes_no_row(tmp_path):
    command = "run", tmp_path / "in", "--map", "support.functions:logged", "--max-shard-size", "20kB", "--out"
    data.speech_tars(tmp_path / "in", 4)
    data.cli(*command, tmp_path / "old", "--concurrent", 2)
    data.write(tmp_path / "in", {"shard-02b.tar": data.tar_bytes([(f"new{n}.txt", "x") for n in range(20)])})
    process = data.start_cli(*command, tmp_path / "new", "--reuse", tmp_path / "old", env={"DELAY": 0.3})
    data.wait_for(lambda: list((tmp_path / "new").glob("*/.store/attempt-*/*.partial")))
    process.kill()
    process.wait()
    data.cli(*command, tmp_path / "new", "--reuse", tmp_path / "old", env={"CALLS": tmp_path / "calls"})
    data.cli(*command, tmp_path / "fresh")
    assert rows_in(tmp_path / "new") == rows_in(tmp_path / "fresh")
    assert "00" not in called(tmp_path / "calls")


def derived(row):
    return {"twice": None if row.get("x") is None else 2 * row["x"]}


def repeated(batch):
    return {"n": [number for number in batch["n"] for _ in range(number % 3)]}


VALUES = st.sampled_from([{}, {"x": None}, {"x": 1}, {"x": 0.5}, {"x": 2, "y": "text"}])
MAPS = [{}, {"map_func": derived}, {"map_func": repeated, "map_opts": {"batched": True, "batch_size": 4}}]


@settings(max_examples=20)
@given(
    files=st.lists(st.tuples(VALUES, st.integers(0, 30), st.sampled_from(["both", "old", "new"])), max_size=5),
    arguments=st.sampled_from(MAPS),
    size=st.sampled_from([None, 2000]),
    buckets=st.sampled_from([None, 2]),
)
def test_the_rows_are_those_of_a_fresh_run_whatever_the_types_around(tmp_path_factory, files, arguments, size, buckets):
    folder, paths = tmp_path_factory.mktemp("reuse"), {"old": [], "new": []}
    for number, (values, rows, where) in enumerate([({"x": None}, 3, "both"), *files]):
        text = "".join(json.dumps({"n": n, **values}) + "\n" for n in range(rows))
        for version in ("old", "new") if where == "both" else [where]:
            paths[version] += [str(folder / f"{number}.jsonl")]
        data.write(folder, {f"{number}.jsonl": text})

    def run(out, version, **more):
        options = {"data_files": paths[version], **({"columns": ["n"]} if "map_opts" in arguments else {})}
        prepare(
            "json", out=folder / out, load_dataset_opts=options, num_proc=1, max_shard_size=size, **arguments, **more
        )
        found = rows_in(folder / out)
        return [[{key: value for key, value in row.items() if value is not None} for row in rows] for rows in found]

    run("old", "old")
    assert run("new", "new", concurrent=buckets, reuse=folder / "old") == run("fresh", "new", concurrent=buckets)


@pytest.mark.parametrize(
    "arguments, reason",
    [
        ({"map_func": lambda row, i: {"i": i}, "map_opts": {"with_indices": True}}, "with_indices"),
        ({"transform": functions.even_ids}, "bucket-wide transform"),
    ],
)
def test_where_rows_depend_on_other_items_all_is_done_afresh(tmp_path, run, caplog, arguments, reason):
    files = data.numbered_parquet(tmp_path)
    new = run("parquet", files[1:], reuse=run("parquet", files, **arguments), **arguments)
    assert reason in caplog.text and stats_of(new)["reused_rows"] == 0
    assert rows_in(new) == rows_in(run("parquet", files[1:], **arguments))


@pytest.mark.parametrize(
    "arguments",
    [
        {"transform": functions.even_ids, "transform_scope": "rows"},
        {"map_func": lambda row, rank: {"n": 1}, "map_opts": {"with_rank": True, "remove_columns": ["id"]}},
    ],
)
def test_row_wise_transforms_ranks_and_another_shard_size_are_served(tmp_path, run, arguments):
    files = data.numbered_parquet(tmp_path)
    new = run("parquet", files[1:], reuse=run("parquet", files, **arguments), max_shard_size=2000, **arguments)
    fresh = run("parquet", files[1:], **arguments)
    assert rows_in(new) == rows_in(fresh) and stats_of(new)["reused_rows"] == stats_of(fresh)["rows"]
    assert stats_of(new)["dropped"] == stats_of(fresh)["dropped"]


def test_items_are_served_whatever_columns_come_and_go_around_them(tmp_path, run):
    a, b, c = data.write(
        tmp_path, {"a.jsonl": '{"x": 1, "a": 1}', "b.jsonl": '{"x": 2}', "c.jsonl": '{"x": 0.5, "c": 1}'}
    )
    new = run("json", [b, c], reuse=run("json", [a, b], map_func=derived), map_func=derived)
    assert rows_in(new) == rows_in(run("json", [b, c], map_func=derived)) and stats_of(new)["reused_rows"] == 1


def test_a_damaged_shard_of_reused_rows_is_made_again(tmp_path, run):
    files, arguments = data.numbered_parquet(tmp_path), {"map_func": derived, "max_shard_size": 2500}
    new = run("parquet", files, reuse=run("parquet", files[1:], **arguments), **arguments)
    expected = rows_in(new)
    sorted(new.glob("dataset/*.arrow"))[2].unlink()
    repair(new)
    assert rows_in(run("parquet", files, out=new, **arguments)) == expected


def test_other_options_and_other_code_are_refused_with_the_difference(tmp_path, run, monkeypatch):
    files = data.numbered_parquet(tmp_path)
    old = run("parquet", files, map_func=derived)
    with pytest.raises(SpecError, match="map_func was .*derived.* and is now .*logged"):
        run("parquet", files, map_func=functions.logged, reuse=old)
    monkeypatch.setattr(derived, "__code__", repeated.__code__)
    with pytest.raises(SpecError, match="the code has changed .*derived"):
        run("parquet", files, map_func=derived, reuse=old)


def test_a_damaged_earlier_shard_is_made_afresh(tmp_path, run, caplog):
    caplog.set_level(logging.INFO, "sis_datasets")
    files = data.numbered_parquet(tmp_path)
    old = run("parquet", files, map_func=derived)
    expected, (shard,) = rows_in(old), old.glob("dataset/*.arrow")
    shard.write_bytes(shard.read_bytes().replace(b"row 7", b"raw 7"))
    assert rows_in(run("parquet", files, map_func=derived, reuse=old)) == expected and "damaged" in caplog.text


def reused_in(out):
    return stats_of(out)["reused_rows"]


@pytest.mark.parametrize("zipped", [False, True])
def test_clips_keep_their_rows_when_the_metadata_gains_and_changes_others(tmp_path, run, zipped):
    def add_clip(name):
        if not zipped:
            return data.write(tmp_path, {f"in/{name}.wav": data.clip(seed=ord(name))})
        with zipfile.ZipFile(tmp_path / f"in/{name}.zip", "w") as archive:
            archive.writestr(f"{name}.wav", data.clip(seed=ord(name)))

    data.write(tmp_path, {"in/metadata.csv": "file_name,id\nb.wav,one\nc.wav,two\nd.wav,three\n"})
    for name in "bcd":
        add_clip(name)
    first = run(tmp_path / "in", map_func=functions.logged)
    add_clip("a")
    data.write(tmp_path, {"in/metadata.csv": "file_name,id\na.wav,new\nb.wav,one\nc.wav,other\nd.wav,three\n"})
    second = run(tmp_path / "in", map_func=functions.logged, reuse=first)
    assert reused_in(second) == 2
    assert rows_in(second) == rows_in(run(tmp_path / "in", map_func=functions.logged))


@pytest.mark.parametrize("cell, reused", [("3", 2), ("word", 0)])
def test_csv_files_are_reused_unless_a_new_one_changes_a_type(tmp_path, run, cell, reused):
    first = run("csv", data.write(tmp_path, {"a.csv": "id\n1\n", "b.csv": "id\n2\n"}))
    data.write(tmp_path, {"c.csv": f"id\n{cell}\n"})
    second = run("csv", str(tmp_path / "*.csv"), reuse=first)
    assert reused_in(second) == reused and rows_in(second) == rows_in(run("csv", str(tmp_path / "*.csv")))


def test_a_clip_that_a_table_names_by_path_is_read_again(tmp_path, run):
    _, table = data.write(tmp_path, {"a.wav": data.clip(), "a.jsonl": json.dumps({"audio": f"{tmp_path}/a.wav"})})
    options = {"features": datasets.Features(audio=datasets.Audio())}
    first = run("json", table, opts=options)
    data.write(tmp_path, {"a.wav": data.clip(seed=1)})
    (row,) = data.table_of(run("json", table, opts=options, reuse=first) / "dataset").to_pylist()
    assert row["audio"]["bytes"] == data.clip(seed=1)
