"""Small files that other processes read give the bytes of those that the task reads itself."""

import json
import os
import signal

import pytest

from sis_datasets import DataError
from sis_datasets.sources import chunks
from sis_datasets.sources import packing as apart
from support import data, functions

WRITERS = {
    "parquet": lambda rows: data.parquet_bytes({name: [row[name] for row in rows] for name in rows[0]}),
    "json": lambda rows: "".join(json.dumps(row) + "\n" for row in rows),
    "csv": lambda rows: "\n".join(",".join(map(str, line)) for line in [rows[0], *(row.values() for row in rows)]),
    "webdataset": lambda rows: data.tar_bytes([(f"{row['id']}.{k}", str(v)) for row in rows for k, v in row.items()]),
}


@pytest.fixture(autouse=True)
def unpacked(monkeypatch):
    """The numbers of the items that came from a reader."""
    found, real = [], apart.Packed.chunks

    def noting(self, items, at):
        result = real(self, items, at)
        found.extend(chunk.start.file for chunk in result)
        return result

    monkeypatch.setattr(chunks, "_MANY_FILES", 10)
    monkeypatch.setattr(apart, "_GROUP_FILES", 8)
    monkeypatch.setattr(apart.Packed, "chunks", noting)
    return found


def small_files(folder, builder):
    """One has many rows, one is damaged, and the last have a further column."""
    contents = {}
    for n in range(60):
        more = {"late": 0.5} if n > 54 else {}
        rows = [{"id": 1000 * n + i, "text": "x" * (n + 1), **more} for i in range(200 if n == 20 else 1 + n % 3)]
        contents[f"{n:02d}"] = b"\x1f\x8b\x08 damaged" if n == 35 else WRITERS[builder](rows)
    return data.write(folder, contents)


@pytest.mark.parametrize("builder", WRITERS)
@pytest.mark.parametrize("arguments", [{}, {"map_func": functions.slow_batch, "map_opts": {"batched": True}}])
def test_the_bytes_and_bad_rows_are_the_same(tmp_path, run, unpacked, builder, arguments):
    files = small_files(tmp_path / "in", builder)
    arguments = {"on_error": "skip", "max_bad_rows": 0.5, "max_shard_size": 20_000, "concurrent": 2, **arguments}
    alone = run(builder, files, num_proc=1, **arguments)
    assert not unpacked
    shared = run(builder, files, **arguments)
    assert len(unpacked) >= 8 and 35 not in unpacked and data.shards_of(shared) == data.shards_of(alone)
    for name in ("stats.json", "dataset_shard_1/bad_rows.jsonl"):
        assert (shared / name).read_text() == (alone / name).read_text()


def test_a_damaged_file_is_named_and_the_rerun_goes_on(tmp_path, run):
    files = small_files(tmp_path / "in", "parquet")
    with pytest.raises(DataError, match="in/35"):
        run("parquet", files, out=tmp_path / "out")
    for n in (35, 42):
        data.write(tmp_path / "in", {str(n): WRITERS["parquet"]([{"id": -n, "text": "new"}])})
    assert data.shards_of(run("parquet", files, out=tmp_path / "out")) == data.shards_of(run("parquet", files))


def test_a_reader_that_is_killed_changes_no_byte(tmp_path, run, monkeypatch):
    files, real = data.numbered_parquet(tmp_path, 30, 2), chunks.Chunker.packed

    def dying(self, items):
        return os.kill(os.getpid(), signal.SIGKILL) if items[0].number == 12 else real(self, items)

    monkeypatch.setattr(chunks.Chunker, "packed", dying)
    assert data.shards_of(run("parquet", files)) == data.shards_of(run("parquet", files, num_proc=1))
