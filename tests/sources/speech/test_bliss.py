import gzip

import pytest

from sis_datasets import DataError, SisDatasetsError
from support import data
from support.speech import record, same

CORPUS = """<?xml version="1.0" encoding="ISO-8859-1"?>
<corpus name="c">
  <speaker-description name="anna"><gender>female</gender><age>30</age></speaker-description>
  <speaker name="anna"/>
  <recording name="r" audio="stereo.wav">
    <segment name="s" start="0.5" end="1" track="1"><orth> Grüße &amp;
       <noise>[cough]</noise>   more </orth><left-context-orth> before </left-context-orth></segment>
    <segment start="1" end="inf"><speaker name="ben"/></segment>
  </recording>
  <subcorpus name="sub">
    <include file="parts/part.xml.gz"/>
  </subcorpus>
  <speaker-description name="ben"><gender>male</gender></speaker-description>
</corpus>"""
PART = """<corpus name="sub">
  <recording name="m" audio="mono.flac">
    <speaker name="carl"/>
    <segment name="all" start="0.0000" end="1.0000" track="1"><orth/></segment>
  </recording>
  <subcorpus name="deep"><recording name="m" audio="mono.flac"><segment end="0.5"/></recording></subcorpus>
</corpus>"""


def test_a_corpus_gives_its_segments_with_inherited_speakers(tmp_path, corpus):
    stereo = record(tmp_path / "stereo.wav", channels=2)
    mono = record(tmp_path / "parts/mono.flac", 48_002 / 48_000, rate=48_000)
    data.write(tmp_path, {"parts/part.xml.gz": gzip.compress(PART.encode())})
    rows = corpus("bliss", {"c.xml": CORPUS.encode("latin-1")})
    names = ["id", "recording", "speaker", "gender", "speaker_age", "channel", "text", "left_context_orth"]
    assert [[row[name] for name in names] for row in rows] == [
        ["c/r/s", "r", "anna", "female", "30", 1, "Grüße & [cough] more", "before"],
        ["c/r/2", "r", "ben", "male", None, None, None, None],
        ["c/sub/m/all", "m", "carl", None, None, 1, "", None],
        ["c/deep/m/1", "m", "anna", "female", "30", None, None, None],  # as i6_core names it
    ]
    assert all(map(same, rows, [stereo[4000:8000, 1], stereo[8000:], mono, mono[:24_000]]))
    assert rows[2]["audio"]["bytes"] == (tmp_path / "parts/mono.flac").read_bytes()


@pytest.mark.parametrize(("name", "pack"), [("c [1].xml", bytes), ("C.XML.gz", gzip.compress)])
def test_a_corpus_file_is_recognised_as_path(tmp_path, run, name, pack):
    record(tmp_path / "mono.flac", 2)
    (file,) = data.write(tmp_path, {name: pack(PART.encode())})
    assert data.table_of(run(file) / "dataset")["id"].to_pylist() == ["sub/m/all", "sub/deep/m/1"]


def test_a_bad_segment_names_its_line(tmp_path, corpus):
    record(tmp_path / "a.wav")
    segments = ['name="a" end="1"', 'name="a" end="2"', 'name="b" end="x"', 'name="c" end="3"']
    text = '<corpus name="c"><recording name="r" audio="a.wav">' + "".join(f"\n<segment {s}/>" for s in segments)
    assert len(corpus("bliss", {"c.xml": text + "</recording></corpus>"}, skip=True)) == 1
    assert sorted(bad.split("c.xml, ")[1][:6] for bad in corpus.bad) == ["line 3", "line 4", "line 5"]


def test_an_external_entity_is_never_resolved(tmp_path, corpus):
    (other,) = data.write(tmp_path, {"other.txt": "words"})
    text = f"""<!DOCTYPE corpus [<!ENTITY x SYSTEM "file://{other}">]>
        <corpus name="c"><recording name="r" audio="a.wav"><segment><orth>&x;</orth></segment></recording></corpus>"""
    with pytest.raises(DataError, match="c.xml, line 2: it uses an external entity"):
        corpus("bliss", {"c.xml": text}, skip=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<corpus name="c"><recording name="r" audio="a.wav">', "not well-formed XML: .*line 1"),
        ("<lexicon/>", "<lexicon> cannot be the root"),
        ('<corpus name="c"><segment/></corpus>', "<segment> cannot be inside <corpus>"),
        ('<corpus name="c"><recording name="r"/></corpus>', "lacks the attribute audio"),
        ('<corpus name="c"><include file="c.xml"/></corpus>', "includes itself"),
        ('<corpus name="c"><include file="d.xml"/></corpus>', "no file 'd.xml'"),
        ('<corpus name="c"/>', "lists no segment"),
    ],
)
def test_what_is_no_corpus_is_refused(corpus, text, message):
    with pytest.raises(SisDatasetsError, match=f"c.xml.*{message}"):
        corpus("bliss", {"c.xml": text}, skip=True)


def test_line_breaks_and_tabs_in_an_orth_separate_words(tmp_path, corpus):
    record(tmp_path / "a.wav")
    segment = "<segment><orth>\n one\ntwo&#13;three\t<noise>four\n</noise>five </orth></segment>"
    text = f'<corpus name="c"><recording name="r" audio="a.wav">{segment}</recording></corpus>'
    assert corpus("bliss", {"c.xml": text})[0]["text"] == "one two three four five"
