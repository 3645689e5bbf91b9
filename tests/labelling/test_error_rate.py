import json
import unicodedata

import jiwer
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sis_datasets import SpecError, add_columns, select
from sis_datasets.speech import ErrorRate
from support import data, views

WORDS = st.lists(st.text("abcäß字", min_size=1, max_size=3), max_size=12).map(" ".join)


@settings(max_examples=500)
@given(WORDS.filter(bool), WORDS)
def test_the_edits_are_those_of_jiwer(said, heard):
    rates = ErrorRate(normalize=False)({"text": said, "hypothesis": heard})
    counted = {"wer": jiwer.process_words(said, heard), "cer": jiwer.process_characters(said, heard)}
    for name, length in (("wer", len(said.split())), ("cer", len(said))):
        edits = counted[name].substitutions + counted[name].deletions + counted[name].insertions
        assert rates[name] == edits / length


@pytest.mark.parametrize(
    ("said", "heard"),
    [
        ("Good morning, Ann.", "GOOD MORNING ANN"),
        ("It’s twenty-one — „Straße“!", "IT'S TWENTY ONE STRASSE"),
        (" a\u00a0b\n\tc... ", "a b c"),
        (unicodedata.normalize("NFD", "Café"), "café"),
        ("你好，世界。", "你好世界"),
        ("Sil\u00adbe", "silbe"),
        ("İstanbul", "istanbul"),
        ("...", ""),
    ],
)
def test_case_punctuation_and_spacing_are_no_errors(said, heard):
    assert ErrorRate()({"text": said, "hypothesis": heard}) == {"wer": 0, "cer": 0}
    assert ErrorRate(normalize=False)({"text": said, "hypothesis": heard})["cer"] > 0


@pytest.mark.parametrize(
    ("said", "heard", "rates"),
    [("", "noise", (1, 1)), ("a", "a b c", (2, 4)), ("किताब", "कताब", (1, 0.2)), (None, "a", (None, None))],
)
def test_rates_are_fractions_of_the_reference(said, heard, rates):
    assert tuple(ErrorRate()({"text": said, "hypothesis": heard}).values()) == rates


def table(out, *rows):
    return views.prepared(out, data.write(out.parent, {f"{out.name}.jsonl": "\n".join(map(json.dumps, rows))}), "json")


def test_each_corpus_of_a_mix_has_its_own_text(tmp_path):
    corpora = {
        "a": table(tmp_path / "a", {"text": "a b", "hypothesis": "a b"}),
        "b": table(tmp_path / "b", {"sentence": "a c", "hypothesis": "a b"}),
        "c": table(tmp_path / "c", {"json": {"text": "c d"}, "hypothesis": "a b"}),
    }
    select(corpora, [], out=tmp_path / "mix")
    add_columns(tmp_path / "mix", out=tmp_path / "out", map_func=ErrorRate())
    assert [row["wer"] for row in views.stored_rows(tmp_path / "out")] == [0, 0.5, 1]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (ErrorRate(), "no text.*reference="),
        (ErrorRate("n", "heard"), "is 1, and no text"),
        (ErrorRate("heard"), "hypo"),
    ],
)
def test_a_wrong_column_is_never_a_bad_row(tmp_path, step, cause):
    source = table(tmp_path / "in", {"n": 1, "heard": "a"})
    with pytest.raises(SpecError, match=cause):
        add_columns(source, out=tmp_path / "out", map_func=step, on_error="skip", max_bad_rows=1.0)
