"""The tasks of a `ReportJob`, without Sisyphus."""

import pytest

from sis_datasets import choose, report, select
from sis_datasets.diagnose.report import clips, described, output_of
from sis_datasets.diagnose.report.clip_log import measure_clips
from sis_datasets.exports.journal import work_done
from support import data

GIVEN = dict.fromkeys(("name", "text", "speaker", "duration", "audio"))


@pytest.fixture
def out(tmp_path, run):
    members = [(f"{n:03d}.wav", data.clip(seed=n % 90, rate=16_000 if n % 50 else 8000)) for n in range(200)]
    tars = {"a.tar": data.tar_bytes([*members[:100], ("x.wav", b"no audio")]), "b.tar": data.tar_bytes(members[100:])}
    return run("webdataset", data.write(tmp_path, tars), concurrent=2, max_shard_size=100_000)


@pytest.fixture
def measured(monkeypatch):
    counts, before = [], clips.measured
    monkeypatch.setattr(clips, "measured", lambda audio, deep: counts.append(len(audio)) or before(audio, deep))
    return counts


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize("as_view", [False, True])
def test_the_last_task_reads_no_clip_and_reports_the_same(tmp_path, out, measured, deep, as_view):
    if as_view:
        select({"x": out, "y": out}, choose.Shuffle(1), out=(out := tmp_path / "view"), concurrent=2)
    expected = report({"own": out}, deep=deep)
    for bucket in out.glob("dataset_shard_*"):
        measure_clips(output_of(bucket), GIVEN, deep, tmp_path / "logs")
    measured.clear()
    assert described(output_of({"own": out}), GIVEN, deep, None, tmp_path / "logs") == expected
    assert not measured and {"unreadable audio", "mixed rates"} <= {found["kind"] for found in expected["findings"]}


def test_a_killed_task_goes_on_where_it_was(tmp_path, out, measured):
    bucket, logs = output_of(out / "dataset_shard_0"), tmp_path / "logs"
    expected = report(out / "dataset_shard_0")
    measure_clips(bucket, GIVEN, False, logs)
    (log,) = logs.iterdir()
    log.write_bytes(log.read_bytes()[: log.stat().st_size // 2])
    assert described(bucket, GIVEN, False, None, logs) == expected
    measured.clear()
    measure_clips(bucket, GIVEN, False, logs)
    assert 40 < sum(measured) < 70
    measured.clear()
    assert described(bucket, GIVEN, False, None, logs) == expected and not measured


def test_the_measures_of_other_rows_are_not_taken(tmp_path, out, run):
    measure_clips(output_of(out), GIVEN, False, tmp_path / "logs")
    options = {"concurrent": 2, "map_func": lambda row: {"wav": {"bytes": data.clip(1), "path": "a.wav"}}}
    other = run("webdataset", sorted(map(str, tmp_path.glob("*.tar"))), restart=True, **options)
    assert described(output_of(other), GIVEN, False, None, tmp_path / "logs")["hours"] == pytest.approx(201 / 3600)


def test_measured_clips_count_as_progress(tmp_path, out):
    """Or Sisyphus would give up on a task that needs several time limits."""
    measure_clips(output_of(out), GIVEN, False, tmp_path / "logs")
    assert work_done(tmp_path / "logs") == sum(log.stat().st_size for log in (tmp_path / "logs").iterdir()) > 0
