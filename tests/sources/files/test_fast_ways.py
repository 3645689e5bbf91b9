"""Arrow's parsers give what Python's give, for any threads, blocks, resume or ranges."""

import gzip
import json
import re
import zlib
from contextlib import suppress

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sis_datasets import DataError, SisDatasetsError
from sis_datasets.errors import BadValue
from sis_datasets.plan.local import describe
from sis_datasets.sources.base import Reading
from sis_datasets.sources.files import blocks, marks, notes
from sis_datasets.sources.files.csv import cells as csv_cells
from sis_datasets.sources.files.csv import layout as csv_layout
from sis_datasets.sources.files.csv import numbers as csv_numbers
from sis_datasets.sources.files.csv import survey as csv_survey
from sis_datasets.sources.files.json import by_arrow as json_arrow
from sis_datasets.sources.files.json import reader as jsonl
from sis_datasets.sources.items import read_item
from sis_datasets.sources.registry import SOURCES
from support import data


def pieces_of(builder, path, item=None, **request):
    reading = Reading(str(path), item or describe(str(path)), **request)
    try:
        found = [rows for rows in read_item(SOURCES[builder], reading) if len(rows) or rows.bad]
    except DataError as error:
        return type(error)
    bad = [[(bad.place, bad.error) for bad in rows.bad] for rows in found]
    return [(rows.places.tolist(), repr(rows.table.to_pylist()), repr(rows.features)) for rows in found], bad


def rows_of(builder, path, **request):
    """Wherever the pieces are cut."""
    try:
        found = list(read_item(SOURCES[builder], Reading(str(path), describe(str(path)), **request)))
    except DataError as error:
        return type(error)
    good = [(*row, rows.features) for rows in found for row in zip(rows.places.tolist(), rows.table.to_pylist())]
    return repr(good), [(bad.place, bad.error) for rows in found for bad in rows.bad]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("in") / "a"


cell = st.sampled_from(
    [
        "1",
        "-20",
        "007",
        "2.50",
        "nan",
        "NA",
        "true",
        "",
        " ",
        "é",
        "a b",
        '"q"',
        '"a,b"',
        '"x\ny"',
        '"""',
        'say "hi"',
        '"1"x',
    ]
)
row = st.lists(cell, min_size=2, max_size=2) | st.lists(cell, min_size=2, max_size=2) | st.lists(cell, max_size=3)


@settings(max_examples=150)
@given(st.lists(row, max_size=8), st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(",\t"), st.integers(3, 40))
def test_csv_rows_are_those_of_pythons_parser(file, rows, end, separator, block_bytes):
    file.write_bytes(end.join(map(separator.join, [["a", "b"], *rows])).encode())
    options = {"delimiter": separator, "skiprows": 0, "quotechar": '"'}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_cells, "BLOCK_BYTES", block_bytes)
        patch.setattr(csv_cells, "_BYTES_PER_COLUMN", 1)
        fast = rows_of("csv", file, options=options)
        patch.setattr(csv_layout.Layout, "suits_arrow", False)
        assert fast == rows_of("csv", file, options=options)


leaf = st.sampled_from(
    ["1", "-0", "0.5", "1e400", "9007199254740993", "18446744073709551615", "NaN", "-NaN", "Inf", "Infinity", "null"]
    + ["null", "true", '"2021-03-04"', '"007"', '"é"', '"\\ud800"', '"\\udc00"', '"\\u0000"', "01"]
)


def objects(values):
    pairs = st.lists(st.tuples(st.sampled_from("abc"), values), max_size=2)
    return pairs.map(lambda found: "{" + ", ".join(f'"{key}": {value}' for key, value in found) + "}")


def nested(values):
    return objects(values) | st.lists(values, max_size=3).map(lambda items: f"[{','.join(items)}]")


line = objects(st.recursive(leaf, nested, max_leaves=3)) | st.sampled_from(["", " {} ", "{}{}", '{"a":', "1}", "null"])


def refuse(*_):
    raise BadValue("so that Python parses all lines at once")


@settings(max_examples=250)
@given(st.lists(line, max_size=4), st.sampled_from([1, 2, 512]))
def test_json_rows_are_those_of_pythons_parser(file, lines, part_rows):
    file.write_bytes("\n".join(['{"z": 1}', *lines]).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsonl, "SPARSE_ROWS", part_rows)
        fast = pieces_of("json", file)
        patch.setattr(json_arrow, "like_first", lambda *_: None)
        patch.setattr(jsonl, "_joined", refuse)
        assert fast == pieces_of("json", file)


def test_ordinary_lines_never_reach_python(file, monkeypatch):
    monkeypatch.delattr(jsonl, "by_python")
    monkeypatch.delattr(csv_cells, "by_python")
    file.write_text("".join(json.dumps({"day": "2021-03-04", "n": [n or None, 0.5]}) + "\n" for n in range(3000)))
    assert "'day': '2021-03-04'" in pieces_of("json", file)[0][0][1]
    file.write_text('a\tb\n1\tsay "hi\n\n2\t"x\ny"\n')
    assert pieces_of("csv", file, options={"quoting": 0})[0][0][:2] == (
        [2, 4],
        repr([{"a": 1, "b": 'say "hi'}, {"a": 2, "b": "x\ny"}]),
    )


def test_json_nested_too_deeply_for_arrow_is_a_bad_row(file):
    file.write_text('{"a": 1}\n{"a": ' + "[" * 200_000 + "]" * 200_000 + "}\n")
    assert json_arrow._MAX_BRACKETS < 200_000 and "too deeply" in pieces_of("json", file)[1][0][0][1]


LARGE = {
    "csv": "id,text\n" + "".join(f'{n},"é\n{n}"\n' if n % 7 else f"{n},\n" for n in range(3000)),
    "json": "".join(json.dumps({"id": n, "text": "é" * (n % 9)}, ensure_ascii=False) + "\n\n" for n in range(3000)),
    "text": "".join(f"é {n}\r\n" for n in range(6000)),
}


@pytest.fixture
def small_steps(monkeypatch):
    for module, name in [(blocks, "BLOCK_BYTES"), (csv_cells, "BLOCK_BYTES"), (marks, "_MARK_BYTES")]:
        monkeypatch.setattr(module, name, 5000)
    monkeypatch.setattr(blocks, "PIECE_ROWS", 400)
    monkeypatch.setattr(notes, "WORTH_NOTES", 0)
    monkeypatch.setattr(csv_survey, "_NOTE_SECONDS", -1)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("builder", LARGE)
def test_a_resume_gives_the_same_pieces_without_parsing_from_the_start(tmp_path, small_steps, builder, pack):
    (path,) = data.write(tmp_path, {"a": pack(LARGE[builder].encode())})
    whole, _ = pieces_of(builder, path, scratch=tmp_path / "scratch")
    assert len(whole) > 5 and pieces_of(builder, path, threads=3)[0] == whole
    seen = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "_check_start", lambda *_: seen.append("the first block"))
        rest, _ = pieces_of(builder, path, scratch=tmp_path / "scratch", start=whole[-2][0][3], threads=2)
    assert (rest, seen) == (whole[-2:], [])


@settings(max_examples=200)
@given(st.lists(st.sampled_from([b"a", b"bcd", b"\n", b"\r", b"\r\n"]), max_size=30), st.integers(1, 9), st.booleans())
def test_blocks_are_the_same_from_any_mark(file, parts, size, packed):
    content = b"".join(parts)
    file.write_bytes(gzip.compress(content) if packed else content)
    reading = Reading(str(file), describe(str(file)))
    whole = [(block.start, block.raw, block.lines) for block in blocks.blocks(reading, None, size)]
    assert [line for _, raw, _ in whole for line in raw.splitlines(True)] == content.splitlines(True)
    for at, (start, _, _) in enumerate(whole):
        assert [(block.start, block.raw, block.lines) for block in blocks.blocks(reading, start, size)] == whole[at:]


def test_a_survey_goes_on_where_it_was_stopped(tmp_path, small_steps, monkeypatch):
    monkeypatch.setattr(blocks, "PIECE_ROWS", 5000)
    (path,) = data.write(tmp_path, {"a": "id,n\n007,1\n" + "1,2\n" * 20_000 + "1,0.5\n"})
    seen, looked = csv_survey._seen, []

    def stopping(cells, *rest):
        looked.append(cells.block.start.line)
        if len(looked) % 5 == 0:
            raise KeyboardInterrupt
        return seen(cells, *rest)

    monkeypatch.setattr(csv_survey, "_seen", stopping)
    for _ in range(10):
        with suppress(KeyboardInterrupt):
            found = pieces_of("csv", path, scratch=tmp_path / "scratch")
    assert found[0][0][1].startswith("[{'id': '007', 'n': 1.0}") and looked == sorted(looked)


SEEDS = {
    "csv": b'Title\n\nid;text\n1;"a ""b""\nc"\n2,5;\xc3\xa9\r\n',
    "json": b'{"a": [1, {"b": null}], "c": "\\u00e9"}\n{"a": [], "d": 1.5}\n',
    "text": gzip.compress(b"a\r\nb\n", mtime=0),
    "webdataset": data.tar_bytes([("a.json", {"n": 1}), ("a.txt", "x")])[:3072],
}


@settings(max_examples=200)
@given(
    st.sampled_from([*SEEDS, "array"]),
    st.lists(
        st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3) | st.sampled_from([b'"', b"\n", b"["]))
    ),
)
def test_any_bytes_give_rows_or_an_error_of_ours(file, kind, edits):
    content = bytearray(SEEDS.get(kind, b'[{"a": 1},\n {"a": {"b": "x"}}]'))
    for where, length, new in edits[:4]:
        content[int(where * len(content)) : int(where * len(content)) + length] = new
    file.write_bytes(content)
    with suppress(SisDatasetsError):
        for rows in read_item(SOURCES.get(kind, SOURCES["json"]), Reading(str(file), describe(str(file)))):
            rows.table.validate(full=True)
            assert isinstance(rows.table, pa.Table) and rows.table.num_rows in (0, len(rows))


@settings(max_examples=300)
@given(st.lists(st.from_regex(r"[0-9]{1,4}(\.[0-9]{1,3})?|[01.]{1,17}", fullmatch=True), min_size=1, max_size=3))
def test_plain_numbers_fit_the_patterns_that_match_them(cells):
    matching = {name for name, pattern in csv_numbers.PATTERNS.items() if all(re.fullmatch(pattern, c) for c in cells)}
    assert csv_numbers.Column.of("a", {}).fits(pa.array(["x", *cells])[1:], csv_numbers.PATTERNS) == matching


@pytest.mark.parametrize("damage", [lambda z: z[: len(z) // 2], lambda z: z[:-4], lambda z: z + b"junk"])
def test_a_damaged_gzip_gives_all_that_zlib_can_unpack(file, damage):
    file.write_bytes(damage(gzip.compress(b"".join(b"line %d\n" % n for n in range(100_000)))))
    pieces, bad = pieces_of("text", file)
    assert sum(len(places) for places, _, _ in pieces) == zlib.decompressobj(31).decompress(file.read_bytes()).count(10)
    assert len(bad[-1]) == 1
