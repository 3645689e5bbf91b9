"""The real sclite scores a recognition against our STM, through a CTM as i6_core makes it of our Bliss corpus."""

import gzip
import re
import shutil
import subprocess
from collections import Counter
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sis_datasets import DataError, SpecError, export, select
from support import data
from support.exports import speech, stored, tree

pytestmark = pytest.mark.skipif(not shutil.which("sclite"), reason="needs sclite; `make test` installs it")


def segments_in(section, above):
    """A section's recordings come before its subcorpora. RASR refuses a name that is there twice."""
    names = Counter(child.get("name") for child in section if child.tag in ("recording", "subcorpus"))
    assert max(names.values()) == 1
    for recording in section.findall("recording"):
        name = recording.get("name")
        yield from ((f"{above}/{name}/{segment.get('name')}", name, segment) for segment in recording)
    for inner in section.findall("subcorpus"):
        yield from segments_in(inner, f"{above}/{inner.get('name')}")


def errors_of(out, folder, corpus="c", heard=lambda name, text: text, drop_tags=True):
    texts = eval(export(out, "text_dict", out=folder / "texts", corpus_name=corpus).read_text())
    xml = export(out, "bliss", out=folder, name=corpus, audio=False).read_bytes()
    with open(folder / "ctm", "w") as ctm:
        for name, recording, segment in segments_in(ElementTree.fromstring(gzip.decompress(xml)), corpus):
            words, start = heard(name, texts.pop(name)).split(), float(segment.get("start"))
            step = 0.9 * (float(segment.get("end")) - start) / max(len(words), 1)
            kept = [pair for pair in enumerate(words) if not (drop_tags and re.fullmatch(r"\[.*\]", pair[1]))]
            ctm.writelines(
                f"{recording} 1 {start + n * step:f} {step:f} {w}\n" for n, w in kept or [(0, "<empty-sequence>")]
            )
    assert not texts
    stm = export(out, "stm", out=folder / "stm")
    said = subprocess.check_output(["sclite", "-r", stm, "stm", "-h", folder / "ctm", "ctm", "-o", "rsum", "stdout"])
    return int(re.findall(rb"\d+", re.search(rb"\| Sum .*", said)[0])[6])


ROW = st.tuples(
    st.sampled_from(["{n}", "c/{r}/{n}", "c/z/{r}/{n}", "c/a/b/{r}/{n}", "{r}/{n}"]),
    st.sampled_from(["r", "R", "q"]),
    st.sampled_from([None, [0], [1], [0, 1]]),
    st.sampled_from([0, 0.5, 1, 1.9, 2, 999.5]),
    st.sampled_from([0, 0.03, 1, 2, 30]),
    st.sampled_from(["w{n}", "a\u00a0w{n}\u3000b", "[cough] w{n} (x) y", "[noise]", ""]),
)


@settings(max_examples=40)
@given(st.lists(ROW, min_size=1, max_size=9), st.booleans())
def test_the_references_themselves_have_no_error(tmp_path_factory, drawn, drop_tags):
    folder = tmp_path_factory.mktemp("scored")
    rows = [
        {"id": name.format(n=n, r=r), "recording": r, "channel": channel, "start": float(start)}
        | {"duration": float(duration), "text": text.format(n=n)}
        for n, (name, r, channel, start, duration, text) in enumerate(drawn)
    ]
    out = stored(folder / "out", rows)
    assert errors_of(out, folder / "other", "other", drop_tags=drop_tags) == 0
    try:
        assert errors_of(out, folder / "same", drop_tags=drop_tags) == 0
    except SpecError as error:
        assert "another name" in str(error) and not all(row["id"].startswith("c/") for row in rows)


def row(name, recording, start, channel=0, duration=2.0):
    return {
        "id": name,
        "recording": recording,
        "start": start,
        "duration": duration,
        "channel": channel,
        "text": "a b c",
    }


def test_where_the_segments_stand_and_that_real_errors_count(tmp_path):
    rows = [row("u1", "call", 0.0), row("u2", "call", 1.5), row("u3", "call", 1.0, 1), row("u4", "side_b", 0.0, 1)]
    rows += [row("c/z/r/1", "r", 0.0), row("c/z/r/2", "r", 0.5, 1), row("c/a/r/1", "r", 0.0)]
    out = stored(tmp_path / "out", rows[:3], rows[3:])
    assert errors_of(out, tmp_path, "new", lambda name, text: "a x" if "u3" in name or "r/2" in name else text) == 4
    assert [" ".join(line.split()[:2] + line.split()[3:5]) for line in data.lines_in(tmp_path / "stm")[:-1]] == [
        "call 1 0.00 1.50",
        "call 1 1.50 3.50",
        "call/u3 1 1.00 3.00",
        "side_b 1 0.00 2.00",
        "a/r 1 0.00 2.00",
        "z/r 1 0.00 2.00",
        "z/r 1 1000.50 1002.50",
    ]


def test_a_mix_has_no_error(tmp_path):
    out = stored(tmp_path / "out", [row("c/r/1", "r", 0.0), row("c/r/2", "r", 0.5, 1), row("u", "call", 0.0, 1)])
    select({"one": out, "two": out}, [lambda rows: rows.select([0, 1, 2, 3, 4, 5, 1])], out=tmp_path / "mix")
    assert errors_of(tmp_path / "mix", tmp_path) == 0


def test_a_brace_is_refused_unless_it_gives_alternatives(tmp_path):
    out = stored(tmp_path / "good", [row("a", "r", 0.0) | {"text": "{ ok / okay } then"}])
    assert errors_of(out, tmp_path, heard=lambda name, text: "okay then") == 0
    with pytest.raises(DataError, match="row 0.*brace"):
        errors_of(stored(tmp_path / "bad", [row("a", "r", 0.0) | {"text": "{BREATH} then"}]), tmp_path / "x")


def test_clips_that_would_share_a_recordings_name_are_refused_before_any_is_written(tmp_path):
    out = stored(
        tmp_path / "out", *(speech([n], id="c/r/{}".format, recording=lambda i: "r", start=float) for n in (0, 1))
    )
    with pytest.raises(SpecError, match="'r' twice.*RASR.*another name"):
        export(out, "bliss", out=tmp_path / "bliss", name="c")
    assert not (tmp_path / "bliss").exists()
    xml = gzip.decompress(export(out, "bliss", out=tmp_path / "bliss", name="new").read_bytes())
    assert [name for name, _, _ in segments_in(ElementTree.fromstring(xml), "new")] == ["new/c/r/0/1", "new/c/r/1/1"]
    before = tree(tmp_path / "bliss")
    with pytest.raises(SpecError, match="text_column"):
        export(out, "bliss", out=tmp_path / "bliss", audio=False, text_column="typo", restart=True)
    assert tree(tmp_path / "bliss") == before


def test_kaldis_text_has_only_plain_spaces(tmp_path):
    out = stored(tmp_path / "out", [{"id": "a", "text": "dix\u202fmille\u00a0€"}])
    assert export(out, "kaldi", out=tmp_path / "text").read_text() == "a dix mille €\n"


@settings(max_examples=40)
@given(st.lists(st.tuples(ROW, st.sampled_from(["right", "silent", "one more"])), min_size=1, max_size=9))
def test_our_ctm_has_exactly_the_errors_of_its_rows(tmp_path_factory, drawn):
    folder, rows, wanted = tmp_path_factory.mktemp("ctm"), [], 0
    for n, ((name, r, channel, start, duration, _), how) in enumerate(drawn):
        text = f"a{n} b{n} c{n}"
        heard, errors = {"right": (text, 0), "silent": (" ", 3), "one more": (f"{text} {{x", 1)}[how]
        rows.append(row(name.format(n=n, r=r), r, float(start), channel, float(duration)))
        rows[-1] |= {"text": text, "heard": heard}
        wanted += errors
    out = stored(folder / "out", rows[::2], rows[1::2])
    stm, ctm = export(out, "stm", out=folder / "stm"), export(out, "ctm", out=folder / "ctm", text_column="heard")
    said = subprocess.check_output(["sclite", "-r", stm, "stm", "-h", ctm, "ctm", "-o", "rsum", "stdout"])
    counts = list(map(int, re.findall(rb"\d+", re.search(rb"\| Sum .*", said)[0])))
    assert (counts[1], counts[6]) == (3 * len(rows), wanted)


def test_a_ctm_has_the_hypothesis_where_there_is_one(tmp_path):
    out = stored(tmp_path / "out", [row("u", "r", 1.0) | {"hypothesis": "x y"}])
    lines = data.lines_in(export(out, "ctm", out=tmp_path / "ctm"))
    assert lines == ["r 1 1.000000 1.000000 x", "r 1 2.000000 1.000000 y"]
