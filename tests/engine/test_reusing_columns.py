"""`add_columns(reuse=)` gives the rows of a fresh run, and calls the functions for new inputs alone."""

import json
import os
import shutil

import pytest

from sis_datasets import Batched, Filter, SpecError, add_columns, extend, report, select
from sis_datasets.choose import Mix, Shuffle
from sis_datasets.speech import ErrorRate
from support import batches, data, views
from support.batches import calls


@pytest.fixture(autouse=True)
def noted(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))


def note(number):
    with open(os.environ["CALLS"], "a") as file:
        file.write(f"{number}\n")


def table(out, rows, **options):
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    return views.prepared(out, data.write(out.parent, {f"{out.name}.jsonl": lines}), "json", **options)


def numbered(numbers, **more):
    return [{"id": f"u{n}", "n": n, "text": f"text {n}", "duration": 1.0 + n % 3, **more} for n in numbers]


@pytest.fixture
def again(tmp_path):
    """Adds to `before`, then to `after` with reuse, which must equal a fresh run. Gives what it has computed."""

    def again(before, after, map_func, **options):
        options |= {"map_func": map_func, "num_proc": 2}
        add_columns(before, out=tmp_path / "first", **options)
        add_columns(after, out=tmp_path / "fresh", **options)
        calls(forget=True)
        add_columns(after, out=tmp_path / "second", reuse=tmp_path / "first", **options)
        assert views.stored_rows(tmp_path / "second") == views.stored_rows(tmp_path / "fresh")
        fresh, second = (report(tmp_path / name)["funnel"][-1] for name in ("fresh", "second"))
        assert sorted(map(repr, second["losses"])) == sorted(map(repr, fresh["losses"]))
        return sorted(sum(calls(forget=True), []))

    return again


def square(row):
    note(row["n"])
    return {"square": row["n"] ** 2}


class Copies(extend.Step):
    def __call__(self, row):
        note(row["n"])
        return [{"copy": copy, "id": f"{row['id']}-{copy}"} for copy in range(row["n"] % 4)]


def squares(batch):
    return {"square": [square({"n": n})["square"] for n in batch["n"]]}


CHAINS = {
    "function": [square],
    "batched": [Batched(squares, rows=7)],
    "filtered": [square, Filter([("square", "!=", 16)]), Filter([("duration", "<", 3)])],
    "several rows of one": [Copies(), Filter([("copy", "==", 0)]), Filter([("n", "!=", 4)])],
}


@pytest.mark.parametrize("chain", CHAINS)
def test_a_row_is_known_wherever_it_stands(tmp_path, again, chain):
    before = table(tmp_path / "before", numbered(range(60)), concurrent=3, balance="even")
    grown = table(tmp_path / "grown", numbered(range(10, 70)))
    select({"all": grown}, [Shuffle(1)], out=tmp_path / "after", concurrent=2)
    assert again(before, tmp_path / "after", CHAINS[chain]) == list(range(60, 70))
    assert json.loads((tmp_path / "second/stats.json").read_text())["reused_rows"] > 10

    shutil.rmtree(tmp_path / "first")
    add_columns(grown, out=tmp_path / "third", map_func=CHAINS[chain], reuse=tmp_path / "second")
    assert not calls()


def test_only_the_columns_that_were_read_count(tmp_path, again):
    rows = numbered(range(9))
    before = table(tmp_path / "before", rows)
    rows[2]["text"], rows[3]["id"], rows[4]["n"] = "corrected", "renamed", 44
    assert again(before, table(tmp_path / "after", rows), square) == [44]


def shouts_at_odd_rows(row):
    note(row["n"])
    return {"text": "ODD"} if row["n"] % 2 else {}


def test_a_column_that_is_replaced_in_some_rows_is_an_input_of_the_others(tmp_path, again):
    rows = numbered(range(9))
    before = table(tmp_path / "before", rows)
    rows[2]["text"] = "corrected"
    assert again(before, table(tmp_path / "after", rows), shouts_at_odd_rows) == [2]


def asks_for_a_language(row):
    return {"square": square(row)["square"], "lang": row.get("language", "en")}


def counts_the_columns(row):
    return {"square": square(row)["square"], "columns": len(row)}


@pytest.mark.parametrize("function", [asks_for_a_language, counts_the_columns])
def test_a_column_that_was_missed_is_an_input_too(tmp_path, again, function, caplog):
    before, after = table(tmp_path / "before", numbered(range(3))), tmp_path / "after"
    assert again(before, table(after, numbered(range(3), language="de")), function) == [0, 1, 2]
    assert "only one input has: language" in caplog.text


def test_a_null_in_a_role_does_not_stand_for_another_corpuss_column(tmp_path, again):
    own = table(tmp_path / "own", [{"text": None, "hypothesis": "a b"}, {"text": "a", "hypothesis": "a"}])
    other = table(tmp_path / "other", [{"sentence": "a c", "hypothesis": "a b"}])
    select({"own": own, "other": other}, [], out=tmp_path / "mix")
    again(own, tmp_path / "mix", ErrorRate())
    assert [row["wer"] for row in views.stored_rows(tmp_path / "second")] == [None, 0, 0.5]
    assert json.loads((tmp_path / "second/stats.json").read_text())["reused_rows"] == 2


def by_column(row, folder):
    return {"content": open(row["file"]).read(), **square(row)}


def by_field(row, folder):
    return {"content": open(row["json"]["path"]).read(), **square(row)}


def by_number(row, folder):
    return {"content": open(f"{folder}/{row['n']}.txt").read(), **square(row)}


@pytest.mark.parametrize("function", [by_column, by_field, by_number])
def test_a_row_whose_file_has_changed_is_computed_again(tmp_path, function):
    paths = data.write(tmp_path / "files", {f"{n}.txt": f"old {n}" for n in range(4)})
    source = table(tmp_path / "in", [{"n": n, "file": path, "json": {"path": path}} for n, path in enumerate(paths)])
    options = {"map_func": function, "map_opts": {"fn_kwargs": {"folder": str(tmp_path / "files")}}}
    add_columns(source, out=tmp_path / "first", **options)
    data.write(tmp_path / "files", {"0.txt": "new 0", "2.txt": "old 2"})
    calls(forget=True)
    add_columns(source, out=tmp_path / "second", reuse=tmp_path / "first", **options)
    assert [row["content"] for row in views.stored_rows(tmp_path / "second")] == ["new 0", "old 1", "old 2", "old 3"]
    assert calls() == [[0]]


LOADS = {
    "an argument": ("", "model('{folder}/w.pt')"),
    "a formatted string": ("", "model(f'{{FOLDER}}/w.pt')"),
    "fn_kwargs": ("", "model(path)"),
    "at the import": ("NET = {{}}\nNET.update(w=Path(FOLDER + '/w.pt').read_text())", "NET['w']"),
    "a folder": ("", "model(os.path.join('{folder}/hub', os.listdir('{folder}/hub')[0]))"),
}


@pytest.mark.parametrize("how", LOADS)
def test_other_weights_of_ones_own_model_are_other_code(tmp_path, how):
    weights = {"w.pt": "1", "hub/model.safetensors": "1"}
    top, call = (text.format(folder=tmp_path) for text in LOADS[how])
    code = f"""import functools, os, pathlib, sis_datasets
from pathlib import Path
FOLDER = {str(tmp_path)!r}
{top}
@functools.cache
def model(name):
    return len(open(name).read())
def score(batch, path=None):
    return {{"score": [{call}] * len(batch["n"])}}
step = sis_datasets.Batched(score)
"""
    data.write(tmp_path, {"mine.py": code, "hub/config.json": "{}", **weights})
    options = ["--map-opts", json.dumps({"fn_kwargs": {"path": f"{tmp_path}/w.pt"}})] * (how == "fn_kwargs")
    command = ["add-columns", table(tmp_path / "in", numbered(range(3))), "--map", "mine:step", *options, "--out"]
    data.cli(*command, "first", cwd=tmp_path)
    data.write(tmp_path, dict.fromkeys(weights, "2"))
    assert "the code has changed (" in data.cli(*command, "second", "--reuse", "first", cwd=tmp_path, status=2)


def draws(row):
    return {"drawn": f"{row['duration']} {os.urandom(8).hex()}"}


def test_random_results_of_equal_inputs_are_not_made_alike(tmp_path):
    source = table(tmp_path / "in", numbered(range(30)))
    add_columns(source, out=tmp_path / "first", map_func=draws)
    add_columns(source, out=tmp_path / "second", map_func=draws, reuse=tmp_path / "first")
    assert len({row["drawn"] for row in views.stored_rows(tmp_path / "second")}) == 30


def fails_on_3(row):
    return square(row) if row["n"] != 3 or "MENDED" in os.environ else 1 / 0


def test_a_bad_row_is_tried_again(tmp_path, monkeypatch):
    source, options = table(tmp_path / "in", numbered(range(6))), {"on_error": "skip", "max_bad_rows": 1}
    add_columns(source, out=tmp_path / "first", map_func=fails_on_3, **options)
    calls(forget=True)
    monkeypatch.setenv("MENDED", "1")
    add_columns(source, out=tmp_path / "second", map_func=fails_on_3, reuse=tmp_path / "first")
    assert [row["square"] for row in views.stored_rows(tmp_path / "second")] == [0, 1, 4, 9, 16, 25]
    assert calls() == [[3]]


def test_clips_count_by_their_bytes_and_repeats_cost_nothing(tmp_path, again):
    before = batches.clips(tmp_path / "before", [0.1, 0.2, 0.3])
    select({"c": batches.clips(tmp_path / "new", [0.1, 0.25, 0.3, 0.4])}, [Mix({"c": 2})], out=tmp_path / "after")
    assert again(before, tmp_path / "after", batches.by_four) == [2000, 3200]


def test_damaged_earlier_rows_are_made_afresh(tmp_path):
    source = table(tmp_path / "in", numbered(range(6)))
    add_columns(source, out=tmp_path / "first", map_func=square)
    (shard,) = (tmp_path / "first/dataset").glob("data-*.arrow")
    shard.write_bytes(shard.read_bytes().replace((25).to_bytes(8, "little"), (26).to_bytes(8, "little")))
    add_columns(source, out=tmp_path / "second", map_func=square, reuse=tmp_path / "first")
    assert [row["square"] for row in views.stored_rows(tmp_path / "second")] == [0, 1, 4, 9, 16, 25]


def test_damaged_keys_give_no_row_the_result_of_another(tmp_path):
    source, units = table(tmp_path / "in", numbered(range(6))), tmp_path / "first/dataset/units.jsonl"
    add_columns(source, out=tmp_path / "first", map_func=Copies())
    assert '"counts": [0, 1' in units.read_text()
    units.write_text(units.read_text().replace('"counts": [0, 1', '"counts": [1, 1'))
    add_columns(source, out=tmp_path / "second", map_func=Copies(), reuse=tmp_path / "first")
    assert views.stored_rows(tmp_path / "second") == views.stored_rows(tmp_path / "first")


def test_what_cannot_be_reused_is_refused(tmp_path):
    source, first = table(tmp_path / "in", numbered(range(3))), tmp_path / "first"
    add_columns(source, out=first, map_func=square)
    with pytest.raises(SpecError, match="other options.*map_func"):
        add_columns(source, out=tmp_path / "a", map_func=counts_the_columns, reuse=first)
    with pytest.raises(SpecError, match=r"Use Batched\(function\)"):
        add_columns(source, out=tmp_path / "b", map_func=squares, map_opts={"batched": True}, reuse=first)
