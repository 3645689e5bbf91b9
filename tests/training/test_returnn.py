"""The real RETURNN reads an output, and gets what it gets from the zips."""

import os
import pickle
import runpy
import shutil
from collections import Counter

import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from returnn.datasets import Dataset, init_dataset

from sis_datasets import DataError, FunctionError, OutputError, SpecError, export, select
from sis_datasets.choose import HoldOut
from sis_datasets.training import returnn_dataset, sub_epochs
from support import data
from support.corpora import in_buckets, mix, spoken
from support.damage import flip
from support.exports import stored

BYTES = {"class": "Utf8ByteTargets"}
EXAMPLES = runpy.run_path(str(data.ROOT / "examples/training/returnn_datasets.py"))


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    """120 rows in 16 shards. Its zips lie beside it."""
    out = mix(tmp_path_factory.mktemp("mix"), rows=40, buckets=8)
    export(out, "oggzip", out=out.with_name("zips"), corpus_name="c")
    return out


@pytest.fixture
def copies(tmp_path, monkeypatch):
    monkeypatch.setenv("RETURNN_FILE_CACHE_OPTS", f'{{"cache_directory": "{tmp_path}/node"}}')
    return lambda: [path for path in tmp_path.glob("node/**/*.arrow") if b"OggS" in path.read_bytes()]


def read(dataset, epoch=1, **order):
    """Each sequence's tag and values."""
    dataset = init_dataset(dataset) if isinstance(dataset, dict) else dataset
    dataset.init_seq_order(epoch, **order)
    found = []
    while dataset.is_less_than_num_seqs(at := len(found)):
        dataset.load_seqs(at, at + 1)
        values = {key: dataset.get_data(at, key) for key in dataset.get_data_keys()}
        found.append((dataset.get_tag(at), {key: (str(v.dtype), v.tolist()) for key, v in values.items()}))
    dataset.finish_epoch(free_resources=True)
    return found


def tags(dataset, epoch):
    dataset.init_seq_order(epoch)
    return list(map(dataset.get_tag, range(dataset.num_seqs)))


def both(view, **options):
    ours = returnn_dataset(view, corpus_name="c", **{"targets": BYTES, **options})
    zips = {"class": "OggZipDataset", "path": sorted(map(str, view.with_name("zips").glob("*.zip")))}
    return ours, zips | {key: value for key, value in ours.items() if key not in ("class", "dirs", "corpus_name")}


def noisy(*, audio, random_state, **_):
    return audio + random_state.uniform()


def energies(*, audio, **_):
    return np.square(audio[:800]).reshape(-1, 40).astype("float32")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"audio": None, "seq_ordering": "reverse"},
        {"targets": None, "seq_ordering": "sorted", "audio": {"features": "raw", "peak_normalization": False}},
        {"seq_ordering": "laplace:.10", "audio": {"features": "raw", "pre_process": noisy, "sample_rate": 8000}},
        {"seq_ordering": "random:2", "audio": {"features": energies}, "random_seed_offset": 5, "repeat_epoch": 2},
        {"seq_ordering": lambda epoch, **_: "sort_bin_shuffle:4", "fixed_random_seed": 3},
        {"fixed_random_subset": 0.3, "seq_ordering": "sorted_reverse", "targets_post_process": str.upper},
        {"fixed_random_subset": 7, "fixed_random_subset_seed": 1, "zip_audio_files_have_name_as_prefix": True},
        {"epoch_wise_filter": {(3, 3): {"max_mean_len": 20}}, "unique_seq_tags": True},
        {"seq_ordering": "random_sample", "unique_seq_tags": True},
    ],
)
def test_tags_values_and_order_equal_those_of_the_zips(view, options):
    ours, zips = map(init_dataset, both(view, **options))
    assert read(ours, 3) == (wanted := read(zips, 3)) and len(wanted) > 5
    assert (ours.get_all_tags(), ours.get_total_num_seqs()) == (zips.get_all_tags(), zips.get_total_num_seqs())
    assert (ours.num_inputs, ours.num_outputs, ours.labels) == (zips.num_inputs, zips.num_outputs, zips.labels)
    assert ours.get_data_keys() == zips.get_data_keys()
    for method in ("get_data_dim", "get_data_dtype", "get_data_shape", "is_data_sparse"):
        assert [*map(getattr(ours, method), ours.get_data_keys())] == [
            *map(getattr(zips, method), zips.get_data_keys())
        ]
    assert ours.get_corpus_seq(4).features["raw"] == zips.get_corpus_seq(4).features["raw"]


def test_lists_of_tags_choose_and_order_the_sequences(view, tmp_path):
    ours, zips = both(view)
    chosen = init_dataset(zips).get_all_tags()[::-7]
    assert read(ours, seq_list=chosen) == read(zips, seq_list=chosen) == read(ours, seq_order=range(119, -1, -7))
    (tmp_path / "tags").write_text("\n".join([*chosen, "another"]))
    (tmp_path / "lengths").write_text(repr({tag: -at for at, tag in enumerate(init_dataset(zips).get_all_tags())}))
    lengths = {"seq_order_seq_lens_file": str(tmp_path / "lengths"), "seq_ordering": "sorted"}
    for option in ("seq_list_filter_file", "segment_file"):
        options = {option: str(tmp_path / "tags"), **lengths}
        assert read(ours | options) == read(zips | options) == read(ours, seq_list=chosen)
        with pytest.raises(SpecError, match=f"{option} has none of the tags.* corpus_name"):
            read(returnn_dataset(view, **options))
    with pytest.raises(SpecError, match="no row has the tag 'another'"):
        read(ours, seq_list=["another"])


@pytest.mark.parametrize("ordering", ["laplace:.5", "random", "sorted", "default"])
def test_sub_epochs_and_gpus_get_each_row_once_and_like_hours(tmp_path, ordering):
    rng = np.random.default_rng(0)
    seconds = {f"u{i}": float(rng.lognormal(1 + i // 2000, 0.5)) for i in range(6000)}
    rows = [{"id": tag, "text": "", "duration": duration} for tag, duration in seconds.items()]
    options = returnn_dataset(
        in_buckets(tmp_path / "out", rows, 3), audio=None, partition_epoch=8, seq_ordering=ordering
    )
    gpus = [init_dataset(options | {"_num_shards": 2, "_shard_index": gpu}) for gpu in range(2)]
    first, second = ([tags(gpu, epoch) for epoch in epochs for gpu in gpus] for epochs in (range(1, 9), range(9, 17)))
    for parts in (first, second):
        assert Counter(tag for part in parts for tag in part) == Counter(seconds.keys())
        hours = [sum(map(seconds.get, part)) for part in parts]
        assert max(hours) < 1.05 * min(hours)
        assert all(abs(len(one) - len(other)) <= 1 for one, other in zip(parts[::2], parts[1::2]))
    assert (first == second) == (ordering in ("sorted", "default"))


@given(st.lists(st.floats(0.01, 1000), min_size=1, max_size=30), st.data())
def test_no_sub_epoch_is_empty(seconds, drawn):
    count = drawn.draw(st.integers(1, len(seconds)))
    parts = [range(len(seconds))[sub_epochs.stretch(np.array(seconds), number, count)] for number in range(count)]
    assert all(parts) and [row for part in parts for row in part] == list(range(len(seconds)))


@given(st.lists(st.floats(0.01, 1000), max_size=30), st.integers(1, 7))
def test_no_share_is_larger_than_one_before_it(seconds, count):
    shares = [own[own >= 0].tolist() for own in sub_epochs.dealt(np.array(seconds), count, np.random.RandomState(0)).T]
    assert sorted(sum(shares, [])) == list(range(len(seconds)))
    assert list(map(len, shares)) == [len(seconds[number::count]) for number in range(count)]


@pytest.mark.parametrize("partition_epoch", [1, 2])
def test_each_gpu_keeps_the_bins_of_laplace_and_meets_the_others_lengths(tmp_path, partition_epoch):
    seconds = np.random.default_rng(0).uniform(1, 20, 8000)
    out = in_buckets(tmp_path / "out", [{"id": i, "text": "", "duration": each} for i, each in enumerate(seconds)])
    options = returnn_dataset(out, audio=None, seq_ordering="laplace:.100", partition_epoch=partition_epoch)
    gpus = [init_dataset(options | {"_num_shards": 8, "_shard_index": gpu}) for gpu in (0, 7)]
    first, last = (seconds[list(map(int, tags(gpu, 1)))] for gpu in gpus)
    assert np.abs(np.diff(first)).mean() < 0.25  # 19 s over a bin's 100 rows
    assert first.sum() == pytest.approx(last.sum(), rel=0.01)
    assert np.abs(first[:400] - last[:400]).mean() < 0.25
    assert len(set(tags(gpus[0], 1)) & set(tags(gpus[0], 3))) < len(first) / 4


@pytest.mark.parametrize("ordering", ["sort_bin_shuffle:5", "laplace:5", "random", "default_every_n:1"])
def test_more_gpus_than_rows_still_get_each_row_once(tmp_path, ordering):
    options = returnn_dataset(stored(tmp_path / "out", spoken(range(3))), seq_ordering=ordering, _num_shards=4)
    found = [tags(init_dataset(options | {"_shard_index": gpu}), 1) for gpu in range(4)]
    assert sorted(found) == [[], ["u0"], ["u1"], ["u2"]]


def test_a_sub_epoch_has_the_mix_and_fetches_only_its_few_shards(view, tmp_path, copies):
    ours, zips = both(view, seq_ordering="laplace:.5")
    wanted, dataset = dict(read(zips)), init_dataset(ours | {"partition_epoch": 8, "use_file_cache": True})
    for epoch in range(1, 9):
        shutil.rmtree(tmp_path / "node", ignore_errors=True)
        found = dict(read(dataset, epoch))
        assert found == {tag: wanted.pop(tag) for tag in found}
        texts = [values["raw"][1].split() for values in found.values()]
        assert 3 <= sum(corpus == "b" for corpus, _, _ in texts) <= 7
        assert len(copies()) == len({(corpus, int(number) // 5) for corpus, _, number in texts}) <= 8
    assert not wanted


def test_each_of_several_listed_outputs_has_its_share_of_a_sub_epoch(tmp_path):
    outs = [stored(tmp_path / name, [{"id": f"{name}{i}", "text": "x"} for i in range(40)]) for name in "ab"]
    dataset = init_dataset(returnn_dataset(outs, audio=None, partition_epoch=4, seq_ordering="random"))
    assert [Counter(tag[0] for tag in tags(dataset, epoch)) for epoch in range(1, 5)] == [{"a": 10, "b": 10}] * 4


def test_a_damaged_copy_is_noticed_and_the_output_itself_is_read(tmp_path, copies, caplog):
    out = stored(tmp_path / "out", rows := spoken(range(40)))
    dataset = init_dataset(returnn_dataset(out, use_file_cache=True))
    assert len(wanted := read(dataset)) == 40 and list(tmp_path.glob("node/**/.block-hashes/*"))
    (copy,) = copies()
    flip(copy, copy.read_bytes().index(rows[20]["audio"]["bytes"]) + 100)
    assert read(dataset) == wanted and f"Delete the copy: {copy} is damaged" in caplog.text


def test_the_cache_manager_is_asked_for_each_shard(tmp_path, monkeypatch):
    script = f'#!/bin/sh\ncp "$1" {tmp_path}/copy.arrow; echo {tmp_path}/copy.arrow\n'
    os.chmod(data.write(tmp_path / "bin", {"cf": script})[0], 0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    assert len(read(returnn_dataset(stored(tmp_path / "out", spoken([1, 2])), use_cache_manager=True))) == 2
    assert (tmp_path / "copy.arrow").exists()


def test_sorting_and_tags_read_no_audio(tmp_path):
    rows = [{**row, "audio": {"bytes": b"no audio"}} for row in spoken(range(9))]
    dataset = init_dataset(returnn_dataset(stored(tmp_path / "out", rows), seq_ordering="sorted"))
    assert tags(dataset, 1) == [row["id"] for row in sorted(rows, key=lambda row: row["duration"])]
    assert dataset.get_estimated_seq_length(0) == 10


@pytest.mark.parametrize("method", ["seq_order", "dedicated"])
def test_several_workers_give_the_sub_epoch_of_one(view, method, copies):
    options = EXAMPLES["train"](view, BYTES, partition_epoch=3) | {"sharding_method": method}
    found, wanted = read(options, 2), read(options["dataset"], 2)
    assert dict(found) == dict(wanted) and len(found) == len(wanted) > 30
    assert found == wanted or method == "dedicated"


@pytest.mark.parametrize("control", ["audio", "alignments", None])
def test_a_meta_dataset_joins_it_with_hdf_files(view, tmp_path, control):
    master = export(view, "hdf", out=tmp_path / "hdf", column="labels")
    options = EXAMPLES["with_alignments"](view, [str(master)]) | {"seq_order_control_dataset": control}
    labelled = returnn_dataset(view, text_column="labels", audio=EXAMPLES["AUDIO"])
    options = pickle.loads(pickle.dumps(init_dataset(options)))  # as for the worker of RETURNN's loader
    lists = [
        {tag: [values[key][1] for key in ("data", "classes")] for tag, values in read(o)} for o in (options, labelled)
    ]
    assert lists[0] == lists[1] and len(lists[0]) == 120


def test_the_dev_example_is_sorted_and_has_the_segments_names(view, tmp_path):
    select(view.with_name("a"), [HoldOut({"dev": 0.001})], out=tmp_path / "parts")
    found = read(EXAMPLES["dev"](tmp_path / "parts", BYTES))
    names = export(tmp_path / "parts", "segments", out=tmp_path / "names", split="dev", corpus_name="corpus")
    assert sorted(dict(found)) == sorted(data.lines_in(names))
    assert (lengths := [len(values["data"][1]) for _, values in found]) == sorted(lengths)


def test_a_pickled_dataset_keeps_its_options_and_refuses_other_rows(view, tmp_path):
    dataset = init_dataset(both(view, seq_ordering="random", partition_epoch=2, fixed_random_subset=50)[0])
    assert read(pickle.loads(pickle.dumps(dataset)), 2) == read(dataset, 2)
    # RETURNN takes an attribute `_x` for the argument `x`, so none of ours may be called as one of its own.
    dataset.init_seq_order(1)
    dataset.load_seqs(0, 1)
    own = Dataset(name=dataset.name, seq_ordering="random", partition_epoch=2, random_seed_offset=0).__reduce__()[1][1]
    assert dataset.__reduce__()[1][1].items() >= own.items()
    pickled = pickle.dumps(init_dataset(returnn_dataset(stored(tmp_path / "out", spoken([1])))))
    stored(tmp_path / "out", spoken([2]), restart=True)
    with pytest.raises(OutputError, match="other rows"):
        pickle.loads(pickled)


def test_a_column_of_labels_is_the_target_with_the_classes_of_all_splits(tmp_path):
    splits = {
        "train": [{"id": "a", "x": [1, 2], "y": 1}, {"id": "b", "x": [], "y": 0}],
        "dev": [{"id": "c", "x": [40], "y": 0}],
    }
    labels = datasets.ClassLabel(names=["no", "yes", "maybe"])
    out = stored(tmp_path / "out", splits, transform=lambda rows: rows.cast_column("y", labels))
    for options, dim, wanted in [
        ({"text_column": "x"}, 41, [[1, 2], []]),
        ({"text_column": "x", "target_dim": 3}, 3, [[1, 2], []]),
        ({"text_column": "x", "targets": BYTES}, 256, [[1, 2], []]),
        ({"text_column": "y"}, 3, [[1], [0]]),
    ]:
        dataset = init_dataset(returnn_dataset(out, split="train", audio=None, **options))
        assert [values for _, values in read(dataset)] == [{"classes": ("int32", each)} for each in wanted]
        assert dataset.get_data_dim("classes") == dim and dataset.is_data_sparse("classes")
    assert dataset.labels["classes"] == labels.names
    with pytest.raises(SpecError, match="start or end symbols would be lost"):
        read(returnn_dataset(out, split="dev", audio=None, text_column="x", targets=BYTES | {"seq_postfix": [0]}))
    with pytest.raises(DataError, match="labels run from 8589934593"):
        read(returnn_dataset(stored(tmp_path / "large", [{"id": "a", "x": 2**33 + 1}]), audio=None, text_column="x"))
    with pytest.raises(DataError, match="name 'c': its labels run from 40 to 40, and there are 3 classes"):
        read(returnn_dataset(out, split="dev", audio=None, text_column="x", target_dim=3))


def test_texts_alone_sort_by_their_length_and_audio_alone_has_one_key(tmp_path):
    texts = in_buckets(tmp_path / "texts", [{"id": i, "text": "x" * (i * 29 % 31)} for i in range(31)])
    found = read(returnn_dataset(texts, audio=None, targets=BYTES, seq_ordering="sorted"))
    assert [len(values["classes"][1]) for _, values in found] == list(range(31))
    audio = stored(tmp_path / "audio", [{"id": "a", "audio": spoken([0])[0]["audio"]}])
    assert [(tag, list(values)) for tag, values in read(returnn_dataset(audio))] == [("a", ["data"])]


def test_channels_and_rates_are_stated_or_refused(tmp_path):
    stereo = stored(tmp_path / "stereo", spoken([0], channels=2))
    with pytest.raises(DataError, match=r"'u0': its audio has 2 channels.*Transcode\(num_channels"):
        read(returnn_dataset(stereo))
    ((_, values),) = read(returnn_dataset(stereo, audio={"features": "raw", "num_channels": 2}))
    assert np.shape(values["data"][1]) == (800, 2, 1)
    mixed = stored(tmp_path / "mixed", spoken([0]) + spoken([40], rate=16_000))
    with pytest.raises(DataError, match=r"'u40': the audio has mixed sampling rates.*audio\['sample_rate'\]"):
        read(returnn_dataset(mixed))
    found = read(returnn_dataset(mixed, audio={"features": "raw", "sample_rate": 16_000}))
    assert [len(values["data"][1]) for _, values in found] == [1600, 1600]


def test_a_repeated_tag_and_a_null_text_are_told_before_the_first_step(tmp_path):
    rows = spoken(range(9))
    for last, message in [
        (rows[0], "index 9: .*name 'u0': its name is repeated from index 0"),
        ({**rows[0], "id": "z", "text": None}, "index 9: .*name 'z': its text is null"),
    ]:
        out = stored(tmp_path / "out", [*rows, last], restart=True)
        with pytest.raises(DataError, match=message):
            init_dataset(returnn_dataset(out, partition_epoch=3)).init_seq_order(1)
    without_texts = pickle.loads(pickle.dumps(init_dataset(returnn_dataset(out, text_column=False))))
    assert [list(values) for _, values in read(without_texts)] == [["data"]] * 10
    (tmp_path / "tags").write_text("u1\nu2\n")
    assert len(read(returnn_dataset(out, seq_list_filter_file=str(tmp_path / "tags")))) == 2


def test_wrong_options_say_what_is_wrong(tmp_path):
    out = stored(tmp_path / "out", spoken(range(2)))
    letters = {"class": "CharacterTargets", "vocab_file": None, "labels": ["u"], "unknown_label": None}
    for options, message in [
        ({"partition_epoch": 3}, "2 sequences cannot fill partition_epoch=3"),
        ({"text_column": "bpe"}, r"text_column must name one of the columns \['id'"),
        ({"text_column": "duration"}, "must hold text or whole numbers"),
        ({"targets": "labels"}, "A column of labels goes into text_column"),
        ({"target_dim": 5}, "'text' holds text"),
        ({"audio": {"features": "raw_ogg"}}, "ExportOggZipJob"),
        ({"path": "a.zip"}, "Leave `path` and `class` out"),
        ({"targets": letters}, "name 'u0': labelling its text 'u ünï 0' has raised KeyError"),
    ]:
        with pytest.raises((SpecError, FunctionError), match=message):
            read(returnn_dataset(out, **options))
