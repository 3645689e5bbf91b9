"""An output that release 0.2.0 has begun is finished by that release's rules, also where today's differ."""

import json
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest

from release import bare, misread
from release.cases import CURRENT
from sis_datasets import SisDatasetsError, open_dataset, prepare
from support import data
from support.exports import command

CASES = misread.CASES | bare.CASES
pytestmark = pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="the fixtures' paths need Linux")


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    for module in ("misread", "bare"):
        with tarfile.open(Path(__file__).with_name(f"0.2.0-{module}.tar.xz")) as archive:
            archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def rows_of(out):
    """With samples for audio, whose bytes depend on the codecs' release."""
    rows = open_dataset(out, "train").with_format("arrow")[:].to_pylist()
    return [
        {**row, "audio": data.samples_of(row["audio"]["bytes"])[0].tolist()} if "audio" in row else row for row in rows
    ]


@pytest.mark.parametrize("name", CASES)
def test_all_rows_follow_the_rules_that_the_output_was_begun_under(name):
    CASES[name].run(f"{CURRENT}/killed/{name}")
    assert rows_of(f"killed/{name}") == rows_of(f"finished/{name}")
    CASES[name].run(f"finished/{name}")
    with suppress(SisDatasetsError):  # today's rules refuse some
        CASES[name].run("fresh")
        assert rows_of("fresh") != rows_of(f"finished/{name}")


@pytest.mark.parametrize("name", bare.CASES)
def test_a_restart_gains_the_texts(name):
    assert "text" not in rows_of(f"finished/{name}")[0]
    prepare(CASES[name].builder, out=f"finished/{name}", restart=True, num_proc=1)
    assert [row["text"].lower() for row in rows_of(f"finished/{name}")] == [f"clip {n}" for n in range(6)]


def test_reuse_takes_no_row_of_the_old_rules():
    case = CASES["quotes"]
    prepare("csv", out="new", load_dataset_opts=case.options, reuse="finished/quotes", num_proc=1, **case.arguments)
    assert {row["sentence"][0] for row in rows_of("new")} == {'"'}
    assert not json.loads(Path("new/stats.json").read_text())["reused_rows"]


def test_an_export_of_an_old_output_does_not_publish_its_commands_secret():
    assert "sesame" in rows_of("finished/cookie")[0]["__url__"]
    command("export-parquet", "finished/cookie", "--out", "hub")
    prepare("./hub", out="back", num_proc=1)
    assert len(rows_of("back")) == 20 and "sesame" not in repr(rows_of("back"))
