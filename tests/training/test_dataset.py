"""`TrainingDataset`. What needs torch is in tests/peers."""

import os
import pickle
import shutil
import subprocess
import sys

import datasets
import numpy as np
import pytest

from sis_datasets import DataError, OutputError, SpecError, add_columns, export, open_dataset, prepare, select
from sis_datasets.audio import Transcode
from sis_datasets.choose import Shuffle
from sis_datasets.training import DurationBatches, TrainingDataset, pad
from support import data
from support.corpora import in_buckets, mix, spoken
from support.damage import flip
from support.exports import command, forked, stored


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/sis_datasets/training"


def damage(out, row):
    """Flips a byte in the middle of a row's clip."""
    clip = row["audio"]["bytes"]
    (shard,) = [path for path in out.glob("dataset*/*.arrow") if clip in path.read_bytes()]
    flip(shard, shard.read_bytes().index(clip) + len(clip) // 2)


@pytest.mark.parametrize("kind", ["view", "copy", "combined", "buckets"])
@pytest.mark.parametrize("corpus_name", [None, "c"])
def test_any_output_gives_the_exports_names_and_each_corpus_s_own_text_and_length(tmp_path, kind, corpus_name):
    view, out = mix(tmp_path), tmp_path / "out"
    if kind == "copy":
        prepare(str(view), out=out, concurrent=2, num_proc=1)
    elif kind == "combined":
        command("combine", view, "--out", out)
    dirs = {"view": view, "buckets": sorted(view.glob("dataset_shard_*"))}.get(kind, out)
    dataset = pickle.loads(pickle.dumps(TrainingDataset(dirs, columns=["text", "labels"], corpus_name=corpus_name)))
    texts = eval(export(view, "text_dict", out=tmp_path / "texts", corpus_name=corpus_name).read_text())
    rows = list(dataset)
    assert [(row["name"], row["text"]) for row in rows] == list(texts.items()) and len(rows) == 60
    for row, stored_row, seconds in zip(
        rows, open_dataset(view).with_format("arrow")[:].to_pylist(), dataset.durations
    ):
        samples, rate = data.samples_of(stored_row["audio"]["bytes"])
        assert np.array_equal(row["audio"], samples) and row["audio"].dtype == np.float32
        assert (row["sampling_rate"], row["labels"], seconds) == (rate, stored_row["labels"], len(samples) / rate)
    assert [row["name"] for row in dataset.__getitems__([5, -1, 5])] == [rows[i]["name"] for i in (5, -1, 5)]


def test_a_save_to_disk_folder_that_is_written_again_gives_its_new_rows(tmp_path):
    def save(numbers):
        rows = datasets.Dataset.from_list(spoken(numbers)).cast_column("audio", datasets.Audio(decode=False))
        rows._fingerprint = "same"
        rows.save_to_disk(tmp_path / "saved")
        return TrainingDataset(tmp_path / "saved")

    assert (first := save([1, 2])).durations.tolist() == [0.17, 0.24] and first[0]["name"] == "u1"
    assert save([3, 4]).durations.tolist() == [0.31, 0.38]
    with pytest.raises(OutputError, match="saved/data-.* made anew, start the training again"):
        first[0]


def test_outputs_may_disagree_about_a_column_that_is_not_read(tmp_path):
    outs = [stored(tmp_path / f"o{i}", [{**spoken([i])[0], "who": who}]) for i, who in enumerate([7, "Ann"])]
    assert [row["text"] for row in TrainingDataset(outs, columns=["text"])] == ["u ünï 0", "u ünï 1"]
    with pytest.raises(DataError, match="column 'who' is int64 and also string"):
        TrainingDataset(outs)


def test_all_columns_come_by_default_and_none_hides_a_row_s_own_keys(tmp_path):
    (row,) = TrainingDataset(stored(tmp_path / "out", [{**spoken([1])[0], "name": "Ann", "sampling_rate": 44}]))
    assert {key: value for key, value in row.items() if key != "audio"} == {
        **{"name": "u1", "sampling_rate": 8000, "id": "u1", "text": "u ünï 1", "duration": 0.17},
        **{"original_name": "Ann", "original_sampling_rate": 44},
    }


def test_rows_without_names_or_durations_are_measured_once(tmp_path, caplog):
    out = stored(tmp_path / "out", [{"audio": row["audio"]} for row in spoken([1, 2])])
    for _ in range(2):
        dataset = TrainingDataset(out)
        assert (dataset.durations.tolist(), dataset[0]["name"]) == ([0.17, 0.24], None)
    assert caplog.text.count("2 rows state no duration") == 1


def test_durations_read_no_audio_and_a_damaged_row_is_named(tmp_path):
    rows = [{**row, "audio": {"bytes": data.clip(8, seed=i)}, "duration": 8} for i, row in enumerate(spoken(range(6)))]
    out = in_buckets(tmp_path / "out", rows)
    select(out, [Shuffle(1)], out=tmp_path / "view")
    index = [row["name"] for row in TrainingDataset(tmp_path / "view")].index("u4")
    damage(out, rows[4])
    dataset = TrainingDataset(tmp_path / "view")
    assert dataset.durations.tolist() == [8] * 6
    assert len(dataset.__getitems__([row for row in range(6) if row != index])) == 5
    with pytest.raises(
        DataError, match=rf"index {index}: .*view/dataset, row {index}, name 'u4': .* is damaged"
    ) as found:
        dataset.__getitems__(range(6))
    assert type(found.value) is DataError  # which a loader can make anew from its message


@pytest.mark.parametrize("audio", [None, {"bytes": b"no audio"}, {"bytes": data.clip(3, format="OGG")[:-900]}])
def test_a_row_that_cannot_be_decoded_is_named_and_spares_the_others(tmp_path, audio):
    rows = spoken(range(3))
    dataset = TrainingDataset(stored(tmp_path / "out", rows[1:2], [{**rows[0], "audio": audio}, rows[2]]))
    assert dataset[2]["name"] == "u2"
    with pytest.raises(DataError, match="index 1: .*dataset_shard_1, row 0, name 'u0': .*audio"):
        dataset[1]


def test_a_small_shard_that_is_damaged_after_its_first_read_is_noticed(tmp_path):
    dataset = TrainingDataset(stored(tmp_path / "out", rows := spoken(range(9), format="WAV")))
    assert len(list(dataset)) == 9
    damage(tmp_path / "out", rows[3])
    with pytest.raises(DataError, match="index 3: .*row 3, name 'u3': .* is damaged"):
        dataset[3]
    with pytest.raises(DataError, match="index 0: .*row 0, name 'u0': .* is damaged"):  # they all share one hash
        DurationBatches(dataset, seconds=1)


def test_each_listed_output_keeps_its_own_cast(tmp_path):
    def cast(rows):
        return rows.cast_column("audio", datasets.Audio(sampling_rate=4000, num_channels=2))

    first = stored(tmp_path / "cast", spoken([0], channels=2), transform=cast)
    same, other = stored(tmp_path / "same", spoken([40], rate=4000)), stored(tmp_path / "other", spoken([40]))
    assert [row["audio"].shape for row in TrainingDataset([first, same])] == [(400, 2), (400,)]
    with pytest.raises(DataError, match="mixed sampling rates: 8000 Hz, and 4000 Hz"):
        list(TrainingDataset([first, other]))


def test_a_batch_of_empty_lists_has_its_column_s_type(tmp_path):
    lists = [{"words": [], "pitch": [], "labels": []}, {"words": ["a"], "pitch": [0.5], "labels": [1]}]
    dataset = TrainingDataset(stored(tmp_path / "out", [row | more for row, more in zip(spoken([0, 1]), lists)]))
    for rows in ([0], [1], [0, 1]):
        batch = pad(pickle.loads(pickle.dumps(dataset.__getitems__(rows))))
        assert batch["words"] == [lists[row]["words"] for row in rows] and "words_lengths" not in batch
        assert (batch["pitch"].dtype, batch["labels"].dtype) == (np.float32, np.int64)


def test_mixed_rates_are_refused_unless_one_is_asked_for(tmp_path):
    out = stored(tmp_path / "out", spoken([0]), spoken([40], rate=16_000))
    with pytest.raises(DataError, match="'u40': the audio has mixed sampling rates: 16000 Hz, and 8000 Hz at index 0"):
        TrainingDataset(out)[1]
    assert [(len(r["audio"]), r["sampling_rate"]) for r in TrainingDataset(out, sampling_rate=4000)] == [
        (400, 4000)
    ] * 2


def test_channels_are_mixed_down_unless_the_column_states_them(tmp_path):
    rows = spoken([0], channels=2, format="WAV")
    samples, _ = data.samples_of(rows[0]["audio"]["bytes"])
    assert np.allclose(TrainingDataset(stored(tmp_path / "out", rows))[0]["audio"], samples.mean(axis=1))
    stated = stored(tmp_path / "stated", rows, map_func=Transcode(num_channels=2))
    assert np.array_equal(TrainingDataset(stated)[0]["audio"], samples)


def test_an_output_that_is_made_anew_reaches_no_training_that_has_begun(tmp_path):
    rows = spoken(range(4), format="WAV")
    before = TrainingDataset(stored(tmp_path / "out", rows))
    pickled, state = pickle.dumps(before), DurationBatches(before, seconds=1).state_dict(steps=1)
    assert before[0]["text"] == "u ünï 0"
    after = TrainingDataset(stored(tmp_path / "out", [{**row, "text": "v ünï 0"} for row in rows], restart=True))
    assert after[0]["text"] == "v ünï 0"
    with pytest.raises(OutputError, match="other rows than when this training opened it"):
        pickle.loads(pickled)
    with pytest.raises(OutputError, match="made anew, start the training again"):
        before[0]
    with pytest.raises(SpecError, match="state is from other data"):
        DurationBatches(after, seconds=1).load_state_dict(state)


def test_a_state_and_a_pickle_are_small_and_the_state_follows_a_moved_output(tmp_path):
    dataset = TrainingDataset(mix(tmp_path))
    batches = DurationBatches(dataset, seconds=1)
    assert len(pickle.dumps(dataset)) < 400
    rest = [[dataset[i]["name"] for i in batch] for batch in batches][3:]
    moved = TrainingDataset(shutil.move(tmp_path / "view", tmp_path / "moved"))
    resumed = DurationBatches(moved, seconds=1)
    resumed.load_state_dict(batches.state_dict(steps=3))
    assert [[moved[i]["name"] for i in batch] for batch in resumed] == rest


def test_replaced_audio_and_durations_come_from_the_added_columns(tmp_path):
    out = stored(tmp_path / "out", spoken([1, 2]))
    assert TrainingDataset(out).durations.tolist() == [0.17, 0.24]
    halve = [lambda row: {"audio": {"array": row["audio"]["array"][::2], "sampling_rate": 8000}}]
    add_columns(out, out=tmp_path / "view", map_func=[*halve, Transcode(duration_column="duration")], num_proc=1)
    dataset = TrainingDataset(tmp_path / "view")
    assert dataset.durations.tolist() == [len(row["audio"]) / 8000 for row in dataset] == [0.085, 0.12]


def test_a_damaged_index_is_built_again_and_none_is_needed(tmp_path, cache, monkeypatch, caplog):
    view = mix(tmp_path)

    def read():
        dataset = TrainingDataset(view)
        return [(row["name"], seconds) for row, seconds in zip(dataset, dataset.durations)]

    wanted, files = read(), {path: path.read_bytes() for path in cache.iterdir()}
    places, durations = sorted(files, reverse=True)
    flip(places, len(files[places]) - 100)
    durations.write_bytes(b"")
    assert read() == wanted and {path: path.read_bytes() for path in cache.iterdir()} == files
    monkeypatch.setenv("HF_DATASETS_CACHE", str(places))  # no folder can be made below a file
    assert read() == wanted and "cannot be cached" in caplog.text


def test_ranks_that_start_together_build_one_index(tmp_path, cache):
    view = mix(tmp_path)
    waits = [forked(lambda: int(len(TrainingDataset(view).durations) != 60)) for _ in range(6)]
    assert [wait() for wait in waits] == [0] * 6
    assert sorted(name.split("-")[0] for name in os.listdir(cache)) == ["durations", "places"]


def test_what_cannot_be_trained_on_is_refused_at_once(tmp_path):
    out = stored(tmp_path / "out", {"train": spoken([0]), "dev": []})
    unfinished = stored(tmp_path / "half", spoken([0]), spoken([1]), only_buckets=[0])
    for dirs, options, message in [
        (out, {}, "choose a split"),
        (out, {"split": "dev"}, "no rows in the split 'dev'"),
        (out, {"split": "train", "columns": ["txet"]}, r"one of the columns \['id', .*not 'txet'"),
        (out, {"split": "train", "sampling_rate": "16k"}, "sampling_rate must be"),
        (stored(tmp_path / "texts", [{"text": "a"}]), {}, "none of the columns .* is the audio"),
        (unfinished, {}, "not finished: 1"),
        (tmp_path / "nothing", {}, "no output"),
        ([], {}, "expected an output's folder"),
    ]:
        with pytest.raises((SpecError, OutputError), match=message):
            TrainingDataset(dirs, **options)


def test_neither_returnn_nor_datasets_is_imported(tmp_path):
    code = f"""
import sys
from sis_datasets.training import *
data = TrainingDataset({str(mix(tmp_path))!r})
pad([data[index] for index in next(iter(DurationBatches(data, seconds=1)))])
print(sorted({{"returnn", "torch", "datasets", "pandas"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
