"""What every export promises: it resumes, appears whole, and never mixes two exports."""

import errno
import os
import resource
import shutil
import signal

import h5py
import pytest

from sis_datasets import DataError, OutputError, export
from sis_datasets.cli import main
from sis_datasets.exports import journal
from sis_datasets.exports.places import LocalFolder
from support import data
from support import toy_export as toy
from support.exports import calls_of, command, forked, killed, speech, stored, tree

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

# Each export's words, and those that ask for another export.
EXPORTS = {
    "hdf": (["--targets", "classes=labels"], ["--tag-column", "other"]),
    "oggzip": ([], ["--name-column", "other"]),
    "bliss": ([], ["--name-column", "other"]),
    "transcripts": (["--format", "stm"], ["--name-column", "other"]),
    "parquet": (["--max-shard-size", "12kB"], ["--max-shard-size", "1GB"]),
    "webdataset": (["--max-shard-size", "20kB"], ["--name-column", "other"]),
}
each_export = pytest.mark.parametrize("name", EXPORTS)


def rows(numbers):
    return speech(numbers, labels=lambda i: [i, 1], other=lambda i: f"o{i}")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("driver") / "out", rows(range(6)), [], rows(range(6, 9)), max_shard_size=6000)


def words(name, source, out, other=False):
    target = out / "file" if name == "transcripts" else out
    return list(map(str, [f"export-{name}", source, "--out", target, *EXPORTS[name][0], *EXPORTS[name][1] * other]))


def unbroken(name, source, out, other=False):
    command(*words(name, source, out, other))
    found = tree(out)
    assert found and not list(out.rglob(".*"))
    shutil.rmtree(out)
    return found


def test_a_new_format_resumes_after_a_kill_with_no_code_of_its_own(tmp_path, corpus, monkeypatch):
    steps = calls_of(monkeypatch, journal.Journal, "step")
    killed(lambda: export(corpus, toy.Letters(), out=tmp_path), after=2)
    assert not (tmp_path / "letters.txt").exists()
    export(corpus, toy.Letters(), out=tmp_path)
    assert tree(tmp_path) == {"letters.txt": "".join(f"{r['id']} {len(r['text'])}\n" for r in rows(range(9))).encode()}
    assert sum(rows for _, _, rows in steps) <= 9 - 2


@each_export
def test_an_export_goes_on_after_a_kill_to_the_same_bytes(tmp_path, corpus, monkeypatch, name):
    step = (LocalFolder, "write_once") if name in ("parquet", "webdataset") else (journal.Journal, "step")
    steps = calls_of(monkeypatch, *step)
    expected, whole = unbroken(name, corpus, tmp_path / "x"), len(steps)
    killed(lambda: command(*words(name, corpus, tmp_path / "x")), 3, *step)
    assert all(expected[path] == found for path, found in tree(tmp_path / "x").items() if "/." not in f"/{path}")
    command(*words(name, corpus, tmp_path / "x"))
    assert tree(tmp_path / "x") == expected and len(steps) - whole <= whole - 2
    command(*words(name, corpus, tmp_path / "x"))
    assert tree(tmp_path / "x") == expected


@each_export
@pytest.mark.parametrize("other", [False, True])
def test_exports_into_one_place_at_once_leave_one_of_them_whole(tmp_path, corpus, name, other):
    out = tmp_path / "x"
    expected = [unbroken(name, corpus, out, kind) for kind in {False, other}]
    running = [forked(lambda kind=kind: main(words(name, corpus, out, kind))) for kind in (False, other, False)]
    statuses = [wait() for wait in running]
    assert tree(out) in expected and 0 in statuses and set(statuses) <= {0, int(other)}


@each_export
def test_changed_rows_or_options_never_mix_with_an_earlier_export(tmp_path, corpus, name, capsys):
    changed = stored(tmp_path / "changed", rows(range(6)), [], rows(range(7, 10)), max_shard_size=6000)
    fewer = stored(tmp_path / "fewer", rows(range(6)), max_shard_size=6000)
    for source, other in ((corpus, True), (changed, False), (fewer, False)):
        second = unbroken(name, source, tmp_path / "x", other)
        command(*words(name, corpus, tmp_path / "x"))
        first = tree(tmp_path / "x")
        command(*words(name, source, tmp_path / "x", other), status=1)
        assert tree(tmp_path / "x") == first and "or restart" in capsys.readouterr().err
        command(*words(name, source, tmp_path / "x", other), "--restart")
        assert tree(tmp_path / "x") == second
        shutil.rmtree(tmp_path / "x")


@pytest.mark.parametrize("name", ["hdf", "oggzip", "bliss", "transcripts"])
def test_the_drafts_of_a_killed_export_are_gone_after_another(tmp_path, corpus, name):
    expected = unbroken(name, corpus, tmp_path / "x")
    killed(lambda: command(*words(name, corpus, tmp_path / "x", True)), 2)
    command(*words(name, corpus, tmp_path / "x"))
    assert tree(tmp_path / "x") == expected


@each_export
def test_no_export_succeeds_while_one_of_its_files_is_missing(tmp_path, corpus, name):
    expected = unbroken(name, corpus, tmp_path / "x")
    command(*words(name, corpus, tmp_path / "x"))
    for kind in {path.suffix: path for path in sorted((tmp_path / "x").rglob("*.*")) if path.is_file()}.values():
        if kind.name != "README.md":  # without its card, a folder of shards is not known to be ours
            kind.unlink()
            command(*words(name, corpus, tmp_path / "x"))
            assert tree(tmp_path / "x") == expected


@pytest.mark.parametrize("name", ["parquet", "webdataset"])
def test_a_shard_that_was_cut_is_written_again(tmp_path, corpus, name):
    expected = unbroken(name, corpus, tmp_path / "x")
    command(*words(name, corpus, tmp_path / "x"))
    next((tmp_path / "x").glob("*/*0*")).write_bytes(b"cut")
    command(*words(name, corpus, tmp_path / "x"))
    assert tree(tmp_path / "x") == expected


def test_a_restart_with_a_typing_error_leaves_the_earlier_export(tmp_path, corpus):
    command(*words("hdf", corpus, tmp_path / "x"))
    before = tree(tmp_path / "x")
    command(*words("hdf", corpus, tmp_path / "x"), "--restart", "--tag-column", "typo", status=2)
    assert tree(tmp_path / "x") == before


def test_buckets_that_are_exported_one_by_one_must_agree(tmp_path, corpus):
    expected = unbroken("hdf", corpus, tmp_path / "x")
    command(*words("hdf", corpus, tmp_path / "x"), "--bucket", 0)
    command(*words("hdf", corpus, tmp_path / "x", True), "--bucket", 2, status=1)
    command(*words("hdf", corpus, tmp_path / "x"), "--bucket", 2)
    assert tree(tmp_path / "x") == expected


def test_a_twin_that_outlives_the_publishing_writes_no_zeros(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "FIRST_COMMIT_SECONDS", 0)
    with journal.Journal(tmp_path / "f", "id") as first, journal.Journal(tmp_path / "f", "id") as slow:
        first.file.write(b"ab")
        first.publish(replace=True)
        slow.file.write(b"ab")
        slow.step(None, 1)
        with journal.Journal(tmp_path / "f", "id") as late:
            assert (late.rows, late.file.tell()) == (0, 0)
            with pytest.raises(FileNotFoundError):
                slow.publish(replace=True)
    assert (tmp_path / "f").read_bytes() == b"ab"


@pytest.mark.parametrize("mode", ["w", "r+"])
def test_a_draft_that_a_twin_removes_while_hdf5_opens_it_is_made_again(tmp_path, corpus, monkeypatch, mode):
    expected, real, removed = unbroken("hdf", corpus, tmp_path / "x"), h5py.File, []

    def swept(path, how, **options):
        if how == mode and not removed:
            removed.append(path)
            path.unlink()
            raise OSError("can't retrieve stat info for file")  # as HDF5 tells it, with no errno
        return real(path, how, **options)

    monkeypatch.setattr(h5py, "File", swept)
    assert unbroken("hdf", corpus, tmp_path / "x") == expected and removed


def test_an_export_that_another_has_overtaken_leaves_no_clips(tmp_path, corpus, monkeypatch):
    expected, write, rivals = unbroken("bliss", corpus, tmp_path / "x", True), journal.Journal.write, []

    def overtaken(*arguments):
        if not rivals:
            rivals.append(words("bliss", corpus, tmp_path / "x", True))
            command(*rivals[0])
        write(*arguments)

    monkeypatch.setattr(journal.Journal, "write", overtaken)
    command(*words("bliss", corpus, tmp_path / "x"), status=1)
    assert tree(tmp_path / "x") == expected


def test_rows_that_change_during_an_export_are_not_published(tmp_path, monkeypatch):
    first, second = (stored(tmp_path / str(n), rows(range(n, n + 3))) for n in (0, 1))
    swap = lambda *_: first.rename(tmp_path / "old") and second.rename(first)  # noqa: E731
    monkeypatch.setattr(journal.FileWriter, "seal", swap)
    with pytest.raises(OutputError, match="changed during the export"):
        export(first, toy.Letters(), out=tmp_path / "x")
    assert tree(tmp_path / "x") == {}


@each_export
def test_a_full_disk_names_the_path_and_a_rerun_goes_on(tmp_path, corpus, name, capfd):
    expected = unbroken(name, corpus, tmp_path / "x")
    largest = max(map(len, expected.values()))

    def cramped(limit):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        try:
            args = parser.parse_args(words(name, corpus, tmp_path / "x"))
            args.command(args)
        except OutputError as error:
            return 1 if str(tmp_path / "x") in str(error) and "full" in str(error) else 2

    import argparse

    from sis_datasets.cli import exporting

    parser = argparse.ArgumentParser()
    exporting.add_commands(parser.add_subparsers())
    assert [forked(lambda n=n: cramped(n))() for n in (50, largest // 2, largest - 1)] == [1] * 3
    command(*words(name, corpus, tmp_path / "x"))
    assert tree(tmp_path / "x") == expected


@each_export
@pytest.mark.parametrize("links", ["within a folder", "none"])
def test_a_file_system_may_refuse_links(tmp_path, corpus, monkeypatch, name, links):
    expected, link = unbroken(name, corpus, tmp_path / "x"), os.link

    def refusing(source, target):
        if links == "none" or os.path.dirname(source) != os.path.dirname(target):
            raise OSError(errno.EPERM if links == "none" else errno.EXDEV, "no links")
        link(source, target)

    monkeypatch.setattr(os, "link", refusing)
    assert unbroken(name, corpus, tmp_path / "x") == expected


@pytest.mark.parametrize("name", sorted(set(EXPORTS) - {"parquet"}))
def test_repeated_names_and_misspelt_columns_fail_before_anything_is_written(tmp_path, corpus, name, capsys):
    twice = stored(tmp_path / "twice", rows([0, 1]), rows([2, 1]))
    command(*words(name, twice, tmp_path / "x"), status=1)
    assert "dataset_shard_1, row 1: the name" in (said := capsys.readouterr().err) and "shard_0, row 1" in said
    command(*words(name, corpus, tmp_path / "x"), EXPORTS[name][1][0], "ID", status=2)
    assert "['id', 'speaker', " in capsys.readouterr().err and not (tmp_path / "x").exists()


@pytest.mark.parametrize("name", sorted(set(EXPORTS) - {"transcripts"}))
def test_mixed_sampling_rates_get_a_warning(tmp_path, name, caplog):
    (wide,) = rows([1])
    wide["audio"]["bytes"] = data.clip(0.2, 16_000)
    main(words(name, stored(tmp_path / "mixed", rows([0]), [wide]), tmp_path / "x"))
    assert any(
        "8000" in message.replace(",", "") and "16000" in message.replace(",", "") for message in caplog.messages
    )


def test_a_bad_row_leaves_no_draft(tmp_path):
    source = stored(tmp_path / "out", [{"id": "a", "text": "x"}, {"id": None, "text": "y"}])
    with pytest.raises(DataError, match="row 1, name None"):
        export(source, toy.Letters(), out=tmp_path / "x")
    assert tree(tmp_path / "x") == {}
