"""Memory depends neither on a Parquet file's first rows nor on the size of its pages."""

import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sis_datasets.plan.local import describe
from sis_datasets.sources.base import Reading
from sis_datasets.sources.files.parquet import large_pages
from sis_datasets.sources.items import read_item
from sis_datasets.sources.registry import SOURCES


def pieces_of(tmp_path, table, columns=None, **options):
    pq.write_table(table, path := str(tmp_path / "a.parquet"), **options)
    return list(read_item(SOURCES["parquet"], Reading(path, describe(path), columns=columns, scratch=tmp_path)))


LATE = {
    "distinct": lambda: [os.urandom(100_000) for _ in range(600)],
    "repeated": lambda: [bytes(100_000)] * 600,
    "in lists": lambda: [[bytes(1000)] * 100] * 600,
    "numbers": lambda: [[0.0] * 12_000] * 600,
}


@pytest.mark.parametrize("wide_neighbour", [False, True])
@pytest.mark.parametrize("late", LATE)
def test_large_rows_after_null_ones_come_in_small_pieces(tmp_path, late, wide_neighbour):
    values = [None] * 64 + LATE[late]()
    table = pa.table({"text": [f"{n:01000d}" if wide_neighbour else "" for n in range(len(values))], "late": values})
    sizes = [rows.table.nbytes for rows in pieces_of(tmp_path, table, compression="zstd")]
    assert sum(sizes) > 55e6 and max(sizes) < 20 << 20


def nested(rows):
    def blob(n):
        return None if n % 7 == 0 else b"" if n % 11 == 0 else b"%05d" % (n % 900) * 9000

    return pa.table(
        {
            "id": range(rows),
            "tags": pa.array([[("k", str(n))] for n in range(rows)], pa.map_(pa.string(), pa.string())),
            "audio": [None if n % 5 == 0 else {"path": f"{n}.wav", "bytes": blob(n)} for n in range(rows)],
            "texts": pa.array(
                [None if n % 9 == 0 else [blob(n + k) for k in range(n % 3)] for n in range(rows)],
                pa.list_(pa.large_string()),
            ),
        }
    )


@pytest.mark.parametrize("columns", [None, ["id", "texts"]])
@pytest.mark.parametrize(
    "options",
    [
        {"compression": "zstd", "data_page_version": "1.0", "write_page_checksum": True},
        {"compression": "zstd", "data_page_version": "2.0", "row_group_size": 1400},
        {"compression": "none", "data_page_version": "1.0", "use_dictionary": False},
        {"compression": "gzip", "compression_level": 1, "data_page_version": "2.0", "use_dictionary": False},
    ],
)
def test_large_pages_give_the_rows_that_small_ones_give(tmp_path, monkeypatch, options, columns):
    table = nested(1500)
    expected = pa.concat_tables(rows.table for rows in pieces_of(tmp_path, table, columns, **options))
    monkeypatch.setattr(large_pages, "LARGE_PAGE", 1 << 20)
    restored, before = [], large_pages.ValueFile.restored
    monkeypatch.setattr(large_pages.ValueFile, "restored", lambda *given: restored.append(1) or before(*given))
    found = pa.concat_tables(rows.table for rows in pieces_of(tmp_path, table, columns, **options))
    assert restored and len(found) == 1500 and found.equals(expected)


def test_a_flipped_byte_in_a_large_page_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(large_pages, "LARGE_PAGE", 1 << 20)
    table = pa.table({"blob": [os.urandom(100_000) for _ in range(400)]})
    pq.write_table(table, path := str(tmp_path / "a.parquet"), compression="none", write_page_checksum=True)
    with open(path, "r+b") as file:
        file.seek(150_000)
        file.write(b"oops")
    (rows,) = read_item(SOURCES["parquet"], Reading(path, describe(path), scratch=tmp_path))
    assert not len(rows) and "CRC" in rows.bad[0].error


MAKE = """
import sys, pyarrow as pa, pyarrow.parquet as pq
values = pa.array([None] * 64 + [b"%05d" % n * 100_000 for n in range(int(sys.argv[2]))])
pq.write_table(pa.table({"blob": values}), sys.argv[1], compression="zstd")
"""
PEAK = """
import re, sys, sis_datasets
sis_datasets.prepare(sys.argv[1], out=sys.argv[1] + ".out")
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def test_ten_times_the_large_values_need_no_more_memory(tmp_path):
    def peak(values):
        subprocess.run([sys.executable, "-c", MAKE, path := tmp_path / f"{values}.parquet", str(values)], check=True)
        return int(subprocess.check_output([sys.executable, "-c", PEAK, path]))

    assert peak(1000) < 1.25 * peak(100)
