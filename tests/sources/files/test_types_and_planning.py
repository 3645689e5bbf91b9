import gzip
import math

import datasets
import pyarrow as pa
import pytest

from sis_datasets import DataError, SisDatasetsError
from sis_datasets.engine.planning import find_sources
from sis_datasets.spec import make_spec
from support import data


def test_a_map_is_a_list_of_keys_and_values_at_any_depth(read):
    maps = pa.array([[("a", 1)], None, []], pa.map_(pa.string(), pa.int8()))
    content = data.parquet_bytes({"m": maps, "s": pa.StructArray.from_arrays([maps], ["m"])})
    expected = [[{"key": "a", "value": 1}], None, []]
    assert read("parquet", {"a.parquet": content}) == {"m": expected, "s": [{"m": value} for value in expected]}


def test_nan_and_inf_are_numbers_only_beside_numbers(read):
    columns = read("csv", {"a.csv": "snr,word\n1,nan\n-inf,inf\n", "b.csv": "snr,word\nnan,nan\n"})
    assert repr(columns) == repr({"snr": [1.0, -math.inf, math.nan], "word": ["nan", "inf", "nan"]})


@pytest.mark.parametrize("word", ["loud", "3 dB"])
def test_a_word_that_makes_numbers_text_is_pointed_out(read, caplog, capsys, word):
    assert read("csv", {"a.csv": f"id,snr\n007,1\n1,2.5\n2,{word}\n"})["snr"] == ["1", "2.5", word]
    said = caplog.text + capsys.readouterr().err
    assert f"line 4: column 'snr' holds '{word}'" in said and "'id'" not in said


def test_remote_csv_files_get_the_types_of_local_ones(tmp_path, run, serve):
    data.write(tmp_path / "hub", {"a.csv": "id,n\n1,1\n", "b.csv": "id,n\n007,2\n"})
    serve(tmp_path / "hub")
    assert data.table_of(run("lab/corpus") / "dataset").to_pydict() == {"id": ["1", "007"], "n": [1, 2]}


@pytest.mark.parametrize("junk", [b"\n", b"signed by somebody" * 100])
def test_bytes_after_a_tars_end_mark_are_no_damage(read, junk):
    whole = data.tar_bytes([("a.txt", "one")])
    assert read("webdataset", {"a.tar": whole + junk, "b.tar": gzip.compress(whole + junk)})["txt"] == ["one"] * 2
    with pytest.raises(DataError, match="damaged"):
        read("webdataset", {"c.tar": whole + junk + whole})


def test_an_m4a_member_is_audio(tmp_path, run):
    out = run(*data.write(tmp_path, {"a.tar": data.tar_bytes([("a.m4a", "x")])}))
    assert datasets.load_from_disk(str(out / "dataset")).features["m4a"] == datasets.Audio()


GOOD = data.parquet_bytes({"n": [1]})
UNREADABLE = {
    "a pointer": ("parquet", "version https://git-lfs.github.com/spec/v1\n", {}, "git lfs pull"),
    "another format": ("csv", GOOD, {}, "not CSV, but Parquet"),
    "a table as JSON": ("json", "a,b\n1,2\n", {}, "not JSON"),
    "ambiguous": ("csv", "a;b\nx;1,234\n", {}, "decimal="),
    "an option": ("parquet", GOOD, {"delimiter": ","}, "delimiter"),
    "a filter": ("parquet", GOOD, {"filters": [("m", ">", 0)]}, "'m'"),
}


def plan(builder, files, opts, **arguments):
    return find_sources(make_spec(builder, None, load_dataset_opts={"data_files": files, **opts}, **arguments), int)[0]


@pytest.mark.parametrize("on_error", ["fail", "skip"])
@pytest.mark.parametrize("case", UNREADABLE)
def test_planning_fails_on_what_no_task_could_read(tmp_path, case, on_error):
    builder, content, opts, message = UNREADABLE[case]
    with pytest.raises(SisDatasetsError, match=message):
        plan(builder, data.write(tmp_path, {"a.dat": content}), opts, on_error=on_error)


def test_a_damaged_first_file_still_plans_where_bad_rows_are_skipped(tmp_path):
    files = data.write(tmp_path, {"a.parquet": bytes(100), "b.parquet": GOOD})
    assert len(plan("parquet", files, {}, on_error="skip").splits["train"]) == 2
