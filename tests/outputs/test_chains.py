"""Random chains of jobs, some killed and run again, against a plain model. MINUTES=30 makes it a long search."""

import ast
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from sis_datasets import Filter, add_columns, export, open_dataset, prepare, select, verify
from sis_datasets.choose import HoldOut, Mix, Shuffle
from sis_datasets.diagnose.status import status
from sis_datasets.extend import Exporter
from sis_datasets.views.combine import combine
from support import data, model
from support.exports import forked

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

TEXTS = "text", "sentence", "txt"
BUCKETS = st.sampled_from([None, 1, 2, 5])
PICK = st.integers(0, 5)  # an output, counted from the latest
SOURCES = {
    "text": st.sampled_from(TEXTS),
    "speaker": st.sampled_from(["speaker", "client_id"]),
    "duration": st.sampled_from(["duration", "duration", "seconds", "seconds", None]),
    "rows": st.integers(1, 25),
    "concurrent": BUCKETS,
    "has_own_corpus": st.booleans(),
}


def correct(row):
    return {name: model.corrected(row[name]) for name in TEXTS if "word 1" in (row.get(name) or "")}


def correct_batch(batch):
    return {name: [text and model.corrected(text) for text in batch[name]] for name in TEXTS if name in batch}


def shuffled(dataset):
    return dataset.shuffle(seed=1)


class Roles(Exporter):
    columns = ["text", "speaker"]

    def write(self, rows, file):
        file.writelines(json.dumps(list(row.values())).encode() + b"\n" for row in rows)


class Chains(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.numbers = Path(tempfile.mkdtemp()), count()
        self.outputs, self.kill_after = [], None

    def teardown(self):
        shutil.rmtree(self.folder)

    def pick(self, number):
        return self.outputs[-1 - number % len(self.outputs)]

    def run(self, job):
        """Into a new folder. A first try may be killed just before it opens, links or renames a file there."""
        out, events, self.kill_after = self.folder / f"out{next(self.numbers)}", self.kill_after, None

        def doomed():
            left = count(events, -1)

            def hook(event, arguments):
                if event in ("open", "os.link", "os.rename") and out.name in str(arguments[0]) and not next(left):
                    os.kill(os.getpid(), signal.SIGKILL)

            sys.addaudithook(hook)
            job(out)

        if events is not None:
            assert forked(doomed)() in (0, -signal.SIGKILL)
        job(out)
        return out

    def exported(self, out, format, split):
        is_own = isinstance(format, Exporter)
        made = self.run(lambda to: export(out, format, out=to if is_own else to / "file", split=split))
        return (made / (format.filename if is_own else "file")).read_text()

    def keep(self, out, expected):
        found = open_dataset(out)
        assert set(found) == set(expected) if isinstance(found, dict) else len(expected) == 1
        for split, rows in expected.items():
            table = open_dataset(out, split).with_format("arrow")[:].to_pylist()
            stored = [(row["id"], *filter(None, map(row.get, TEXTS))) for row in table]
            assert sorted(stored) == sorted((row.id, row.text) for row in rows)
            lines = map(json.loads, self.exported(out, Roles(), split).splitlines())
            assert sorted(lines) == sorted([row.name, row.text, row.speaker] for row in rows)
        if everything := [row for rows in expected.values() for row in rows]:
            assert status(out)["total"]["hours"] == pytest.approx(model.hours(everything))
            self.outputs.append((out, expected))

    @initialize(**SOURCES)
    def begin(self, **source):
        self.prepare(split="train", **source)

    @rule(split=st.sampled_from(["train", "train", "train", "test"]), **SOURCES)
    def prepare(self, split, text, speaker, duration, rows, concurrent, has_own_corpus):
        name = f"c{next(self.numbers)}"
        made = [model.Row(f"{name}-{n}", f"word {n}", f"s{n % 4}", duration and 1.0 + n % 3) for n in range(rows)]
        more = {"corpus": "news"} if has_own_corpus else {}
        records = [{"id": r.id, text: r.text, speaker: r.speaker, duration or "other": r.seconds} | more for r in made]
        lines = [json.dumps(record) + "\n" for record in records]
        files = data.write(self.folder / name, {f"{n}.jsonl": "".join(lines[n::3]) for n in range(min(rows, 3))})
        options = {"load_dataset_opts": {"data_files": {split: files}, "split": split}, "concurrent": concurrent}
        self.keep(self.run(lambda out: prepare("json", out=out, num_proc=1, **options)), {split: made})

    @rule(picks=st.tuples(PICK, PICK), factor=st.integers(1, 3), shuffle=st.booleans(), concurrent=BUCKETS)
    def mix(self, picks, factor, shuffle, concurrent):
        given = {name: self.pick(pick) for name, pick in zip("ab", picks)}
        expected = model.joined(model.labelled(output, name) for name, (_, output) in given.items())
        if sum(map(len, expected.values())) < 300:
            dirs, steps = {name: out for name, (out, _) in given.items()}, [Mix({"a": factor}), *[Shuffle(1)] * shuffle]
            out = self.run(lambda out: select(dirs, steps, out=out, concurrent=concurrent))
            self.keep(out, model.each_split(expected, lambda rows: model.mixed(rows, "a", factor)))

    @rule(pick=PICK, step=st.sampled_from(["shuffle", "filter", "repeat"]), concurrent=BUCKETS)
    def select(self, pick, step, concurrent):
        parent, expected = self.pick(pick)
        steps = [Shuffle(2)]

        def each_has(condition):
            return all(any(map(condition, rows)) for rows in expected.values())

        if step == "filter" and each_has(lambda row: row.seconds):
            steps = [Filter([("duration", "<=", 2)])]
            expected = model.each_split(expected, lambda rows: model.shorter(rows, 2))
        if step == "repeat" and each_has(lambda row: row.prefix.startswith("a/")):
            steps = [Mix({"a": 2}), Shuffle(3)]
            expected = model.each_split(expected, lambda rows: model.mixed(rows, "a", 2))
        self.keep(self.run(lambda out: select(parent, steps, out=out, concurrent=concurrent)), expected)

    @rule(pick=PICK, by=st.sampled_from([None, "speaker"]), concurrent=BUCKETS)
    def hold_out(self, pick, by, concurrent):
        parent, expected = self.pick(pick)
        if "dev" in expected or (model.hours(expected.get("train", [])) or 0) < 4 / 3600:
            return
        out = self.run(lambda out: select(parent, HoldOut({"dev": 3 / 3600}, by=by), out=out, concurrent=concurrent))
        names = set(self.exported(out, "segments", "dev").split())
        self.keep(out, model.held_out(expected, names, 3, lambda row: row.speaker if by else (row.prefix, row.id)))

    @rule(pick=PICK)
    def add_columns(self, pick):
        parent, expected = self.pick(pick)
        out = self.run(lambda out: add_columns(parent, out=out, map_func=correct, num_proc=1))
        self.keep(out, model.each_split(expected, model.with_corrections))

    @rule(
        pick=PICK,
        concurrent=BUCKETS,
        options=st.sampled_from(
            [
                {},
                {"balance": "even", "max_shard_size": 3000},
                {"map_func": correct, "num_shards": 2},
                {"map_func": correct_batch, "map_opts": {"batched": True, "batch_size": 4}},
                {"transform": shuffled},
            ]
        ),
    )
    def copy(self, pick, concurrent, options):
        parent, expected = self.pick(pick)
        out = self.run(lambda out: prepare(parent, out=out, concurrent=concurrent, num_proc=1, **options))
        self.keep(out, model.each_split(expected, model.with_corrections) if "map_func" in options else expected)

    @rule(picks=st.lists(PICK, min_size=1, max_size=2), how=st.sampled_from(["combine", "combine", "select", "copy"]))
    def combine(self, picks, how):
        dirs, outputs = zip(*map(self.pick, picks))
        names = [{(row.prefix, row.id) for rows in output.values() for row in rows} for output in outputs]
        if len(set().union(*names)) == sum(map(len, names)):
            jobs = {
                "combine": lambda out: combine(list(dirs), out),
                "select": lambda out: select(list(dirs), [], out=out, concurrent=2),
                "copy": lambda out: prepare(list(dirs), out=out, concurrent=2, num_proc=1),
            }
            self.keep(self.run(jobs[how]), model.joined(outputs))

    @rule(events=st.integers(0, 60))
    def kill(self, events):
        self.kill_after = events

    @precondition(lambda self: len(self.outputs) > 1)
    @rule(pick=PICK)
    def remove(self, pick):
        """The outputs that were made of it must not miss it."""
        self.outputs.remove(gone := self.pick(pick))
        shutil.rmtree(gone[0])

    @rule(pick=PICK, format=st.sampled_from(["text_dict", "lengths", "stm", "parquet"]))
    def export(self, pick, format):
        out, expected = self.pick(pick)
        assert verify(out, deep=True).ok
        for split, rows in ((split, rows) for split, rows in expected.items() if rows):
            if format == "parquet":
                hub = self.run(lambda to, split=split: export(out, format, out=to, split=split))
                assert sorted(pq.read_table(hub / "data")["id"].to_pylist()) == sorted(row.name for row in rows)
            elif format == "text_dict":
                assert ast.literal_eval(self.exported(out, format, split)) == {row.name: row.text for row in rows}
            elif format == "lengths" and model.hours(rows):
                assert ast.literal_eval(self.exported(out, format, split)) == {row.name: row.seconds for row in rows}
            elif model.hours(rows):
                lines = [f"{r.name} 1 {r.speaker}  0.00 {r.seconds:5.2f} <d0> {r.text}" for r in rows]
                assert sorted(self.exported(out, format, split).splitlines()[:-1]) == sorted(lines)


def test_any_chain_of_jobs_gives_the_rows_names_and_hours_of_the_model():
    assert len(data.lines_in(model.__file__)) < 100
    end = time.monotonic() + 60 * float(os.environ.get("MINUTES", 0))
    options = {"stateful_step_count": 14, "phases": [Phase.generate], "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(Chains, settings=settings(max_examples=6, **options))
    for chains in count(10, 10):
        if time.monotonic() > end:
            break
        run_state_machine_as_test(Chains, settings=settings(max_examples=10, derandomize=False, **options))
        print(f"{chains} further chains", file=sys.__stdout__, flush=True)
