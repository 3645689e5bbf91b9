"""A source, a step and an export from outside the package."""

import csv
import importlib
import io
import json
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from sis_datasets import (
    DataError,
    FunctionError,
    SisDatasetsError,
    SourceError,
    SpecError,
    add_columns,
    export,
    prepare,
)
from sis_datasets.diagnose.status import status
from sis_datasets.extend import Exporter, Source, Step
from sis_datasets.store import progress
from support import data, functions
from support.sis import Setup, needs_sisyphus
from support.views import ids_of, rows_of

EXAMPLES = data.ROOT / "examples/sisyphus"
DIALOGUES = {"a.dialogue": "ann: Good morning. Yes. Come in\nbob: Thanks\n", "b.dialogue": "cy: Bye, then.\n"}
TABLE = [
    ["name", "speaker", "text"],
    ["a-0-0", "ann", "Good morning"],
    ["a-0-2", "ann", "Come in"],
    ["b-0-0", "cy", "Bye, then"],
]


def table_in(path):
    return list(csv.reader(data.lines_in(path)))


@pytest.fixture
def project(tmp_path):
    data.write(tmp_path / "dialogues", DIALOGUES)
    shutil.copy(EXAMPLES / "recipe/speech/dialogues.py", tmp_path / "mine.py")
    return tmp_path


def test_the_page_shows_the_example_as_it_is():
    page, code = (data.ROOT / "docs/extending.md").read_text(), (EXAMPLES / "recipe/speech/dialogues.py").read_text()
    classes = code.split("\n\n\n")[1:4]
    assert len(classes) == 3 and all(each in page for each in classes)


def test_the_example_works_in_the_command_and_an_edit_is_never_missed(project):
    run = "run", "mine:source", "--map", "mine:step", "--concurrent", 2, "--out", "out"
    write = "export", "out", "--format", "mine:table", "--out", "table"
    data.cli(*run, cwd=project)
    data.cli(*write, cwd=project)
    assert table_in(project / "table/sentences.csv") == TABLE
    assert json.loads((project / "out/stats.json").read_text())["dropped"] == 1
    (project / "mine.py").write_text((project / "mine.py").read_text().replace('": speaker,', '": speaker.upper(),'))
    assert "the code has changed" in data.cli(*run, cwd=project, status=1)
    data.cli(*run, "--redo-old-code", cwd=project)
    assert "restart" in data.cli(*write, cwd=project, status=1)
    data.cli(*write, "--restart", cwd=project)
    assert table_in(project / "table/sentences.csv")[1][1] == "ANN"
    data.write(project / "dialogues", {"c.dialogue": "di: One more\n"})
    assert "c.dialogue" in data.cli(*run, cwd=project, status=1)
    data.cli(*run[:-1], "more", "--reuse", "out", cwd=project)
    assert json.loads((project / "more/stats.json").read_text())["reused_rows"] == 3


@needs_sisyphus
def test_the_example_works_under_sisyphus(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("work", "output"))
    data.write(tmp_path / "dialogues", DIALOGUES)
    setup = Setup(tmp_path, settings=(tmp_path / "settings.py").read_text())
    setup.run("config/extending.py")
    assert table_in(setup.output("sentences.csv")) == TABLE


@dataclass
class Numbers(Source):
    """A file holds a count. The first number is in a file beside it."""

    folder: str

    def files(self):
        return {"train": sorted(Path(self.folder).glob("*.count"))}

    def read(self, path):
        first = int(Path(path).with_suffix(".first").read_text())
        for number in range(first, first + int(Path(path).read_text())):
            if number == 666:
                raise DataError("a bad number")
            yield {"id": number}


class Twice(Step):
    def setup(self, rank):
        self.copies = range(2)

    def __call__(self, row):
        functions.logged(row)
        for copy in self.copies:
            yield {"copy": copy}


numbers, twice = Numbers("numbers"), Twice()


def test_a_source_and_a_step_resume_after_a_kill(tmp_path):
    data.write(tmp_path / "numbers", {"a.count": "60", "a.first": "0", "b.count": "60", "b.first": "60"})
    command = "run", "test_extend:numbers", "--map", "test_extend:twice", "--max-shard-size", 2000, "--out"
    process = data.start_cli(*command, "out", env={"DELAY": 0.1}, cwd=tmp_path)
    data.wait_for(lambda: progress.read(tmp_path / "out/dataset").get("rows"))
    process.kill()
    process.wait()
    data.cli(*command, "out", env={"CALLS": tmp_path / "calls"}, cwd=tmp_path)
    data.cli(*command, "unbroken", cwd=tmp_path)
    assert rows_of(tmp_path / "out", "train") == [{"id": n // 2, "copy": n % 2} for n in range(240)]
    assert data.shards_of(tmp_path / "out") == data.shards_of(tmp_path / "unbroken")
    assert "0" not in data.lines_in(tmp_path / "calls")


def test_a_change_of_another_file_that_a_source_opens_is_noticed(tmp_path):
    data.write(tmp_path, {"a.count": "2", "a.first": "0"})
    prepare(Numbers(str(tmp_path)), out=tmp_path / "out", num_proc=1)
    data.write(tmp_path, {"a.first": "5"})
    with pytest.raises(SourceError, match="a.first"):
        prepare(Numbers(str(tmp_path)), out=tmp_path / "out", num_proc=1)


def test_only_a_data_error_of_a_source_can_be_skipped(tmp_path):
    data.write(tmp_path, {"a.count": "3", "a.first": "664"})
    options = {"on_error": "skip", "max_bad_rows": 1.0, "num_proc": 1}
    prepare(Numbers(str(tmp_path)), out=tmp_path / "out", **options)
    assert ids_of(tmp_path / "out", "train") == [664, 665]
    data.write(tmp_path, {"a.first": "many"})
    with pytest.raises(FunctionError, match="a.count.*Numbers.read failed: ValueError"):
        prepare(Numbers(str(tmp_path)), out=tmp_path / "other", **options)


def test_a_step_adds_columns_and_rows_to_a_view(tmp_path, project, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "recipe")
    example = importlib.import_module("speech.dialogues")
    prepare(example.Dialogues(str(project / "dialogues")), out=tmp_path / "turns", num_proc=1)
    add_columns(tmp_path / "turns", out=tmp_path / "view", map_func=example.Sentences(2), num_proc=1)
    assert table_in(export(tmp_path / "view", example.Table(), out=tmp_path / "table")) == TABLE


class Failing(Exporter):
    def write(self, rows, file):
        file.write(rows[0]["typo"])


def test_wrong_uses_are_named(tmp_path, run):
    out = run("parquet", data.numbered_parquet(tmp_path))
    with pytest.raises(FunctionError, match=r"rows 0 to \d+: .*Failing.write failed: KeyError"):
        export(out, Failing(), out=tmp_path / "x")
    with pytest.raises(SpecError, match="an instance of extend.Exporter"):
        export(out, Failing, out=tmp_path / "x")
    with pytest.raises(SpecError, match="has no option dim"):
        export(out, "stm", out=tmp_path / "x", dim=3)
    with pytest.raises(SpecError, match=r"Twice\(\)"):
        run(out, map_func=Twice)
    with pytest.raises(SpecError, match="gives no file"):
        prepare(Numbers(str(tmp_path)), out=tmp_path / "y")


@dataclass
class Lines(Source):
    """It fills one dict again and again, and takes a speaker from a file that may be there."""

    pattern: str

    def files(self):
        return [self.pattern]

    def read(self, path):
        meta, speaker = {}, Path(path).with_suffix(".speaker")
        for meta["line"] in Path(path).read_text().split():
            yield {"meta": meta, "speaker": speaker.read_text() if speaker.exists() else None}


class Counting(Step):
    def __call__(self, row):
        counts = []
        for count in range(2):
            counts.append(count)
            yield {"counts": counts}


def test_a_container_that_is_filled_anew_keeps_each_rows_own_values(tmp_path):
    data.write(tmp_path, {"a.lines": "x y"})
    prepare(Lines(f"{tmp_path}/*.lines"), out=tmp_path / "out", map_func=Counting(), num_proc=1)
    found = [(row["meta"]["line"], row["counts"]) for row in rows_of(tmp_path / "out", "train")]
    assert found == [("x", [0]), ("x", [0, 1]), ("y", [0]), ("y", [0, 1])]


@pytest.mark.parametrize("new", ["a.speaker", "b.lines"])
def test_a_file_that_a_source_has_missed_or_would_list_now_is_noticed(tmp_path, new):
    data.write(tmp_path, {"a.lines": "x"})
    again = partial(prepare, Lines(f"{tmp_path}/*.lines"), num_proc=1)
    again(out=tmp_path / "out")
    assert not status(tmp_path / "out")["out_of_date"]
    data.write(tmp_path, {new: "ann"})
    assert new in status(tmp_path / "out")["out_of_date"][0]
    with pytest.raises(SisDatasetsError, match=new):
        again(out=tmp_path / "out")
    again(out=tmp_path / "reused", reuse=tmp_path / "out")
    again(out=tmp_path / "fresh")
    assert rows_of(tmp_path / "reused", "train") == rows_of(tmp_path / "fresh", "train")


@dataclass
class Tagged(Step):
    lexicon: str

    def setup(self, rank):
        self.tag = Path(self.lexicon).read_text()

    def __call__(self, row):
        yield {"tag": self.tag}


def tagged(row, lexicon):
    return {"tag": Path(lexicon).read_text()}


@pytest.mark.parametrize("make", [Tagged, lambda lexicon: partial(tagged, lexicon=lexicon)])
def test_a_data_file_that_is_given_as_an_argument_counts_as_code(tmp_path, make):
    rows, lexicon = data.write(tmp_path, {"a.jsonl": '{"id": 1}', "lexicon.txt": "old"})
    prepare(rows, out=tmp_path / "out", map_func=make(lexicon), num_proc=1)
    data.write(tmp_path, {"lexicon.txt": "new"})
    with pytest.raises(SisDatasetsError, match="lexicon.txt"):
        prepare(rows, out=tmp_path / "out", map_func=make(lexicon), num_proc=1)


@dataclass
class TaggedLines(Exporter):
    lexicon: str

    def write(self, rows, file):
        io.TextIOWrapper(file).writelines(Path(self.lexicon).read_text() for _ in rows)

    def join(self, parts, file):
        with io.TextIOWrapper(file) as text:
            text.writelines(part.read_text() for part in parts)


def test_an_exporter_may_wrap_its_file_and_takes_no_part_of_an_old_data_file(tmp_path):
    *_, lexicon = data.write(tmp_path, {"a.jsonl": '{"id": 1}', "b.jsonl": '{"id": 2}', "lexicon.txt": "old\n"})
    prepare(f"{tmp_path}/*.jsonl", out=tmp_path / "out", concurrent=2, num_proc=1)
    export(tmp_path / "out", TaggedLines(lexicon), out=tmp_path / "x", only_buckets=[0])
    data.write(tmp_path, {"lexicon.txt": "new\n"})
    assert data.lines_in(export(tmp_path / "out", TaggedLines(lexicon), out=tmp_path / "x")) == ["new", "new"]


def test_reuse_says_why_it_takes_nothing_of_moved_files(tmp_path, caplog):
    prepare(*data.write(tmp_path / "a", {"r.jsonl": '{"id": 1}'}), out=tmp_path / "first", num_proc=1)
    moved = shutil.copy2(tmp_path / "a/r.jsonl", tmp_path)
    prepare(str(moved), out=tmp_path / "second", reuse=tmp_path / "first", num_proc=1)
    assert "known by its path" in caplog.text and "a/r.jsonl, not" in caplog.text
