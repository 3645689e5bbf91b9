import base64
import io
import json
import shutil
import unicodedata
from html.parser import HTMLParser

import datasets
import numpy as np
import pytest
import soundfile

from sis_datasets import Filter, OutputError, SpecError, choose, prepare, report, select
from sis_datasets.audio import Transcode
from sis_datasets.audio.decoders import Sndfile
from sis_datasets.cli import main
from support import data

MARKUP = "<img src=x onerror=alert(1)></p><script>"
NUMBERS = ["zero", "one", "two", "three", "four", "fünf", "six", "seven"]


def wav(samples, rate=8000):
    soundfile.write(sink := io.BytesIO(), samples, rate, format="WAV")
    return sink.getvalue()


def row(name, text="four five", speaker="a", audio=None, seconds=0.5, **clip):
    seed = int.from_bytes(name.encode()[-7:], "little")
    return {"id": name, "text": text, "speaker": speaker, "audio": audio or data.clip(seconds, seed=seed, **clip)}


def clean():
    return {
        "train": [row(f"t{i}", f"{NUMBERS[i % 8]} {NUMBERS[i // 8]}", "ab"[i % 3 == 0]) for i in range(24)],
        "dev": [row(f"d{i}", f"{word} seven", "c") for i, word in enumerate(["one", "nine", "nine", "ten"])],
    }


def prepared(folder, splits, **arguments):
    files = {}
    for split, rows in splits.items():
        files[split] = []
        for half in range(2):
            own = rows[half * len(rows) // 2 : (half + 1) * len(rows) // 2]
            columns = {key: [r[key] for r in own] for key in rows[0]}
            columns["audio"] = [audio and {"bytes": audio, "path": None} for audio in columns["audio"]]
            files[split] += data.write(folder, {f"{split}{half}.parquet": data.parquet_bytes(columns)})
    types = {key: datasets.Value("float64" if key == "duration" else "string") for key in columns}
    options = {"data_files": files, "features": datasets.Features({**types, "audio": datasets.Audio(decode=False)})}
    prepare("parquet", out=folder / "out", load_dataset_opts=options, concurrent=2, num_proc=1, **arguments)
    return folder / "out"


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("clean"), clean())


def test_a_clean_corpus_has_its_figures_and_no_finding(corpus):
    result = report(corpus, deep=True)
    train, dev = result["splits"]["train"], result["splits"]["dev"]
    assert result["findings"] == [] and (result["rows"], result["hours"]) == (28, pytest.approx(14 / 3600))
    assert (train["rows"], train["hours"], train["speakers"]) == (24, pytest.approx(12 / 3600), 2)
    assert (train["sampling_rates"], train["channels"], train["codecs"]) == ({"8000": 24}, {"1": 24}, {"wav": 24})
    assert [(speaker["name"], speaker["rows"]) for speaker in train["largest_speakers"]] == [("a", 16), ("b", 8)]
    assert sum(train["durations"]["counts"]) == 24 and dev["characters_per_second"]["most"] == 20
    assert list(dev["alphabet"].items())[:3] == [("o", 1), ("t", 1), ("i", 2)] and train["alphabet"]["ü"] == 3
    assert dev["words"] == {"running": 8, "unseen": 3, "unseen_distinct": 2, "commonest": {"nine": 2, "ten": 1}}
    assert json.loads(json.dumps(result, allow_nan=False)) == result


NOISE = np.random.default_rng(0).normal(0, 1, 4000)
# A row for train, and the rows that the finding shows beside it.
PLANTED = {
    "shared audio": (row("x", audio=row("d2")["audio"]), ["d2"]),
    "shared speakers": (row("x", speaker="c"), ["d0"]),
    "shared texts": (row("x", "ten seven"), ["d3"]),
    "repeated names": ({**row("x"), "id": "t3"}, ["t3"]),
    "repeated audio": (row("x", audio=row("t3")["audio"]), ["t3"]),
    "empty texts": (row("x", " \u00a0"), []),
    "text too long": (row("x", "one " * 30), []),
    "text too short": (row("x", "one", seconds=6), []),
    "mixed letter case": (row("x", "Four five"), []),
    "mixed Unicode forms": (row("x", unicodedata.normalize("NFD", "fünf six")), []),
    "mixed rates": (row("x", rate=16_000), []),
    "mixed channels": (row("x", channels=2), []),
    "missing audio": ({**row("x"), "audio": None}, []),
    "unreadable audio": (row("x", audio=data.clip(0.5)[:900]), []),
    "silent audio": (row("x", audio=wav(NOISE / 1e4)), []),
    "clipped audio": (row("x", audio=wav(NOISE.clip(-1, 1))), []),
}


def after_the_step(folder, dirs, step):
    """Runs the code that the report has given."""
    names = {"Filter": Filter, "Transcode": Transcode, "Unique": choose.Unique, "Without": choose.Without, "dirs": dirs}
    exec(step["function"] or "", names)
    made = eval(step["code"], names)
    if step["where"] == "choose":
        select(dirs, [made], out=folder, split=step["split"])
    else:
        prepare(dirs, out=folder, map_func=[made], num_proc=1)
    return folder


@pytest.mark.parametrize("kind", PLANTED)
def test_a_planted_defect_is_found_alone_and_its_step_removes_it(tmp_path, kind):
    splits, (planted, beside) = clean(), PLANTED[kind]
    splits["train"].insert(15, planted)
    out = prepared(tmp_path, splits)
    (finding,) = report(out, deep=True)["findings"]
    assert (finding["kind"], finding["count"], finding["rows"]) == (kind, 1, [*beside, planted["id"]])
    after = report(after_the_step(tmp_path / "after", out, finding["step"]), deep=True)
    assert after["findings"] == [] and after["splits"]["train"]["rows"] == 24 + (kind == "mixed channels")


def test_findings_come_worst_first_and_need_no_decoding_but_for_two(tmp_path, monkeypatch):
    splits = clean()
    splits["train"] += [PLANTED[kind][0] | {"id": kind} for kind in ("clipped audio", "shared texts", "shared audio")]
    out = prepared(tmp_path, splits)
    assert [f["kind"] for f in report(out, deep=True)["findings"]] == ["shared audio", "shared texts", "clipped audio"]
    monkeypatch.setattr(Sndfile, "read", None)
    assert [f["kind"] for f in report(out, html=tmp_path / "page.html")["findings"]] == ["shared audio", "shared texts"]


def test_a_duration_column_gives_the_hours_and_is_checked_against_the_clips(tmp_path):
    rows = [{**r, "duration": {"t4": 0.7, "t5": None}.get(r["id"], 0.5)} for r in clean()["train"]]
    out = prepared(tmp_path, {"train": rows})
    result = report(out)
    assert result["hours"] == pytest.approx(12.2 / 3600)
    assert [(finding["kind"], finding["rows"]) for finding in result["findings"]] == [("wrong durations", ["t4"])]
    assert report(after_the_step(tmp_path / "after", out, result["findings"][0]["step"]))["findings"] == []


def texts(folder, lines, column="text"):
    datasets.Dataset.from_dict({column: lines}).save_to_disk(str(folder))
    return folder


@pytest.mark.parametrize(
    "lines, odd",
    [
        (["GROSS <unk>", "STRAßE [noise]", "JA", "Nein"], [3]),
        (["A sentence.", "Another one.", "A third.", "OK", "no", "SHOUTED WORDS", "12"], [5]),
        (["你好", "谢谢", "再见", "用 iPhone", "看 NBA"], []),
    ],
)
def test_letter_case_is_judged_by_what_most_rows_do(tmp_path, lines, odd):
    result = report(texts(tmp_path / "in", lines))
    assert [name for finding in result["findings"] for name in finding["rows"]] == [f"train, row {i}" for i in odd]
    assert result["splits"]["train"]["hours"] is None
    for finding in result["findings"]:
        after = report(after_the_step(tmp_path / "after", tmp_path / "in", finding["step"]))
        assert after["rows"] == len(lines) - len(odd) and not after["findings"]


def test_columns_of_other_names_are_named_and_a_wrong_name_lists_the_real_ones(tmp_path):
    folder = texts(tmp_path, ["ab", "", None], "orth")
    assert report(folder)["splits"]["train"]["alphabet"] == {}
    assert report(folder, text_column="orth")["findings"][0]["count"] == 2
    with pytest.raises(SpecError, match=r"text_column must name one of the columns \['orth'\]"):
        report(folder, text_column="ort")
    with pytest.raises(SpecError, match="no duration"):
        report(folder, duration_column="orth")


def test_any_output_gives_the_same_figures(tmp_path, corpus):
    def train(dirs):
        return report(dirs)["splits"]["train"]

    assert main(["combine", str(corpus), "--out", str(tmp_path / "all")]) == 0
    buckets = dict(enumerate(sorted(corpus.glob("dataset_shard_*"))))
    assert train(corpus) == train(buckets) == train(tmp_path / "all") == train([b / "train" for b in buckets.values()])
    assert train(buckets[0])["rows"] == 12


def test_corpora_are_told_apart_and_repeats_on_purpose_are_no_finding(tmp_path, corpus):
    other = prepared(tmp_path, {"train": [row(f"t{i}", "six", "z", seconds=0.25) for i in range(4)]})
    dirs = {"own": corpus, "other": other}
    select(dirs, [choose.Mix({"other": 3}), choose.Shuffle(1)], out=tmp_path / "mix", split="train", concurrent=3)
    mixed, apart = report(tmp_path / "mix"), report(dirs)
    assert mixed["findings"] == apart["findings"] == []
    for result, times in ((mixed, 3), (apart, 1)):
        found = result["splits"]["train"]["corpora"]
        assert {name: figures["rows"] for name, figures in found.items()} == {"other": 4 * times, "own": 24}
        assert found["other"]["alphabet"] == dict.fromkeys("isx", 4 * times)
        assert found["other"]["hours"] == pytest.approx(times / 3600)


def refuse_t7(row):
    if row["id"] == "t7":
        raise ValueError(MARKUP)


def test_the_funnel_tells_what_each_job_and_step_dropped(tmp_path):
    steps = [Transcode(duration_column="duration"), Filter([("speaker", "!=", "b")]), refuse_t7]
    out = prepared(tmp_path, {"train": clean()["train"]}, map_func=steps, on_error="skip", max_bad_rows=1)
    select(out, [choose.Take(rows=5)], out=tmp_path / "few")
    first, second = report(tmp_path / "few")["funnel"]
    assert [(stage["job"], stage["rows_in"], stage["rows"]) for stage in (first, second)] == [
        ("out", 24, 15),
        ("few", 15, 5),
    ]
    filtered, bad = first["losses"]
    assert "speaker != 'b'" in filtered["step"] and (filtered["rows"], filtered["hours"]) == (
        8,
        pytest.approx(4 / 3600),
    )
    assert bad["rows"] == 1 and MARKUP in next(iter(bad["causes"]))
    assert [(loss["step"][:4], loss["rows"]) for loss in second["losses"]] == [("Take", 10)]
    shutil.rmtree(out)
    assert [stage["gone"] for stage in report(tmp_path / "few", html=tmp_path / "page.html")["funnel"]] == [True, False]


def test_the_page_is_self_contained_plays_its_rows_and_shows_markup_as_text(tmp_path, capsys):
    splits = clean()
    splits["train"].append(planted := row(MARKUP, MARKUP * 2 + "\x1b[2j", MARKUP))
    out, page = prepared(tmp_path, splits), tmp_path / "new/page.html"
    assert main(["report", str(out), "--html", str(page)]) == 0
    printed = capsys.readouterr().out
    assert f"text too long: 1 (see {MARKUP})" in printed and len(printed.splitlines()) < 12
    tags, content, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), content.append
    parser.feed(page.read_text())
    names = [name for name, _ in tags]
    assert names.count("svg") == 6 and not {"img", "script", "link"} & set(names) and MARKUP in "".join(content)
    sources = [dict(attributes)["src"] for name, attributes in tags if "src" in dict(attributes)]
    assert len(sources) == 7 and sources[0] == "data:audio/wav;base64," + base64.b64encode(planted["audio"]).decode()


def test_an_empty_output_has_a_report_and_an_unfinished_one_an_error(tmp_path, run):
    files = data.numbered_parquet(tmp_path, 2)
    empty = run("parquet", files, map_func=[Filter([("id", "<", 0)])], concurrent=3)
    result = report(empty, html=tmp_path / "page.html")
    assert (result["splits"]["train"]["rows"], result["findings"]) == (0, [])
    assert result["funnel"][0]["losses"][0]["rows"] == 50
    with pytest.raises(OutputError, match="dataset_shard_1 is not finished"):
        report(run("parquet", files, concurrent=2, only_buckets=[0]))


def rated(row):
    number = int(row["id"][1:])
    return {"hypothesis": f"{MARKUP} {number}", "cer": None if number == 3 else number / 20}


def test_error_rates_show_the_worst_rows_and_what_each_threshold_keeps(tmp_path, capsys):
    out = prepared(tmp_path, clean(), map_func=rated)
    rates = report(out, html=tmp_path / "page.html")["splits"]["train"]["error_rates"]
    assert list(rates) == ["cer"] and rates["cer"]["rows"] == 23 and rates["cer"]["worst"][:2] == ["t23", "t22"]
    for kept in rates["cer"]["kept"]:
        view = tmp_path / f"kept-{kept['threshold']}"
        select(out, [Filter([("cer", "<=", kept["threshold"])])], split="train", out=view)
        stats = json.loads((view / "stats.json").read_text())
        assert (kept["rows"], kept["hours"]) == (stats["rows"], pytest.approx(stats["rows"] * 0.5 / 3600))
    page = (tmp_path / "page.html").read_text()
    worst = page.partition("The worst rows by cer")[2].partition("</details>")[0]
    assert worst.count("<audio") == 10 and "cer 115.0%" in worst and "&gt; 23" in worst and MARKUP not in page
    assert main(["report", str(out)]) == 0 and "cer of train: mean 59.3%" in capsys.readouterr().out
