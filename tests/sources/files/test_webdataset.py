import bz2
import gzip
import io
import lzma
import tarfile
import tempfile
from pathlib import Path

import msgpack
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sis_datasets import DataError
from sis_datasets.columns.rows import concat
from sis_datasets.sources.base import Reading
from sis_datasets.sources.items import read_item
from sis_datasets.sources.registry import SOURCES
from sis_datasets.transport.source import SourceFile
from support.data import clip, tar_bytes

WAV = clip(0.01)
PACKERS = [
    gzip.compress,
    bz2.compress,
    lzma.compress,
    *(lambda d, c=c: pa.compress(d, c, asbytes=True) for c in ("zstd", "lz4")),
]


def texts(*keys):
    return [(f"{key}.txt", f"text {key}") for key in keys]


def parsed(data):
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "a.tar").write_bytes(data)
        return concat(list(read_item(SOURCES["webdataset"], Reading(f"{folder}/a.tar", SourceFile("a.tar")))))


def npy(array):
    np.save(sink := io.BytesIO(), array)
    return sink.getvalue()


LONG = "földer.v2/" * 30 + "clip"
RIGHT = {
    "dots and folders": ([("./", (tarfile.DIRTYPE, "")), *texts("./v1.2/a", "b c")], {"__key__": ["./v1.2/a", "b c"]}),
    "a key ends at the first dot": ([("a.1.txt", "x"), ("a.txt", "y")], {"1.txt": ["x"], "txt": ["y"]}),
    "companions and notes": (
        [
            ("README.md", ""),
            ("._a.txt", b"\xff"),
            *texts("a"),
            ("__MACOSX/b.txt", ""),
            (".DS_Store", ""),
            ("LICENSE.txt", ""),
        ],
        {"__key__": ["a"]},
    ),
    "a sample called LICENSE": ([("LICENSE.txt", "said"), ("LICENSE.cls", "1")], {"txt": ["said"], "cls": [1]}),
    "letter case": ([("a.TXT", "1"), ("b.txt", "2")], {"TXT": ["1", "2"]}),
    "fields come and go": ([("a.txt", "1"), ("b.cls", "2")], {"txt": ["1", None], "cls": [None, 2]}),
    "links": (
        [("d/a.txt", (tarfile.SYMTYPE, "../b.txt")), ("b.txt", "x"), ("c.txt", (tarfile.LNKTYPE, "b.txt"))],
        {"txt": ["x"] * 3},
    ),
    "byte order marks": (
        [("a.txt", "\ufeffhi"), ("a.json", '\ufeff{"n": "007"}\r\n')],
        {"txt": ["hi"], "json": [{"n": "007"}]},
    ),
    "json widens": (
        [("a.json", {"n": 1, "l": []}), ("b.json", {"n": 0.5, "l": ["x"], "m": True})],
        {"json": [{"n": 1.0, "l": [], "m": None}, {"n": 0.5, "l": ["x"], "m": True}]},
    ),
    "packed members": (
        [("a.txt.gz", gzip.compress(b"x")), ("a.wav.gz", gzip.compress(WAV))],
        {"txt.gz": ["x"], "wav.gz": [{"bytes": WAV, "path": "a.wav.gz"}]},
    ),
    "other decoders": (
        [("a.npy", npy(np.eye(2))), ("a.mp", msgpack.packb([1])), ("a.id", "007"), ("a.pkl", b"\x80"), ("a.bin", b"")],
        {"npy": [[[1, 0], [0, 1]]], "mp": [[1]], "id": ["007"], "pkl": [b"\x80"], "bin": [b""]},
    ),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("case", RIGHT)
def test_tars_as_people_make_them(read, case, pack):
    members, expected = RIGHT[case]
    columns = read("webdataset", {"a.tar": pack(tar_bytes(members))})
    assert {name: columns[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("format", "key"), [(tarfile.PAX_FORMAT, LONG), (tarfile.GNU_FORMAT, LONG), (tarfile.USTAR_FORMAT, "d/" * 70 + "a")]
)
def test_long_names(format, key):
    assert parsed(tar_bytes(texts(key, "b"), format)).keys == [key, "b"]


@pytest.mark.parametrize("pack", PACKERS)
def test_compression_is_recognised_from_the_bytes_and_joined_archives_are_read_on(pack):
    data = pack(tar_bytes(texts("a"))) + pack(tar_bytes([])) + pack(tar_bytes(texts("b")))
    assert parsed(data).keys == ["a", "b"] and not parsed(data).bad
    assert parsed(data[:-3]).bad


def test_a_field_is_spelled_as_first_seen_over_all_shards(read):
    columns = read(
        "webdataset",
        {"a.tar": tar_bytes([]), "b.tar": tar_bytes([("a.Txt", "1")]), "c.tar": tar_bytes([("b.TXT", "2")])},
    )
    assert columns["Txt"] == ["1", "2"] and "TXT" not in columns


WHOLE = tar_bytes(texts("a", "b", "c"))
WRONG = {
    "zero bytes": (b"", "0 bytes"),
    "cut in a member": (WHOLE[:1538], "inside member b.txt"),
    "cut between members": (WHOLE[:2048], "after member b.txt"),
    "damaged header": (WHOLE[:1030] + b"X" + WHOLE[1031:], "after member a.txt.*checksum"),
    "zeroed header": (WHOLE[:1024] + bytes(512) + WHOLE[1536:], "after member a.txt"),
    "apart": (tar_bytes([*texts("a", "b"), ("a.cls", "1")]), "a.cls is apart"),
    "repeated": (tar_bytes([*texts("a"), ("a.TXT", "")]), "a.TXT repeats"),
    "cut json": (tar_bytes([("a.json", '{"a')]), "a.json"),
    "dangling link": (tar_bytes([("a.txt", (tarfile.SYMTYPE, "/etc/passwd"))]), "a.txt links to"),
    "no samples": (tar_bytes([("one", "1")]), "KEY.FIELD"),
    "an html page": (b"<html>" * 200, "not a tar"),
    "deep nesting": (tar_bytes([("a.json", "[" * 100 + "]" * 100)]), "nested"),
    "absurd array": (
        tar_bytes([("a.npy", npy(np.zeros(10**3)).replace(b"(1000,), }        ", b"(100000000000,), }"))]),
        "a.npy",
    ),
}


@pytest.mark.parametrize("case", WRONG)
def test_damage_names_the_shard_and_the_member(read, case):
    with pytest.raises(DataError, match=f"a.tar.*{WRONG[case][1]}"):
        read("webdataset", {"a.tar": WRONG[case][0]})


def test_a_member_past_the_limits_is_refused_without_being_read(read):
    info = tarfile.TarInfo("a.wav")
    info.size = 10**11
    with pytest.raises(DataError, match="a.wav has 100,000,000,000 bytes"):
        read("webdataset", {"a.tar": gzip.compress(info.tobuf(tarfile.GNU_FORMAT))})
    bomb = pa.compress(bytes(1 << 20), "zstd", asbytes=True) * 20_000
    assert "more than the limit" in parsed(tar_bytes([("a.txt.zst", bomb)])).bad[0].error


names = st.text(st.characters(exclude_characters="./\0", exclude_categories=["Cs"]), min_size=1, max_size=120)
values = st.binary(max_size=700)
samples = st.dictionaries(
    names,
    st.fixed_dictionaries({"bin": values}, optional={"x.y": values, "dat": values}),
    min_size=1,
    max_size=5,
)


def members_of(rows):
    return [(f"{key}.{field}", value) for key, row in rows.items() for field, value in row.items()]


@given(samples, st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT]))
def test_random_tars_round_trip(rows, format):
    found = parsed(tar_bytes(members_of(rows), format)).table.drop_columns("__url__").to_pylist()
    assert {row.pop("__key__"): {k: v for k, v in row.items() if v is not None} for row in found} == rows


def test_a_tar_cut_at_any_byte_gives_an_error_or_all_its_rows():
    data = tar_bytes([*texts("a", "ü" * 60), ("c.bin", bytes(600))])
    for end in range(len(data.rstrip(b"\0")) + 2600):
        rows = parsed(data[:end])
        assert rows.bad or len(rows) == 3, end


@given(st.lists(st.tuples(st.integers(0, 4095), st.integers(0, 255)), min_size=1, max_size=4), st.booleans())
def test_mangled_headers_never_raise_anything_else(changes, fix_checksums):
    data = bytearray(tar_bytes([*texts("ü"), ("b.txt", (tarfile.SYMTYPE, "ü.txt")), ("c.json", "{}")]))
    for at, byte in changes:
        data[at] = byte
        if fix_checksums and data[(block := at // 512 * 512) + 257 : block + 262] == b"ustar":
            data[block + 148 : block + 156] = b" " * 8
            data[block + 148 : block + 155] = b"%06o\0" % sum(data[block : block + 512])
    rows = parsed(bytes(data))
    assert len(rows) + len(rows.bad) > 0
