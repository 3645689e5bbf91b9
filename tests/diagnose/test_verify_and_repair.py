import json
import os
import shutil

import datasets
import pytest

from sis_datasets import FunctionError, open_dataset, prepare, verify
from sis_datasets.diagnose.peek import peek
from sis_datasets.diagnose.repair import repair
from sis_datasets.store.reader import ShardReader
from support import data, functions
from support.damage import DAMAGE, OF_THE_INDEX, flip
from support.hub import REPO

ARGUMENTS = {"concurrent": 2, "max_shard_size": 30_000, "map_func": functions.logged}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_named_and_repaired_from_that_shards_sources_alone(tmp_path, serve, run, kind):
    data.speech_tars(tmp_path / "repo", 12)
    hub = serve(tmp_path / "repo")
    out = run(REPO, **ARGUMENTS)
    original, folder, stats = data.shards_of(out), out / "dataset_shard_1", (out / "stats.json").read_bytes()
    shards, (damage, cause, needs_deep) = sorted(folder.glob("*.arrow")), DAMAGE[kind]
    urls = {
        url
        for i in {1, -1 if kind == "swapped shards" else 1}
        for url in datasets.Dataset.from_file(str(shards[i]))["__url__"]
    }
    first, rows = (len(datasets.Dataset.from_file(str(shard))) for shard in shards[:2])
    damage(shards, folder / "manifest.json")

    assert verify(out).ok == needs_deep
    problem = verify(out, deep=True).problems[0]
    assert (problem.cause, problem.bucket) == (cause, 1)
    if kind in OF_THE_INDEX:
        assert problem.shard == str(folder / "manifest.json") and peek(out, index=60 + first)[0].row == 0
    else:
        assert problem.shard == str(shards[1]) and problem.rows[1] < rows and urls >= set(problem.sources) != set()
        assert problem.indices == tuple(60 + first + row for row in problem.rows)

    before = sorted(out.rglob("*"))
    assert repair(out, dry_run=True).steps and sorted(out.rglob("*")) == before
    repair(out)
    assert (folder / "state.json").exists() == (kind in OF_THE_INDEX)
    hub.sent.clear()
    run(REPO, out=out, **ARGUMENTS)
    assert data.shards_of(out) == original and (out / "stats.json").read_bytes() == stats
    assert set(hub.sent) == (set() if kind in OF_THE_INDEX else {url.rpartition("/")[2] for url in urls})
    assert verify(out, deep=True).ok and not repair(out).steps and list(folder.glob(".set-aside/*/*"))


@pytest.mark.parametrize(
    "arguments",
    [
        {
            "max_shard_size": 2500,
            "map_func": lambda row: {"x": 1 / (row["id"] % 50) if row["id"] > 40 else 1},
            "on_error": "skip",
        },
        {
            "max_shard_size": 2500,
            "map_func": lambda b: {"id": b["id"] * 9},
            "map_opts": {"batched": True, "remove_columns": "text"},
        },
        {"max_shard_size": 2500, "transform": lambda ds: ds.shuffle(seed=1)},
        {"num_shards": 3, "map_func": lambda row: {"x": 1 / (row["id"] - 50)}, "on_error": "skip"},
    ],
)
def test_every_shard_can_be_redone_whatever_the_pipeline(tmp_path, run, arguments, caplog):
    files = data.numbered_parquet(tmp_path)
    out = run("parquet", files, **arguments)
    original = data.shards_of(out), data.lines_in(out / "dataset/bad_rows.jsonl")
    for shards in (sorted(original[0])[::2], sorted(original[0])[1::2]):
        for name in shards:
            (out / name).unlink()
        repair(out)
        run("parquet", files, out=out, **arguments)
        assert (data.shards_of(out), data.lines_in(out / "dataset/bad_rows.jsonl")) == original
    assert "starts again" not in caplog.text


@pytest.mark.parametrize("also_lost", [[], ["manifest.json"]])
def test_a_bucket_whose_shard_cannot_be_redone_alike_is_redone_whole(tmp_path, run, also_lost):
    files, arguments = data.numbered_parquet(tmp_path), {"transform": functions.shuffled, "max_shard_size": 2500}
    out = run("parquet", files, **arguments)
    for path in [sorted(out.glob("dataset/*.arrow"))[1], *(out / "dataset" / name for name in also_lost)]:
        path.unlink()
    assert len(verify(out).problems) == 1 + len(also_lost)
    repair(out)
    assert sorted(open_dataset(run("parquet", files, out=out, **arguments))["id"]) == list(range(100))


def test_a_dataset_dict_is_rebuilt_from_its_shards_alone(tmp_path):
    files = data.numbered_parquet(tmp_path)
    folder = prepare(
        "parquet",
        out=tmp_path / "out",
        load_dataset_opts={"data_files": {"train": files[1:], "dev": files[0]}},
        max_shard_size=3000,
    )[0]
    expected = {path: path.read_bytes() for path in folder.glob("*/*")}
    for path in [*folder.rglob("*.json"), tmp_path / "out" / "plan.jsonl"]:
        path.unlink()
    assert "would" in data.cli("repair", folder, "--dry-run") and "done" in data.cli("repair", folder)
    assert {path: path.read_bytes() for path in folder.glob("[!.]*/*")} == expected
    assert datasets.load_from_disk(str(folder)).num_rows == {"train": 75, "dev": 25}


def test_clean_copied_and_filtered_data_raise_no_alarm_but_a_stray_does(tmp_path, run):
    out = run("webdataset", data.speech_tars(tmp_path), **ARGUMENTS)
    datasets.load_from_disk(str(out / "dataset_shard_0")).filter(bool, input_columns="txt")
    copy = shutil.copytree(out, tmp_path / "copy", copy_function=shutil.copyfile)
    os.utime(copy / "dataset_shard_0/manifest.json", (0, 0))
    report = verify(copy, deep=True)
    assert report.ok and report.rows == 40 and {hint.cause for hint in report.hints} == {"newer than its index"}
    (copy / "dataset_shard_1/data-00007-of-00009.arrow").touch()
    assert json.loads(data.cli("verify", copy, "--json", status=1))["problems"][0]["cause"] == "stray"


def test_quick_verify_reads_no_body_and_peek_only_one_batch(tmp_path, run, monkeypatch):
    out = run("webdataset", data.speech_tars(tmp_path, 4, 20, seconds=3), max_shard_size="2MB")
    reads, read = [], ShardReader.read
    monkeypatch.setattr(ShardReader, "read", lambda self, at, size: reads.append(size) or read(self, at, size))
    assert verify(out).ok and max(reads) < 3000
    assert peek(out, index=77)[0].key == "03_017" and len([size for size in reads if size > 3000]) == 1


def test_an_unfinished_bucket_names_the_files_that_it_lacks(tmp_path, run, monkeypatch):
    files = data.speech_tars(tmp_path, 6)
    monkeypatch.setenv("PILL", "04_005")
    with pytest.raises(FunctionError):
        run("webdataset", files, out=tmp_path / "out", **ARGUMENTS)
    problems = verify(tmp_path / "out", deep=True).problems
    assert [(p.cause, p.sources) for p in problems] == [("unfinished", files[4:5]), ("unfinished", files[1::2])]


def test_deep_finds_every_clip_that_does_not_decode(tmp_path, run):
    members = [("a.wav", data.clip()), ("b.wav", b"RIFFnope"), ("c.wav", data.clip()[:500]), ("c.json", "{")]
    (tar,) = data.write(tmp_path, {"in/a.tar": data.tar_bytes(members)})
    assert [(p.cause, p.indices) for p in verify(tar, deep=True).problems] == [
        ("bad sample", (n, n)) for n in (1, 2, 2)
    ]
    out = run("webdataset", tar, opts={"columns": ["wav"]})
    assert verify(out).ok and [p.rows for p in verify(out, deep=True).problems] == [(1, 1), (2, 2)]
    field = peek(out, index=1)[0].fields["wav"]
    assert "cannot be decoded" in field.error and "RIFFnope" in field.value


def test_save_to_disk_folders_and_tars_of_others(tmp_path):
    datasets.DatasetDict(dev=datasets.Dataset.from_dict({"id": list(map(str, range(4000)))})).save_to_disk(
        tmp_path / "saved", num_shards={"dev": 4}
    )
    tars = data.speech_tars(tmp_path / "tars")
    assert (verify(tmp_path / "saved", deep=True).rows, verify(tmp_path / "tars").rows) == (4000, 40)
    assert (peek(tmp_path / "saved", index=2500)[0].row, peek(tmp_path / "tars", key="02_003")[0].index) == (500, 23)
    shards = sorted((tmp_path / "saved/dev").glob("*.arrow"))
    os.truncate(shards[1], shards[1].stat().st_size - 8)
    shards[3].unlink()
    assert [(p.cause, p.shard) for p in verify(tmp_path / "saved").problems] == [
        ("truncated", str(shards[1])),
        ("missing", str(shards[3])),
    ]
    os.truncate(tars[1], 9000)
    problems = verify(f"{tmp_path}/tars/shard-{{00..04}}.tar").problems
    assert [(p.cause, p.indices) for p in problems] == [("truncated", (11, 11)), ("missing", None)]


@pytest.mark.parametrize("via", ["hub", "http"])
def test_remote_data_is_checked_and_peeked_into_by_ranges(tmp_path, run, serve, via):
    out = run(
        "webdataset",
        data.speech_tars(tmp_path / "repo/tars", 4, 10, seconds=2),
        out=tmp_path / "repo/out",
        concurrent=2,
        max_shard_size="400kB",
    )
    flip(sorted(out.glob("dataset_shard_1/*.arrow"))[0], 200_000)
    hub = serve(tmp_path / "repo")
    base = f"hf://datasets/{REPO}" if via == "hub" else f"{hub.url}/plain"
    assert verify(f"{base}/out").ok and verify(f"{base}/tars/shard-{{00..03}}.tar").ok
    assert (
        peek(f"{base}/out", index=39)[0].key == "03_009"
        and peek(f"{base}/tars/shard-{{00..03}}.tar", index=12)[0].key == "01_002"
    )
    assert sum(hub.sent.values()) < 300_000
    assert [problem.cause for problem in verify(f"{base}/out", deep=True).problems] == ["changed bytes"]


def test_peek_shows_both_coordinates_the_source_and_neighbours(tmp_path, run):
    files = data.write(
        tmp_path, {"a.jsonl": "".join(f'\n{{"id": "k{i}", "../x": "\\u001b[2J{i}"}}\n' for i in range(200))}
    )
    out = run("json", files, max_shard_size=3000, transform=lambda ds: ds.filter(lambda row: row["id"] != "k0"))
    shards = sorted(out.glob("dataset/*.arrow"))
    first = len(datasets.Dataset.from_file(str(shards[0])))
    text = data.cli("peek", out, "--shard", 1, "--row", 0, "--context", 1, "--save", tmp_path / "saved")
    assert f"global index {first} of train: {shards[1]}, row 0" in text and f"{files[0]}, line {2 * first + 4}" in text
    assert text.count("global index") == 3 and "\x1b" not in text
    assert (tmp_path / f"saved/{first}..._x.txt").read_text() == f"\x1b[2J{first + 1}"
    assert json.loads(data.cli("peek", out, "--key", f"k{first + 1}", "--json"))[0]["index"] == first
    data.cli("peek", out, "--index", 199, status=2)


def test_peek_works_beside_any_damage(tmp_path, run):
    out = run("webdataset", data.speech_tars(tmp_path, 6), max_shard_size=30_000)
    shards, expected = sorted(out.glob("dataset/*.arrow")), peek(out, shard="1", row=0)[0]
    (out / "dataset/manifest.json").unlink()
    shards[0].unlink()
    flip(shards[1], 2)
    assert peek(out, index=expected.index)[0].fields == expected.fields
    flip(shards[1], 2)
    os.truncate(shards[1], 15_000)
    assert peek(out, shard=shards[1].name, row=0)[0].fields == expected.fields
