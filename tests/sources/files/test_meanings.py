"""A value keeps its meaning, or the file is refused with the option that settles it."""

import json

import datasets
import pytest

from sis_datasets import Lookup, SpecError, open_dataset, verify
from sis_datasets.audio import Transcode
from sis_datasets.errors import Ambiguous
from support import data


def test_a_mark_for_a_missing_value_is_null_among_numbers_and_a_word_among_words(read):
    first = 'snr,count,ok,land,late\n"-1,5",NULL,TRUE,NA,NA\n #N/A,2, ,DE,NA\n'.replace(",", ";").replace("1;5", "1,5")
    columns = read("csv", {"a.csv": first, "b.csv": "snr;count;ok;land;late\n20,25;None;NA;NA;4\n"})
    assert columns == {
        "snr": [-1.5, None, 20.25],
        "count": [None, 2, None],
        "ok": [True, None, None],
        "land": ["NA", "DE", "NA"],
        "late": [None, None, 4],
    }


@pytest.mark.parametrize("mark", ["-", "?", "n.a.", "Unknown", "#DIV/0!"])
@pytest.mark.parametrize("in_one_file", [True, False])
def test_a_mark_that_may_be_either_is_refused_with_both_ways_on(read, mark, in_one_file):
    files = (
        {"a.csv": f"id,snr\n1,{mark}\n2,10\n"}
        if in_one_file
        else {"a.csv": f"id,snr\n1,{mark}\n", "b.csv": "id,snr\n2,10\n"}
    )
    with pytest.raises(Ambiguous, match="a.csv, line 2: column 'snr'.*na_values.*keep_default_na"):
        read("csv", files)
    assert read("csv", files, na_values=[mark])["snr"] == [None, 10]
    assert read("csv", files, keep_default_na=False)["snr"] == [mark, "10"]


def test_a_missing_number_is_null_in_any_spelling(read):
    assert read("csv", {"a.csv": "a,b\n-99.00,-99\n1.5,2\n"}, na_values=[-99.0]) == {"a": [None, 1.5], "b": [None, 2]}


def test_metadata_keeps_its_text_where_that_is_declared_or_asked_for(tmp_path, run):
    clips = {f"{n}.wav": data.clip() for n in range(3)}
    data.write(tmp_path / "in", {**clips, "metadata.csv": "file_name,text\n0.wav,None\n1.wav,1.50\n2.wav,-\n"})
    features = datasets.Features(audio=datasets.Audio(), text=datasets.Value("string"))
    for opts in ({"features": features}, {"keep_default_na": False}):
        assert list(open_dataset(run(tmp_path / "in", opts=opts))["text"]) == ["None", "1.50", "-"]


VOICE = "client_id\tpath\tsentence\n"


@pytest.mark.parametrize(
    "text, sentences",
    [
        (VOICE + 'c\ta.mp3\tNo.\nc\tb.mp3\t"Who, me?"\r\n', ["No.", '"Who, me?"']),
        (VOICE + 'c\ta.mp3\t"""Who?"" he said."\n', ['"Who?" he said.']),  # as pandas writes it again
        ('"id"\t"sentence"\n1\t"Who?"\n', ["Who?"]),  # R quotes all text
        ('id,sentence\n1,"Who?"\n', ["Who?"]),
    ],
)
def test_quotes_around_a_sentence_stay_where_no_writer_has_put_them(read, text, sentences):
    assert read("csv", {"a.txt": text})["sentence"] == sentences


@pytest.mark.parametrize(
    "text, words",
    [
        ('"id"\t"text"\n"a"\t"say \\"x\\" now"\n', "escapechar"),
        ('id\ttext\na\t"say ""x"""\nb\t"open\n', "line 2 doubles its quotes"),
        (VOICE + 'c\ta.mp3\t"Hi"\nc\tb.mp3\t"say ""x"""\n', "line 3 doubles its quotes"),
    ],
)
def test_a_table_that_quotes_only_in_part_is_refused(read, text, words):
    with pytest.raises(Ambiguous, match=words):
        read("csv", {"a.tsv": text})


@pytest.mark.parametrize("separator", "\t|")
def test_quotes_that_may_be_either_are_refused(read, separator):
    files = {"a.csv": 'id#text\n1#plain\n2#"Who?"\n'.replace("#", separator)}
    with pytest.raises(Ambiguous, match="line 3.*quoting=3.*quoting=0"):
        read("csv", files)
    assert [read("csv", files, quoting=n)["text"][1] for n in (3, 0)] == ['"Who?"', "Who?"]


@pytest.mark.parametrize("names", [["a", "St. Paul"], ["talk.v1", "b"], ["sp0.9-a", "sp0.9-b"], ["u_0.50_1.25"]])
def test_dots_in_the_names_of_samples_are_refused_until_an_option_says_where_keys_end(read, names):
    files = {"a.tar": data.tar_bytes([(f"{name}.{end}", "7") for name in names for end in ("cls", "txt")])}
    with pytest.raises(Ambiguous, match="would be the field.*key_ends='last_dot'"):
        read("webdataset", files, on_error="skip")
    columns = read("webdataset", files, key_ends="last_dot")
    assert (columns["__key__"], columns["cls"]) == (names, [7] * len(names))


def test_fields_with_dots_pass(read):
    members = [("a.txt", "x"), ("a.0.bin", "x"), ("b.txt", "y"), ("b.normal.txt", "z")]
    assert read("webdataset", {"a.tar": data.tar_bytes(members)})["normal.txt"] == [None, "z"]


def test_a_file_of_unknown_format_is_told_so_and_a_tables_option_settles_it(tmp_path, run):
    (file,) = data.write(tmp_path, {"utt2num": "1 one\n2 two\n"})
    with pytest.raises(SpecError, match="utt2num: its name does not tell its format.*'csv'"):
        run(file)
    lookup = Lookup(file, key="id", on="id", table_opts={"sep": " ", "names": ["id", "word"]}, missing="null")
    out = run("parquet", data.numbered_parquet(tmp_path, 1, 3), map_func=lookup)
    assert list(open_dataset(out)["word"]) == [None, "one", "two"]


def test_verify_tells_a_tars_damage_whatever_its_members_are_called(tmp_path):
    members = [("header.txt", "x"), ("cut off.txt", "y"), ("header.cls", "1")]
    whole = data.tar_bytes(members[:2])
    tars = {"bad sample": data.tar_bytes(members), "truncated": whole[:600], "bad header": whole[:1024] + b"?" * 2048}
    for cause, content in tars.items():
        (file,) = data.write(tmp_path, {"a.tar": content})
        assert [problem.cause for problem in verify(file).problems] == [cause]


def clips(*durations):
    members = [[(f"{n}.wav", data.clip(n / 2)), (f"{n}.json", {"duration": d})] for n, d in enumerate(durations, 1)]
    return {"a.tar": data.tar_bytes([member for pair in members for member in pair])}


@pytest.mark.parametrize("factor", [100, 1000, 8000, 1 / 60])
def test_a_duration_in_another_unit_is_refused_and_may_be_measured(tmp_path, run, factor):
    files = data.write(tmp_path, clips(0.5 * factor, 1.0 * factor))
    with pytest.raises(SpecError, match="'json.duration' counts as seconds.*for a clip of 0.5 s.*Transcode"):
        run("webdataset", files, on_error="skip")
    out = run("webdataset", files, map_func=Transcode(column="wav", duration_column="duration"))
    assert json.loads((out / "stats.json").read_text())["hours"] == pytest.approx(1.5 / 3600)


def test_one_wrong_duration_tells_nothing_of_the_unit(read):
    assert read("webdataset", clips(500.0, 1.0))["__key__"] == ["1", "2"]
