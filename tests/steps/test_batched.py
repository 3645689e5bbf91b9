import json
import os
import signal
import threading
from collections import Counter

import numpy as np
import pytest

from sis_datasets import Batched, Filter, FunctionError, SpecError, add_columns, prepare, select
from sis_datasets.audio import Transcode
from sis_datasets.choose import Mix, Shuffle
from support import batches, data, views
from support.batches import RATE, calls, frames

SECONDS = [(8 + n) / 100 for n in np.random.default_rng(0).permutation(240).tolist()]  # no two alike
FRAMES = [int(length * RATE) for length in SECONDS]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return batches.clips(tmp_path_factory.mktemp("batched") / "corpus", SECONDS)


@pytest.fixture(autouse=True)
def noted(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))


@pytest.fixture(params=["copied", "added"])
def mapped(request, tmp_path):
    """The rows after some steps, by either job."""

    def mapped(source, map_func, out="out", **options):
        make = prepare if request.param == "copied" else add_columns
        make(str(source), out=tmp_path / out, map_func=map_func, **{"num_proc": 2, **options})
        return views.stored_rows(tmp_path / out)

    return mapped


def column(rows, name="frames"):
    return [row[name] for row in rows]


def halved(row):
    return {"half": row["frames"] // 2}


def test_calls_have_like_lengths_and_the_rows_keep_their_order(corpus, mapped):
    steps = [Filter([("duration", ">", 0.1)]), Batched(frames, seconds=20), halved, Transcode(format="flac")]
    rows = mapped(corpus, steps)
    assert column(rows, "half") == [n // 2 for n in FRAMES if n > 0.1 * RATE]
    assert {row["audio"]["bytes"][:4] for row in rows} == {b"fLaC"}
    padded = [max(call) * len(call) for call in calls()]
    assert max(padded) <= 20 * RATE and sum(FRAMES) > 0.85 * sum(padded)


def test_clips_without_durations_are_measured_and_a_longer_one_goes_alone(tmp_path, run):
    data.write(tmp_path / "in", {f"{n:02d}.wav": data.clip(length) for n, length in enumerate([1, 5, 1, 2, 1, 2])})
    out = run(tmp_path / "in", map_func=Batched(frames, seconds=4, rows=2))
    assert column(views.rows_of(out)) == [RATE * n for n in (1, 5, 1, 2, 1, 2)]
    assert [[n // RATE for n in call] for call in calls()] == [[5], [2, 2], [1, 1], [1]]


def characters(batch, rank, unit):
    lengths = list(map(len, batch["text"]))
    return {"text": [f"{length}{unit}" for length in lengths], "spread": [np.ptp(lengths)] * len(lengths)}


def test_texts_are_sorted_by_their_length_and_the_maps_options_apply(tmp_path, mapped):
    texts = ["x" * (n % 4) for n in range(64)]
    source = views.prepared(tmp_path / "in", data.write(tmp_path, {"a.parquet": data.parquet_bytes({"text": texts})}))
    options = {"with_rank": True, "fn_kwargs": {"unit": "c"}}
    rows = mapped(source, Batched(characters, rows=16), map_opts=options)
    assert rows == [{"text": f"{n % 4}c", "spread": 0} for n in range(64)]
    with pytest.raises(SpecError, match="seconds= needs audio or durations"):
        mapped(source, Batched(characters, seconds=16), "other", map_opts=options)


@pytest.mark.parametrize("limit", ["FITS", "KILLED_PAST"])
def test_a_call_that_runs_out_of_memory_is_halved(corpus, mapped, monkeypatch, limit):
    monkeypatch.setenv(limit, "6")
    assert column(mapped(corpus, Batched(frames, seconds=40), num_proc=1)) == FRAMES
    assert sorted(sum(calls(), [])) == sorted(FRAMES) and len(calls()) < 100


def test_one_row_that_lacks_memory_is_never_a_bad_row(corpus, mapped, monkeypatch):
    monkeypatch.setenv("FITS", "2")
    with pytest.raises(FunctionError, match="out of memory"):
        mapped(corpus, Batched(frames, seconds=40), on_error="skip", max_bad_rows=1.0)


def test_a_bad_row_is_named_and_its_neighbours_are_not_computed_again(corpus, mapped, monkeypatch, tmp_path):
    monkeypatch.setenv("PILL", str(FRAMES[100]))
    with pytest.raises(FunctionError, match="u0100.*a poison pill"):
        mapped(corpus, Batched(frames, rows=8), num_proc=1)
    assert column(mapped(corpus, Batched(frames, rows=5), on_error="skip")) == FRAMES[:100] + FRAMES[101:]
    assert set(Counter(sum(calls(), [])).values()) == {1}
    assert json.loads((tmp_path / "out/stats.json").read_text())["bad_rows"] == 1


def too_few(batch):
    return {"n": [1]}


def test_a_function_must_return_each_row(corpus, mapped):
    with pytest.raises(SpecError, match="one value for each of the 4 rows"):
        mapped(corpus, Batched(too_few, rows=4))


@pytest.mark.parametrize("command", ["run", "add-columns"])
def test_a_kill_costs_only_the_calls_under_way_also_with_another_size(corpus, tmp_path, command):
    arguments = [command, corpus, "--out", tmp_path / "out", "--num-proc", 2, "--map"]
    task = data.start_cli(*arguments, "support.batches:by_four", env={"HOLD": 21}, start_new_session=True)
    data.wait_for(lambda: len(calls()) >= 23)
    os.killpg(task.pid, signal.SIGKILL)
    task.wait()
    data.cli(*arguments, "support.batches:by_three")
    assert column(views.stored_rows(tmp_path / "out")) == FRAMES
    assert len(sum(calls(), [])) <= len(FRAMES) + 2 * 4
    assert not list((tmp_path / "out").rglob("calls"))


def size_of(batch):
    with open(os.environ["CALLS"], "a") as file:
        file.write("1\n")
    if "PILL" in os.environ and len(calls()) > 3:
        raise ConnectionError("no row's fault")
    return {"size": [len(open(path).read()) for path in batch["path"]]}


def test_a_logged_call_does_not_outlive_a_file_that_its_rows_name(tmp_path, run, monkeypatch):
    paths = data.write(tmp_path, {f"{n}.txt": "x" for n in range(8)})
    table = data.write(tmp_path, {"table.parquet": data.parquet_bytes({"path": paths})})
    monkeypatch.setenv("PILL", "")
    with pytest.raises(FunctionError):
        run("parquet", table, out=tmp_path / "out", map_func=Batched(size_of, rows=1), num_proc=1)
    monkeypatch.delenv("PILL")
    data.write(tmp_path, {"0.txt": "longer"})
    out = run("parquet", table, out=tmp_path / "out", map_func=Batched(size_of, rows=1), num_proc=1)
    assert column(views.rows_of(out), "size") == [6] + [1] * 7


@pytest.mark.parametrize("order", [[], [Shuffle(1)]])
def test_a_buckets_repeats_are_computed_once(corpus, mapped, tmp_path, order):
    select({"c": corpus}, [Mix({"c": 3}), *order], out=tmp_path / "mix")
    rows = mapped(tmp_path / "mix", batches.by_four, num_proc=3)
    assert column(rows) == [round(row["duration"] * RATE) for row in rows] and len(rows) == 3 * len(FRAMES)
    assert sorted(sum(calls(), [])) == sorted(FRAMES)


def noisy(row):
    return {"noise": np.random.random()}


def echo(batch):
    return {"echo": batch["noise"]}


def test_repeats_that_an_earlier_step_has_made_different_stay_so(corpus, mapped, tmp_path):
    select({"c": corpus}, [Mix({"c": 2})], out=tmp_path / "mix")
    rows = mapped(tmp_path / "mix", [noisy, Batched(echo)])
    assert column(rows, "echo") == column(rows, "noise") and len(set(column(rows, "echo"))) == len(rows)


def waits(batch):
    decoded = [audio.is_decoded for audio in batch["audio"]]
    frames(batch)
    return {"was_decoded": decoded, "thread": [threading.current_thread().name] * len(decoded)}


def test_clips_are_decoded_ahead_of_their_call(corpus, mapped):
    rows = mapped(corpus, Batched(waits, rows=8), num_proc=1)
    assert column(rows, "was_decoded").count(False) <= 2 * 8 and set(column(rows, "thread")) == {"MainThread"}


def test_a_source_without_rows_and_a_staged_one(corpus, tmp_path, run):
    out = run(str(corpus), transform=lambda rows: rows.shuffle(1), map_func=batches.by_four)
    assert [(row["frames"] / RATE, row["id"]) for row in views.rows_of(out)] == [
        (row["duration"], row["id"]) for row in views.rows_of(out)
    ]
    out = run(str(corpus), map_func=[Filter([("duration", ">", 99)]), batches.by_four])
    assert json.loads((out / "stats.json").read_text())["rows"] == 0


@pytest.mark.parametrize("wrong", [{"seconds": 0}, {"seconds": "10"}, {"rows": 2.5}, {"seconds": float("nan")}])
def test_a_wrong_size_is_refused_at_once(wrong):
    with pytest.raises(SpecError, match=next(iter(wrong))):
        Batched(frames, **wrong)


def test_an_empty_bucket_learns_its_columns_from_two_rows(corpus, run):
    out = run(str(corpus), map_func=batches.by_four, concurrent=2)
    assert len(sum(calls(), [])) == len(FRAMES) + 2 and "frames" in data.table_of(out / "dataset_shard_1").column_names


def renames(batch):
    return {"text": [name.upper() for name in batch["id"]]}


def test_a_lone_function_may_add_a_removed_column_again(corpus, mapped):
    rows = mapped(corpus, Batched(renames), map_opts={"remove_columns": ["text", "audio"]})
    assert column(rows, "text") == [row["id"].upper() for row in rows] and "audio" not in rows[0]


def muting(returned):
    def mute(rows):
        for audio in rows["audio"] if isinstance(rows["audio"], list) else [rows["audio"]]:
            audio["array"][:] = 0
        return {"all": rows, "audio": {"audio": rows["audio"]}, "other": {"name": rows["id"]}}[returned]

    return mute


def peak(row):
    return {"peak": float(row["audio"]["array"].max())}


@pytest.mark.parametrize("step", [Batched, lambda function: function], ids=["batched", "row"])
@pytest.mark.parametrize("returned", ["all", "audio", "other"])
def test_samples_that_are_changed_in_place_count_if_the_clip_is_returned(tmp_path, mapped, step, returned):
    for row in mapped(batches.clips(tmp_path / "in", [0.1, 0.2]), [step(muting(returned)), peak]):
        assert row["peak"] == data.samples_of(row["audio"]["bytes"])[0].max() and bool(row["peak"]) == (
            returned == "other"
        )


def longer(row):
    return {"audio": {"array": np.tile(row["audio"]["array"], 10), "sampling_rate": RATE}}


def test_the_limit_holds_for_clips_that_an_earlier_step_has_changed(tmp_path, mapped):
    mapped(batches.clips(tmp_path / "in", [0.1] * 20), [longer, Batched(frames, seconds=4)])
    assert max(map(len, calls())) == 4


def test_the_row_that_kills_its_worker_is_named(tmp_path, mapped, monkeypatch):
    monkeypatch.setenv("KILLED_PAST", "1.9")
    with pytest.raises(FunctionError, match="row 13.*out of memory"):
        mapped(batches.clips(tmp_path / "in", [0.1] * 13 + [2] + [0.1] * 6), Batched(frames, rows=8))


def squeezed(batch):
    return {"n": np.ones((len(batch["id"]), 1)).squeeze()}


def test_a_result_that_loses_its_axis_for_one_row_is_never_a_bad_row(tmp_path, mapped):
    with pytest.raises(SpecError, match="a list for each column"):
        mapped(batches.clips(tmp_path / "in", [0.1] * 3), Batched(squeezed, rows=2), on_error="skip", max_bad_rows=3)
