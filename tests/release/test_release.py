"""What each release stored, finished or killed half-way, opens and resumes, and a spec's shards keep their bytes."""

import gzip
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import h5py
import pytest

from release import cases
from release.cases import CASES, CURRENT, ENCODED, LATER_CASES, cases_of, codecs, command, exports_of, make_views
from release.write import digests
from sis_datasets import OutputError, SourceError, export, follow, open_dataset, verify
from sis_datasets.diagnose.status import status
from sis_datasets.training import TrainingDataset
from support import data

HERE = Path(__file__).resolve().parent
VERSIONS = "0.1.0", "0.2.0"
PINNED = {version: json.loads((HERE / f"{version}.json").read_text()) for version in VERSIONS}
ALL_CASES = cases_of(VERSIONS[-1])
TOTALS = ("rows_in", "rows", "dropped", "bad_rows", "bytes", "shards")

pytestmark = pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="the fixtures' paths need Linux")


def each(names_of, versions=VERSIONS):
    return pytest.mark.parametrize("version, name", [(v, name) for v in versions for name in names_of(v)])


@pytest.fixture
def version():
    return VERSIONS[-1]


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases")
    for version in VERSIONS:
        with tarfile.open(HERE / f"{version}.tar.xz") as archive:
            archive.extractall(folder / version, filter="data")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def unpacked(releases, version):
    return releases / version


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


@pytest.mark.parametrize("name", ALL_CASES)
def test_a_spec_gives_the_bytes_that_the_releases_gave(tmp_path, name):
    ALL_CASES[name].run(tmp_path)
    assert all(digests(tmp_path) == pinned["shards"][name] for pinned in PINNED.values() if name in pinned["shards"])
    assert totals(tmp_path) == totals(f"finished/{name}")


@pytest.mark.parametrize("name", ENCODED)
def test_transcode_gives_the_bytes_that_the_release_gave(tmp_path, version, name):
    if codecs() != PINNED[version]["codecs"]:
        pytest.skip(f"pinned with {PINNED[version]['codecs']}")
    ENCODED[name].run(tmp_path)
    assert digests(tmp_path) == PINNED[version]["shards"][name]


@each(cases_of)
def test_a_finished_output_opens_verifies_and_is_not_made_again(tmp_path, name):
    out = shutil.copytree(f"finished/{name}", tmp_path / "out")
    assert verify(out, deep=True).ok
    rows = json.loads((out / "stats.json").read_text())["splits"]["train"]["rows"]
    assert len(open_dataset(out, "train")) == sum(len(record.batch) for record in follow(out, "train")) == rows
    command("status", out)
    command("peek", out, "--split", "train", "--index", rows - 1)
    written = {path: path.stat().st_mtime_ns for path in out.rglob("*.arrow")}
    ALL_CASES[name].run(out)
    assert {path: path.stat().st_mtime_ns for path in out.rglob("*.arrow")} == written
    assert totals(out) == totals(f"finished/{name}")


@each(cases_of)
def test_a_killed_output_resumes_to_the_bytes_of_an_unbroken_run(killed, version, name):
    out = killed(name)
    assert {problem.cause for problem in verify(out, deep=True).problems} == {"unfinished"}
    command("status", out)
    ALL_CASES[name].run(out)
    assert digests(out) == PINNED[version]["shards"][name]
    assert totals(out) == totals(f"finished/{name}") and bad_rows(out) == bad_rows(f"finished/{name}")
    assert verify(out, deep=True).ok and not list(out.glob("*/.store"))


@each(lambda version: ["transcoded", "slow-function"])
def test_resuming_keeps_the_calls_that_the_release_had_committed(killed, tmp_path, monkeypatch, name):
    out = killed(name)
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    ALL_CASES[name].run(out)
    assert 0 < len(data.lines_in(tmp_path / "calls")) < totals(out)["rows"]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_damaged_shard_is_made_again_as_the_release_made_it(tmp_path, version):
    out = shutil.copytree("finished/tars", tmp_path / "out")
    sorted(out.glob("dataset_shard_1/*.arrow"))[1].unlink()
    command("repair", out)
    CASES["tars"].run(out)
    assert digests(out) == PINNED[version]["shards"]["tars"]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_combined_folder_opens_and_is_combined_alike(tmp_path):
    assert verify("finished/combined", deep=True).ok
    table = data.table_of("finished/combined")
    assert table["__key__"].to_pylist() == data.keys_of([0, 2, 1, 3], clips=6)
    assert list(open_dataset("finished/combined")["__key__"]) == table["__key__"].to_pylist()
    command("combine", "finished/tars", "--out", tmp_path / "again")
    assert data.table_of(tmp_path / "again") == table


def test_views_open_and_are_made_alike(tmp_path):
    stored = {name: open_dataset(f"finished/{name}", "train").with_format("arrow")[:] for name in ("view", "added")}
    assert all(
        verify(f"finished/{name}", deep=True).ok and not status(f"finished/{name}")["out_of_date"] for name in stored
    )
    command("select", "finished/added", "--out", tmp_path / "child")
    assert open_dataset(tmp_path / "child", "train").with_format("arrow")[:] == stored["added"]
    Path("finished").unlink()
    LATER_CASES["kaldi"].run("finished/kaldi")
    make_views()
    assert {name: open_dataset(f"finished/{name}", "train").with_format("arrow")[:] for name in stored} == stored


@each(lambda version: ["tars", "transcoded", *(["added"] if version == "0.2.0" else [])])
def test_a_training_reads_what_the_release_stored(tmp_path, name):
    dataset = TrainingDataset(f"finished/{name}", split="train")
    names = data.lines_in(export(f"finished/{name}", "segments", out=tmp_path / "names", split="train"))
    rows = dataset.__getitems__(range(len(names)))
    assert [row["name"] for row in rows] == names
    assert dataset.durations == pytest.approx([len(row["audio"]) / row["sampling_rate"] for row in rows])


def test_the_selection_that_made_a_releases_view_finds_it_finished(unpacked):
    Path("finished").unlink()
    shutil.copytree(unpacked / "finished", "finished")
    shards = digests("finished/view")
    choose = "--choose", "Shuffle(1)", "Take(rows=10)"
    command("select", "finished/kaldi", *choose, "--concurrent", 2, "--out", "finished/view")
    assert digests("finished/view") == shards != {} and not Path("finished/view/.held").exists()


def test_all_code_of_a_releases_output_is_watched_from_its_first_rerun_on(tmp_path, monkeypatch):
    out = shutil.copytree("finished/helpers", tmp_path / "out")
    LATER_CASES["helpers"].run(out)
    monkeypatch.setattr(cases, "ENDINGS", ("!", "."))
    with pytest.raises(OutputError, match=r"the code has changed \(release.cases.ENDINGS\)"):
        LATER_CASES["helpers"].run(out)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_new_time_is_a_change_where_the_release_stored_no_hash(unpacked, tmp_path):
    Path("sources").unlink()
    shutil.copytree(unpacked / "sources/short", "sources/short")
    out = shutil.copytree("finished/tars", tmp_path / "out")
    Path("sources/short/shard-01.tar").touch()
    assert "shard-01.tar has another time" in status(out)["out_of_date"][0]
    with pytest.raises(SourceError, match="shard-01.tar has another time.*--restart --bucket 1"):
        CASES["tars"].run(out)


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


@pytest.mark.parametrize("start", ["killed", "finished"])
@each(exports_of)
def test_an_export_goes_on_from_what_the_release_left(unpacked, tmp_path, version, name, start):
    out = tmp_path / "out"
    shutil.copytree(unpacked / start / name, out)
    exports_of(version)[name](out)
    assert contents(out) == contents(f"finished/{name}") != {}
    assert not [path for path in out.iterdir() if path.suffix in (".part", ".journal", ".plan")]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_master_hdf_verifies():
    assert verify("finished/hdf/master.hdf", deep=True).ok
