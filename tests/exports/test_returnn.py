"""Targets, and the cases that RETURNN's readers stumble over."""

import datasets
import h5py
import pytest

from sis_datasets import DataError, SpecError, export, verify
from support import data
from support.damage import flip
from support.exports import speech, stored
from support.training import from_hdf, from_ogg_zip, init_dataset, sequences


def row(i):
    return {"id": f"s{i}", "x": [[i + 0.5, 1.0]] * (i + 1), "bpe": [i] * (i % 3), "who": i, "pitch": [i / 4] * 2}


@pytest.fixture
def labelled(tmp_path):
    out = stored(tmp_path / "out", [row(0), row(3)], [], [row(1), row(2)], [row(7)])
    return export(out, "hdf", out=tmp_path / "hdf", column="x", targets={"f0": "pitch", "classes": "bpe", "a": "who"})


def test_targets_are_in_the_buckets_files_and_in_the_master(labelled):
    buckets = sorted(map(str, labelled.parent.glob("bucket_*")))
    assert len(buckets) == 3
    for files in ([str(labelled)], buckets):
        found = sequences(from_hdf(files), "data", "classes", "a", "f0")
        assert {tag: [array.tolist() for array in arrays] for tag, arrays in found.items()} == {
            r["id"]: [r["x"], r["bpe"], [r["who"]], [[value] for value in r["pitch"]]]
            for r in map(row, (0, 1, 2, 3, 7))
        }
        dataset = init_dataset(from_hdf(files))
        assert [dataset.get_data_dim(key) for key in ("data", "classes", "a", "f0")] == [2, 8, 8, 1]
        assert dataset.is_data_sparse("classes") and not dataset.is_data_sparse("f0")


def test_verify_checks_the_targets_too(labelled):
    assert verify(labelled, deep=True).ok
    with h5py.File(labelled.with_name("bucket_2.hdf")) as file:
        offset = file["targets/data/classes"].id.get_offset()
    flip(labelled.with_name("bucket_2.hdf"), offset)
    assert [(p.cause, p.indices) for p in verify(labelled, deep=True).problems] == [("changed bytes", (2, 3))]


def test_the_master_holds_no_time(labelled):
    with h5py.File(labelled) as file:
        assert [h5py.h5g.get_objinfo(file.id, name).mtime for name in (b"inputs", b"targets/data/a")] == [0, 0]


def test_buckets_of_labels_get_one_number_of_classes(tmp_path):
    out = stored(tmp_path / "out", [{"id": "a", "x": [0, 2]}], [{"id": "b", "x": [7]}], [{"id": "c", "x": []}])
    export(out, "hdf", out=tmp_path / "hdf", column="x")
    dataset = init_dataset(from_hdf(sorted(map(str, tmp_path.glob("hdf/bucket_*")))))
    assert (dataset.num_inputs, dataset.get_total_num_seqs()) == (8, 3)


def test_wrong_targets_say_what_is_wrong(tmp_path):
    out = stored(tmp_path / "out", [row(1), row(5)])
    for options, message in [
        ({"targets": {"classes": "BPE"}}, r"targets\['classes'\] must name one of the columns \['id', 'x'"),
        ({"targets": {"classes": "id"}}, "numbers with up to two axes, not string"),
        ({"targets": {"data": "bpe"}}, "not 'data'"),
        ({"targets": {"../x": "bpe"}}, "one word"),
        ({"targets": {"classes": "bpe"}, "target_dims": {"classes": 5}}, "row 1, name 's5'.* outside 0 to dim=5"),
    ]:
        with pytest.raises((SpecError, DataError), match=message):
            export(out, "hdf", out=tmp_path / "hdf", column="x", **options)
    assert not list(tmp_path.glob("hdf/*"))


def test_a_clip_of_one_sample_has_a_duration_that_returnn_parses(tmp_path):
    rows = speech([0, 1])
    rows[0]["audio"]["bytes"] = data.clip(1 / 16_000, 16_000)
    rows[1]["audio"]["bytes"] = data.clip(0.1, 16_000)
    zips = export(stored(tmp_path / "out", rows), "oggzip", out=tmp_path / "zips")
    found = sequences(from_ogg_zip(list(map(str, zips))), "data")
    assert {tag: len(samples) for tag, (samples,) in found.items()} == {"u00": 1, "u01": 1600}


def test_all_splits_of_an_output_state_one_number_of_classes(tmp_path):
    first = {"train": [{"id": "a", "x": [1], "y": 40}], "dev": [{"id": "b", "x": [2], "y": 0}]}
    out = stored(tmp_path / "out", first, {"train": [{"id": "c", "x": [0, 17], "y": 3}], "dev": []})
    for split in ("train", "dev"):
        master = export(out, "hdf", out=tmp_path / split, split=split, column="x", targets={"classes": "y"})
        for file in (master, master.with_name("bucket_0.hdf")):
            dataset = init_dataset({"class": "HDFDataset", "files": [str(file)]})
            assert [dataset.get_data_dim(key) for key in ("data", "classes")] == [18, 41]


def test_a_class_label_states_its_classes_and_must_mean_the_same_in_all_buckets(tmp_path):
    buckets, options = ([{"id": "a", "who": "x"}], [{"id": "b", "who": "y"}]), {"transform_scope": "bucket"}
    own = stored(tmp_path / "own", *buckets, transform=lambda rows: rows.class_encode_column("who"), **options)
    with pytest.raises(DataError, match="labels of 'who' mean other things"):
        export(own, "hdf", out=tmp_path / "hdf", column="who")
    labels = datasets.ClassLabel(names=["x", "y", "z"])
    given = stored(tmp_path / "given", *buckets, transform=lambda rows: rows.cast_column("who", labels))
    with h5py.File(export(given, "hdf", out=tmp_path / "hdf", column="who")) as file:
        assert (file.attrs["inputPattSize"], file["inputs"][...].tolist()) == (3, [0, 1])
