"""Memory stays flat, and input past a limit is refused by name."""

import gzip
import json
import os
import resource

import pytest

from sis_datasets import DataError
from sis_datasets.plan.local import describe
from sis_datasets.sources.base import Reading
from sis_datasets.sources.items import read_item
from sis_datasets.sources.registry import SOURCES
from support import data


def pieces_of(builder, path, **request):
    return read_item(SOURCES[builder], Reading(path, describe(path), **request))


def own_fields(count):
    return "".join(json.dumps({f"field{n}": n}) + "\n" for n in range(count))


def repeated(head, middle, megabytes):
    return gzip.compress(head) + gzip.compress(middle * ((1 << 20) // len(middle))) * megabytes


PAST_A_LIMIT = {
    "a.jsonl": (lambda: own_fields(100_000), "limit of 10,000"),
    "a.json.gz": (lambda: repeated(b'{\n"data": [\n', b'{"a": "words"},\n', 700), "limit of 256 MiB"),
    "a.csv.gz": (lambda: repeated(b"", b",", 60), "limit of 10,000 columns"),
    "b.csv": (lambda: ",".join(f"c{n}" for n in range(10_001)), "limit of 10,000 columns"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_within_two_gigabytes(tmp_path, name):
    (file,) = data.write(tmp_path, {name: PAST_A_LIMIT[name][0]()})
    capped = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))}
    said = data.cli("run", file, "--out", tmp_path / "out", status=1, **capped)
    assert name in said and PAST_A_LIMIT[name][1] in said


@pytest.mark.parametrize("form", ["lines", "array"])
def test_rows_with_fields_of_their_own_come_in_small_pieces(tmp_path, form):
    lines = own_fields(3000)
    (file,) = data.write(tmp_path, {"a": lines if form == "lines" else f"[{','.join(lines.splitlines())}]"})
    found = [(len(rows), len(rows.features), rows.table.get_total_buffer_size()) for rows in pieces_of("json", file)]
    assert sum(rows for rows, _, _ in found) == 3000
    assert all(fields == 3000 and size < 32 << 20 for _, fields, size in found)


DAMAGED = {
    "json": lambda good: b"[" + good.replace(b"\n", b",")[:-9] + b"oops" + good,
    "csv": lambda good: gzip.compress(b"n\n" + good.replace(b'"', b"")) + b"\x1f\x8b\x08\0" + b"\xff" * 100_000,
    "webdataset": lambda good: data.tar_bytes([("a.bin", good), ("b.bin", "")])[: 512 + len(good) + 1024] + good,
}


@pytest.mark.parametrize("builder", DAMAGED)
def test_a_damaged_rest_counts_by_its_share_of_the_file(tmp_path, builder):
    good = b"".join(b'{"n": %d}\n' % n for n in range(50_000))
    (file,) = data.write(tmp_path, {"a": DAMAGED[builder](good)})
    *_, last = pieces_of(builder, file, options={"delimiter": ","} if builder == "csv" else {})
    assert 0.3 < last.bad[0].unread / os.path.getsize(file) < 0.7


def test_a_missing_clip_counts_as_one_row(tmp_path, run):
    lines = "".join(f"{n}.wav\n" for n in range(201))
    data.write(tmp_path / "in", {f"{n}.wav": "x" for n in range(200)} | {"metadata.csv": "file_name\n" + lines})
    assert data.table_of(run(tmp_path / "in", on_error="skip") / "dataset").num_rows == 200
    with pytest.raises(DataError, match="200.wav"):
        run(tmp_path / "in")
