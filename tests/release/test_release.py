"""What release 0.1.0 stored, finished or killed half-way, opens and resumes, and a spec's shards keep their bytes."""

import gzip
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import h5py
import pytest

from release.cases import CASES, CURRENT, ENCODED, EXPORTS, codecs, command
from release.write import digests
from sis_datasets import follow, open_dataset, verify
from support import data

HERE = Path(__file__).resolve().parent
PINNED = json.loads((HERE / "0.1.0.json").read_text())
TOTALS = ("rows_in", "rows", "dropped", "bad_rows", "bytes", "shards")

pytestmark = pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="the fixtures' paths need Linux")


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(HERE / "0.1.0.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def inside(unpacked, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("current"))
    for name in ("sources", "finished"):
        Path(name).symlink_to(unpacked / name)


@pytest.fixture
def killed(unpacked, inside):
    """Copies a killed output to the path that it was written at, which a transform's kept result names."""
    return lambda name: shutil.copytree(unpacked / "killed" / name, Path(CURRENT, "killed", name))


def totals(out):
    stats = json.loads(Path(out, "stats.json").read_text())
    return {key: stats[key] for key in TOTALS}


def bad_rows(out):
    lines = [line for path in sorted(Path(out).glob("*/bad_rows.jsonl")) for line in data.lines_in(path)]
    return [(record["file"], record["position"]) for record in map(json.loads, lines)]


@pytest.mark.parametrize("name", CASES)
def test_a_spec_gives_the_bytes_that_the_release_gave(tmp_path, name):
    CASES[name].run(tmp_path)
    assert digests(tmp_path) == PINNED["shards"][name]
    assert totals(tmp_path) == totals(f"finished/{name}")


@pytest.mark.parametrize("name", ENCODED)
def test_transcode_gives_the_bytes_that_the_release_gave(tmp_path, name):
    if codecs() != PINNED["codecs"]:
        pytest.skip(f"pinned with {PINNED['codecs']}")
    ENCODED[name].run(tmp_path)
    assert digests(tmp_path) == PINNED["shards"][name]


@pytest.mark.parametrize("name", CASES)
def test_a_finished_output_opens_verifies_and_is_not_made_again(tmp_path, name):
    out = shutil.copytree(f"finished/{name}", tmp_path / "out")
    assert verify(out, deep=True).ok
    rows = json.loads((out / "stats.json").read_text())["splits"]["train"]["rows"]
    assert len(open_dataset(out, "train")) == sum(len(record.batch) for record in follow(out, "train")) == rows
    command("status", out)
    command("peek", out, "--split", "train", "--index", rows - 1)
    written = {path: path.stat().st_mtime_ns for path in out.rglob("*.arrow")}
    CASES[name].run(out)
    assert {path: path.stat().st_mtime_ns for path in out.rglob("*.arrow")} == written
    assert totals(out) == totals(f"finished/{name}")


@pytest.mark.parametrize("name", CASES)
def test_a_killed_output_resumes_to_the_bytes_of_an_unbroken_run(killed, name):
    out = killed(name)
    assert {problem.cause for problem in verify(out, deep=True).problems} == {"unfinished"}
    command("status", out)
    CASES[name].run(out)
    assert digests(out) == PINNED["shards"][name]
    assert totals(out) == totals(f"finished/{name}") and bad_rows(out) == bad_rows(f"finished/{name}")
    assert verify(out, deep=True).ok and not list(out.glob("*/.store"))


@pytest.mark.parametrize("name", ["transcoded", "slow-function"])
def test_resuming_keeps_the_calls_that_the_release_had_committed(killed, tmp_path, monkeypatch, name):
    out = killed(name)
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    CASES[name].run(out)
    assert 0 < len(data.lines_in(tmp_path / "calls")) < totals(out)["rows"]


def test_a_damaged_shard_is_made_again_as_the_release_made_it(tmp_path):
    out = shutil.copytree("finished/tars", tmp_path / "out")
    sorted(out.glob("dataset_shard_1/*.arrow"))[1].unlink()
    command("repair", out)
    CASES["tars"].run(out)
    assert digests(out) == PINNED["shards"]["tars"]


def test_a_combined_folder_opens_and_is_combined_alike(tmp_path):
    assert verify("finished/combined", deep=True).ok
    table = data.table_of("finished/combined")
    assert table["__key__"].to_pylist() == data.keys_of([0, 2, 1, 3], clips=6)
    assert list(open_dataset("finished/combined")["__key__"]) == table["__key__"].to_pylist()
    command("combine", "finished/tars", "--out", tmp_path / "again")
    assert data.table_of(tmp_path / "again") == table


def content(path):
    """What a reader of an exported file gets."""
    if path.suffix == ".gz":
        return gzip.decompress(path.read_bytes())
    if path.suffix == ".hdf":
        with h5py.File(path) as file:
            return [file[name][...].tolist() for name in ("inputs", "seqLengths", "seqTags")]
    with zipfile.ZipFile(path) as archive:
        entries = eval(archive.read(f"{path.stem}.txt"))
        clips = [archive.read(f"{path.stem}/{entry['file']}") for entry in entries]
    return entries, [len(data.samples_of(clip)[0]) for clip in clips]


def contents(folder):
    return {path.name: content(path) for path in Path(folder).iterdir() if path.suffix in (".gz", ".hdf", ".zip")}


@pytest.mark.parametrize("start", ["nothing", "killed", "finished"])
@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_goes_on_from_what_the_release_left(unpacked, tmp_path, name, start):
    out = tmp_path / "out"
    if start != "nothing":
        shutil.copytree(unpacked / start / name, out)
    EXPORTS[name](out)
    assert contents(out) == contents(f"finished/{name}") != {}
    assert not [path for path in out.iterdir() if path.suffix in (".part", ".journal", ".plan")]


def test_a_master_hdf_verifies():
    assert verify("finished/hdf/master.hdf", deep=True).ok
