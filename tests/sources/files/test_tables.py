import gzip
import io
import json
import tempfile
import zipfile
from pathlib import Path

import datasets
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sis_datasets import DataError, SpecError, open_dataset, prepare
from sis_datasets.sources.files import text
from support import data
from support.data import parquet_bytes

CLEAN = {"id": ["007", "010"], "text": ["null", 'say "hi", 2021-03-04'], "age": [30, None], "seconds": [3.0, 2.75]}
ROWS = [dict(zip(CLEAN, row)) for row in zip(*CLEAN.values())]
CSV = 'id,text,age,seconds\n007,null,30,3\n010,"say ""hi"", 2021-03-04",,2.75\n'
SEMICOLONS = 'id;text;age;seconds\n007;null;30;3\n010;"say ""hi"", 2021-03-04";;2,75\n'
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def zipped(content):
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
        archive.writestr("inner", content)
    return sink.getvalue()


SAME_AS_CLEAN = {
    "csv": ("csv", CSV, {}),
    "windows": ("csv", "\ufeff" + CSV.replace("\n", "\r\n"), {}),
    "old mac": ("csv", CSV.replace("\n", "\r"), {}),
    "semicolons and decimal commas": ("csv", SEMICOLONS, {}),
    "sep line": ("csv", "sep=;\n" + SEMICOLONS, {}),
    "blank rows": ("csv", "\n" + CSV.replace("\n010", "\n\n,,,\n010") + " \n", {}),
    "title": ("csv", "Speakers of 2021\n\n" + CSV, {}),
    "padded title": ("csv", "Speakers;;;\n" + SEMICOLONS, {}),
    "trailing separators": ("csv", CSV.replace("\n", ",\n"), {}),
    "tabs with bare quotes": (
        "csv",
        'id\ttext\tage\tseconds\n007\tnull\t30\t3\n010\tsay "hi", 2021-03-04\t\t2.75\n',
        {},
    ),
    "spaces after commas": (
        "csv",
        'id, text, age, seconds\n007, null, 30, 3\n010, "say ""hi"", 2021-03-04", , 2.75\n',
        {},
    ),
    "skiprows": ("csv", "a,b,c,d\n" + CSV, {"skiprows": 1}),
    "names": ("csv", CSV.partition("\n")[2], {"column_names": list(CLEAN)}),
    "na_values": ("csv", CSV.replace(",,", ",-,"), {"na_values": ["-"]}),
    "encoding": ("csv", CSV.encode("utf-16"), {"encoding": "utf-16"}),
    "zip": ("csv", zipped(CSV), {}),
    "json lines": ("json", "\ufeff" + LINES.replace("\n", "\r\n\r\n"), {}),
    "gzip": ("json", gzip.compress(LINES.encode()), {}),
    "array": ("json", "\ufeff" + json.dumps(ROWS, indent=2), {}),
    "indented objects": ("json", "".join(json.dumps(row, indent=1) for row in ROWS), {}),
    "field": ("json", json.dumps({"version": 1, "data": ROWS}), {"field": "data"}),
    "filters": (
        "parquet",
        parquet_bytes({k: [*v, v[0]] for k, v in CLEAN.items()} | {"keep": [1, 1, 0]}),
        {"filters": [("keep", "==", 1)], "columns": list(CLEAN)},
    ),
}


@pytest.mark.parametrize("case", SAME_AS_CLEAN)
def test_a_file_as_people_save_it_gives_the_clean_result(read, case):
    builder, content, options = SAME_AS_CLEAN[case]
    assert repr(read(builder, {"a[1].dat": content}, **options)) == repr(CLEAN)


OPEN_QUOTE = 'path\tsentence\na\t"Come in.\nb\tShut it."\nc\tNo.\n'
REFUSED = {
    "quotes that may join lines": ("csv", OPEN_QUOTE, "line 2.*quoting=3"),
    "cut inside a quote": ("csv", 'a,b\n1,"cut', "line 2.*quote"),
    "short row": ("csv", "a,b\n1,2\n3\n", "line 3.*1 cells"),
    "two separators": ("csv", "a,b;c\n1,2;3\n", "Set delimiter="),
    "thousands or decimals": ("csv", "a;b\nx;1,234\n", "decimal="),
    "thousands by points": ("csv", "a;b\nx;30\ny;1.200\n", "'b'.*thousands="),
    "thousands by commas": ("csv", 'a,b\nx,3.5\ny,"1,234.5"\n', "'b'.*thousands="),
    "thousands by spaces": ("csv", "a;b\nx;3,5\ny;1\u202f234,5\n", "'b'.*thousands="),
    "two header rows": ("csv", "Clip,,Votes\npath,text,up\na,b,1\n", "skiprows=1"),
    "title or single column": ("csv", "text\nhello, world\nbye, now\n", "skiprows"),
    "utf-16": ("csv", CSV.encode("utf-16"), "encoding="),
    "latin-1": ("text", "ok\nnäh\n".encode("latin-1"), "line 2.*encoding="),
    "cut line": ("json", LINES[:-9], "2.*not valid JSON"),
    "cut array": ("json", json.dumps(ROWS)[:-1], "cut off"),
    "repeated key": ("json", '{"a": 1, "a": 2}', "'a' occurs twice"),
    "rounded number": ("json", '{"a": 9007199254740993}\n{"a": 0.5}', "'a'"),
    "conflict within": ("json", '{"a": {"b": 1}}\n{"a": {"b": "x"}}', "'a.b' is int64 and also string"),
    "cut parquet": ("parquet", parquet_bytes(CLEAN)[:-9], "magic"),
    "page checksum": (
        "parquet",
        parquet_bytes({"a": ["left"]}, compression="none", write_statistics=False, write_page_checksum=True).replace(
            b"left", b"loft"
        ),
        "checksum",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_an_ambiguous_or_damaged_file_is_named_with_the_cause(read, case):
    builder, content, message = REFUSED[case]
    with pytest.raises(DataError, match=f"a.dat.*{message}"):
        read(builder, {"a.dat": content})


def test_an_ambiguous_file_is_not_skipped(read):
    with pytest.raises(DataError, match="quoting=3"):
        read("csv", {"a.tsv": OPEN_QUOTE}, on_error="skip")


def test_grouped_numbers_are_read_as_told(read):
    content = "n;x;t\n1.200;1.234,5;a.b\n"
    assert read("csv", {"a.csv": content}, thousands=".", decimal=",") == {"n": [1200], "x": [1234.5], "t": ["a.b"]}
    assert read("csv", {"a.csv": content}, thousands="") == {"n": [1.2], "x": ["1.234,5"], "t": ["a.b"]}
    assert read("csv", {"a.csv": 'x,list\n1.200,"1,2"\n'}) == {"x": [1.2], "list": ["1,2"]}


def test_common_voices_quotes(read):
    assert read("csv", {"a.tsv": OPEN_QUOTE}, quoting=3)["sentence"] == ['"Come in.', 'Shut it."', "No."]
    assert read("csv", {"b.tsv": 'path\tsentence\na\t"Hi," she said.\n'})["sentence"] == ['"Hi," she said.']


def test_a_csv_column_that_is_text_anywhere_is_text_everywhere(read):
    files = {"a.csv": "id,n\n" + "1,1\n" * 70_000, "b.csv": "ID,n\n007,12345678901234567890\n", "c.csv": ""}
    columns = read("csv", files)
    assert (columns["id"][-2:], columns["n"][-2:]) == (["1", "007"], ["1", "12345678901234567890"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["a", "b", "", "c"]),
        ({"sample_by": "paragraph"}, ["a\nb", "c"]),
        ({"sample_by": "document"}, ["a\nb\n\nc"]),
        ({"keep_linebreaks": True}, ["a\n", "b\n", "\n", "c"]),
    ],
)
def test_text(read, options, expected):
    assert read("text", {"a.txt": "\ufeffa\r\nb\r\n\r\nc", "b.txt": ""}, **options) == {"text": expected}


def test_a_line_past_the_limit_is_refused(read):
    with pytest.raises(DataError, match="line 2 is longer"):
        read("text", {"a.txt": gzip.compress(b"ok\n") + gzip.compress(b"x" * (1 << 20)) * (text.MAX_LINE >> 18)})


@pytest.mark.parametrize("step", [1, -1])
def test_types_widen_over_files_in_any_order(tmp_path, run, step):
    tables = [
        {"a": pa.array([1], pa.int8()), "s": [{"x": None}]},
        {"a": pa.array([], pa.string())},
        {"a": np.float32([0.5]), "s": [{"x": [1]}]},
        {"s": [{"y": "t"}], "late": [True]},
    ]
    files = data.write(tmp_path, {f"{i}.parquet": parquet_bytes(t) for i, t in enumerate(tables)})
    rows = data.table_of(run("parquet", files[::step], max_shard_size=1) / "dataset").to_pylist()[::step]
    assert rows == [
        {"a": 1.0, "s": {"x": None, "y": None}, "late": None},
        {"a": 0.5, "s": {"x": [1], "y": None}, "late": None},
        {"a": None, "s": {"x": None, "y": "t"}, "late": True},
    ]


def test_a_conflict_names_both_files_even_under_skip(read):
    files = {
        "a.jsonl": '{"m": {"n": null}}',
        "b.jsonl": '{"m": {"n": 12}}',
        "c.jsonl": '{"m": {"k": 1}}',
        "d.jsonl": '{"m": {"n": "007"}}',
    }
    with pytest.raises(DataError, match=r"'m.n'.*b.jsonl, the second in .*d.jsonl"):
        read("json", files, on_error="skip")


def test_an_arrow_stream_cut_between_batches_is_an_error(read):
    with pa.ipc.new_stream(sink := io.BytesIO(), pa.table(CLEAN).schema) as writer:
        writer.write_table(pa.table(CLEAN))
    assert read("arrow", {"a.arrow": sink.getvalue()}) == CLEAN
    with pytest.raises(DataError, match="b.arrow.*no end mark"):
        read("arrow", {"b.arrow": sink.getvalue()[:-8]})


def test_a_column_of_more_than_two_gigabytes(tmp_path, run):
    blobs = pa.DictionaryArray.from_arrays(np.zeros(2200, np.int32), pa.array([bytes(1 << 20)]))
    files = data.write(tmp_path, {"a.parquet": parquet_bytes({"blob": blobs}, store_schema=False)})
    out = run(
        "parquet",
        files,
        map_func=lambda b: {"n": list(map(len, b["blob"]))},
        map_opts={"batched": True, "remove_columns": "blob"},
    )
    assert sum(open_dataset(out)["n"]) == 2200 << 20


words = st.text(
    st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="\ufeff") | st.sampled_from('",;'), max_size=8
).map("w".__add__)
tables = st.lists(
    st.fixed_dictionaries(
        {
            "s": words,
            "n": st.none() | st.integers(-(10**17), 10**17),
            "f": st.floats(-1e300, 1e300).filter(lambda f: f % 1),
            "b": st.booleans(),
        }
    ),
    min_size=1,
    max_size=8,
)


@settings(max_examples=25)
@given(tables)
def test_random_tables_round_trip(rows):
    pyarrow.csv.write_csv(pa.Table.from_pylist(rows), sink := io.BytesIO())
    files = {
        "a.csv": sink.getvalue(),
        "a.jsonl": "\n".join(map(json.dumps, rows)),
        "a.parquet": parquet_bytes(pa.Table.from_pylist(rows)),
    }
    with tempfile.TemporaryDirectory() as folder:
        for file in data.write(Path(folder), files):
            assert open_dataset(prepare(file, out=f"{file}.out")[0], "train").to_list() == rows, file


def test_each_bucket_of_an_audio_folder_gets_its_own_metadata_rows(tmp_path, run):
    clips = {f"in/clips/{i}.wav": data.clip(seed=i) for i in range(5)}
    data.write(
        tmp_path,
        {**clips, "in/metadata.csv": "file_name;text\n" + "".join(f"clips\\{i}.wav;00{i}\n" for i in (4, 3, 9, 1, 0))},
    )
    with pytest.raises(DataError, match="clips/9.wav"):
        run(tmp_path / "in", concurrent=2)
    out = run("audiofolder", opts={"data_dir": tmp_path / "in"}, concurrent=2, on_error="skip", max_bad_rows=1)
    assert data.table_of(out / "dataset_shard_1").to_pylist() == [
        {"audio": {"bytes": data.clip(seed=i), "path": f"{i}.wav"}, "text": f"00{i}"} for i in (3, 1)
    ]
    assert open_dataset(out).features["audio"] == datasets.Audio()


def test_folders_become_labels_and_metadata_may_name_several_files(tmp_path, run):
    data.write(tmp_path, {"in/no/a.wav": b"1", "in/yes/b.WAV": b"2"})
    assert open_dataset(run(tmp_path / "in")).features["label"] == datasets.ClassLabel(names=["no", "yes"])
    data.write(tmp_path, {"in/metadata.jsonl": '{"clean_file_name": "no/a.wav", "noise_file_names": ["yes/b.WAV"]}'})
    assert data.table_of(run(tmp_path / "in") / "dataset").to_pylist() == [
        {"clean": {"bytes": b"1", "path": "a.wav"}, "noise": [{"bytes": b"2", "path": "b.WAV"}]}
    ]


def test_other_builders_go_through_datasets(tmp_path, run):
    files = data.write(tmp_path, {"a[1].h5": b"", "b.h5": b""})
    for number, path in enumerate(files):
        with h5py.File(path, "w") as file:
            file["n"] = np.arange(150) + 150 * number
    assert list(open_dataset(run("hdf5", files, concurrent=2))["n"]) == list(range(300))
    with pytest.raises(SpecError, match="typo"):
        run("hdf5", files, opts={"typo": 1})
    with zipfile.ZipFile(data.write(tmp_path, {"zips/all.zip": b""})[0], "w") as archive:
        archive.writestr("a.csv", "n\n1\n")
        archive.writestr("b.csv", "n\n2\n")
    assert list(open_dataset(run(tmp_path / "zips"))["n"]) == [1, 2]


@pytest.mark.parametrize(("name", "content", "columns"), [("a.jsonl", "", []), ("a.csv", "id,text\n", ["id", "text"])])
def test_a_source_without_rows_loads(tmp_path, run, name, content, columns):
    result = datasets.load_from_disk(str(run(*data.write(tmp_path, {name: content})) / "dataset"))
    assert (len(result), result.column_names) == (0, columns)


@pytest.mark.parametrize("above", ["\n" * 500, ";\r\n" * 2000, "A title\n" + "\n" * 500])
def test_any_number_of_empty_rows_may_stand_above_the_header(tmp_path, run, above):
    out = run("csv", data.write(tmp_path, {"a.csv": f"{above}id;text\n1;a\n2;b\n"}))
    assert data.table_of(out / "dataset").to_pydict() == {"id": [1, 2], "text": ["a", "b"]}


def test_parquet_views_become_their_plain_types(tmp_path, run):
    columns = {"text": pa.array(["a", None], pa.string_view()), "blob": pa.array([b"b" * 30, b""], pa.binary_view())}
    out = run("parquet", data.write(tmp_path, {"a.parquet": parquet_bytes(columns)}))
    assert data.table_of(out / "dataset").to_pydict() == {"text": ["a", None], "blob": [b"b" * 30, b""]}
