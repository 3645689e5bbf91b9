import json
import os
from concurrent.futures import ThreadPoolExecutor

import datasets
import pytest

from sis_datasets import OutputError, SpecError, select, verify
from sis_datasets.choose import Shuffle
from sis_datasets.store import manifest, records
from sis_datasets.views.combine import combine
from support import data
from support.views import corpus, ids_of, prepared, rows_of


def test_one_split_becomes_a_dataset_with_its_bad_rows(tmp_path):
    files = data.write(tmp_path, {f"{name}.jsonl": '{"duration": 1800}\n{oops\n' for name in "abc"})
    splits = {"train": files[:2], "dev": files[2:]}
    out = prepared(tmp_path / "out", splits, "json", concurrent=2, on_error="skip", max_bad_rows=5)
    data.cli("combine", out, "--out", tmp_path / "all", "--split", "train")
    assert len(datasets.load_from_disk(tmp_path / "all")["duration"]) == 2
    at = manifest.read_manifest(tmp_path / "all").splits["train"].at
    assert (at.rows_in, at.bad, at.microseconds) == (4, 2, 3_600_000_000)
    assert [entry["file"] for entry in records.read(tmp_path / "all", "bad")] == files[:2]
    assert len(list(records.read(combine(combine(out, tmp_path / "b"), tmp_path / "c"), "bad"))) == 3
    with pytest.raises(SpecError, match="no split 'test'"):
        combine(out, tmp_path / "none", "test")


def test_a_view_and_a_saved_dataset_come_out_as_plain_rows(tmp_path, caplog):
    raw = corpus(tmp_path / "raw")
    select(raw, Shuffle(0), out=tmp_path / "view", concurrent=2)
    datasets.Dataset.from_dict({"id": ["saved"]}).save_to_disk(tmp_path / "saved")
    combined = combine([tmp_path / "view", raw, tmp_path / "saved"], tmp_path / "all")
    rows = datasets.load_from_disk(combined).to_list()
    assert rows[:-1] == rows_of(tmp_path / "view") + rows_of(raw) and rows[-1]["id"] == "saved"
    assert verify(combined, deep=True).ok and "are copied" in caplog.text


@pytest.mark.parametrize(
    ("other", "words"), [({"rate": 16000}, "sampling rates"), ({"channels": 2}, "channel counts"), ({}, "")]
)
def test_mixed_audio_gets_a_warning(tmp_path, caplog, other, words):
    tars = {"a.tar": data.tar_bytes([("a.wav", data.clip())]), "b.tar": data.tar_bytes([("b.wav", data.clip(**other))])}
    combine(prepared(tmp_path / "out", data.write(tmp_path, tars), "webdataset", concurrent=2), tmp_path / "all")
    assert (f"mixed {words}" in caplog.text) == bool(other)


def test_combines_into_one_place_replace_each_other_whole_and_only_on_request(tmp_path):
    outputs = [corpus(tmp_path / name, name=name, concurrent=count) for name, count in (("a", 2), ("b", 4))]
    place = combine(outputs[0], tmp_path / "place/all")
    (place / "README").write_text("mine")
    with pytest.raises(OutputError, match="holds other rows.*restart"):
        combine(outputs[1], place)
    assert ids_of(combine(outputs[0], place)) == ids_of(outputs[0])
    combine(outputs[1], place, restart=True)
    assert ids_of(place) == ids_of(outputs[1]) and (place / "README").exists()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda out: combine(out, place, restart=True), outputs * 6))
    assert ids_of(place) in map(ids_of, outputs) and verify(place, deep=True).ok
    assert os.listdir(place.parent) == ["all"]
    with pytest.raises(SpecError, match="Choose another folder"):
        combine(place, place)


def test_a_failed_combine_leaves_the_earlier_one(tmp_path):
    first, second = corpus(tmp_path / "a", name="a"), corpus(tmp_path / "b", name="b")
    place = combine(first, tmp_path / "all")
    shards = [out / "dataset_shard_2/data-00000-of-00001.arrow" for out in (first, second)]
    os.replace(shards[0], shards[1])  # of the same size, as after a restart on other data
    with pytest.raises(OutputError, match="dataset_shard_2.*not the shard that was recorded"):
        combine(second, place)
    assert len(json.loads((place / "state.json").read_text())["_data_files"]) == 3 and ids_of(place)[0] == "a0"
