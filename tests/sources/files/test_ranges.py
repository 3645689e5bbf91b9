"""``balance="even"`` cuts inside files."""

import io
import json

import pyarrow as pa
import pytest

from sis_datasets import DataError, open_dataset
from support import data

COUNT = 2000
TABLE = pa.table({"text": [f"row {n:04d}" for n in range(COUNT)]})
TEXTS = TABLE["text"].to_pylist()


def arrow_bytes(writer):
    with writer(sink := io.BytesIO(), TABLE.schema) as stream:
        stream.write_table(TABLE, 20)
    return sink.getvalue()


FILES = {
    "a.parquet": data.parquet_bytes(TABLE, row_group_size=20),
    "stream.arrow": arrow_bytes(pa.ipc.new_stream),
    "file.arrow": arrow_bytes(pa.ipc.new_file),
    "a.jsonl": "".join(json.dumps({"text": text}) + "\n" for text in TEXTS),
    "a.txt": "\ufeff" + "\r\n".join(TEXTS),
    "a.csv": "Title of it\n\ntext,note\n" + "".join(f'{text},"two\nlines"\n' for text in TEXTS),
}


@pytest.mark.parametrize("name", FILES)
def test_one_file_fills_all_buckets_and_keeps_its_order(tmp_path, run, name):
    out = run(*data.write(tmp_path, {name: FILES[name]}), concurrent=4, balance="even")
    sizes = [data.table_of(out / f"dataset_shard_{bucket}").num_rows for bucket in range(4)]
    assert max(sizes) < 1.1 * min(sizes)
    assert list(open_dataset(out, order="source")["text"]) == TEXTS


def test_a_bad_row_is_named_by_its_line_in_the_whole_file(tmp_path, run):
    (file,) = data.write(tmp_path, {"a.jsonl": FILES["a.jsonl"].replace('"row 1500"', "row")})
    with pytest.raises(DataError, match="a.jsonl, line 1501: not valid JSON"):
        run(file, concurrent=4, balance="even")


def test_a_remote_parquet_file_is_cut_too(tmp_path, run, serve):
    data.write(tmp_path / "hub/lab/corpus", {"a.parquet": data.parquet_bytes(TABLE, row_group_size=500)})
    serve(tmp_path / "hub/lab/corpus")
    out = run("lab/corpus", concurrent=4, balance="even")
    assert [data.table_of(out / f"dataset_shard_{bucket}").num_rows for bucket in range(4)] == [500] * 4
    assert list(open_dataset(out, order="source")["text"]) == TEXTS
