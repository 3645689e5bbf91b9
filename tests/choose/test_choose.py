import pickle
from collections import Counter

import datasets
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sis_datasets import DataError, SpecError
from sis_datasets.choose import HoldOut, Mix, Shuffle, Sort, Take, Unique, Without


def rows(count=200, speakers=20, **more):
    columns = {"id": [f"u{i}" for i in range(count)], "speaker": [f"s{i % speakers}" for i in range(count)]}
    return datasets.Dataset.from_dict({**columns, "duration": [18.0 * (1 + i % 3) for i in range(count)], **more})


def of(dataset, column="id"):
    return dataset.with_format("arrow")[:][column].to_pylist()


def test_the_choices_never_change():
    assert of(Shuffle(1)(rows(6))) == ["u2", "u1", "u4", "u0", "u3", "u5"]
    assert of(Take(rows=3, seed=7)(rows())) == ["u38", "u133", "u157"]
    assert sorted(set(of(HoldOut({"dev": 0.15}, by="speaker")(rows())["dev"], "speaker"))) == ["s16", "s8"]


def test_a_shuffle_follows_from_the_names_and_the_seed():
    shuffled = of(Shuffle(1)(rows()))
    assert shuffled == of(Shuffle(1)(rows().shuffle(5))) != of(Shuffle(2)(rows()))
    assert sorted(shuffled) == sorted(of(rows())) != shuffled


@pytest.mark.parametrize("names", [None, [None] * 200, ["same"] * 200, [i // 2 for i in range(200)]])
def test_rows_without_a_name_of_their_own_are_shuffled_and_taken_one_by_one(names):
    dataset = datasets.Dataset.from_dict({"n": range(200)} | ({} if names is None else {"id": names}))
    order = of(Shuffle(0)(dataset), "n")
    assert sorted(order) == list(range(200)) and sum(abs(a - b) == 1 for a, b in zip(order, order[1:])) < 10
    assert len(Take(rows=7)(dataset)) == 7


@settings(max_examples=20)
@given(st.floats(0.001, 0.9), st.floats(0.001, 1), st.sampled_from([None, "speaker"]), st.integers())
def test_a_take_stops_when_it_has_enough_and_lies_inside_a_larger_one(hours, more, by, seed):
    small, large = (Take(hours=amount, by=by, seed=seed)(rows()) for amount in (hours, hours + more))
    seconds = Counter()
    for group, duration in zip(of(small, by or "id"), of(small, "duration")):
        seconds[group] += duration
    assert seconds.total() - max(seconds.values()) < hours * 3600 <= seconds.total() + 1e-6
    assert of(small) == [name for name in of(large) if name in set(of(small))]
    assert by is None or set(Counter(of(small, by)).values()) == {10}


@pytest.mark.parametrize(("fraction", "count"), [(0.1, 30), (0.07, 21), (0.001, 1), (0, 0), (1, 300)])
def test_a_fraction_is_exact(fraction, count):
    assert len(Take(fraction=fraction)(rows(300))) == count


def test_no_speaker_is_in_two_splits_and_later_steps_apply_to_each():
    splits = HoldOut({"test": 0.2, "dev": 0.1}, by="speaker")(rows())
    assert list(splits) == ["train", "dev", "test"] and sum(map(len, splits.values())) == 200
    assert sum(len(set(of(split, "speaker"))) for split in splits.values()) == 20
    assert 720 <= sum(of(splits["test"], "duration")) < 720 + 400
    assert Take(rows=4)(splits).num_rows == {"train": 4, "dev": 4, "test": 4}
    again = HoldOut({"probe": 0.1})(splits)
    assert of(again["dev"]) == of(splits["dev"]) and len(again["train"]) + len(again["probe"]) == len(splits["train"])
    with pytest.raises(SpecError, match="a second split 'dev'"):
        HoldOut({"dev": 0.1})(splits)


def test_held_out_speakers_never_move_into_the_training_when_others_go():
    step = HoldOut({"dev": 0.3}, by="speaker")
    grown, before = (set(of(step(rows(10 * n, n))["dev"], "speaker")) for n in (30, 20))
    assert set() < grown & {f"s{i}" for i in range(20)} <= before


def test_unknown_speakers_are_held_out_last_and_repeats_stay_together():
    dataset = rows(speaker=[None if i % 2 else f"s{i}" for i in range(200)])
    assert None not in of(HoldOut({"dev": 0.9}, by="speaker")(dataset)["dev"], "speaker")
    splits = HoldOut({"dev": 1})(Mix({"a": 3})(rows(corpus=["a"] * 200)))
    assert not set(of(splits["train"])) & set(of(splits["dev"])) and len(splits["dev"]) % 3 == 0


def test_unique_keeps_the_first_and_every_null_and_compares_audio_by_its_bytes():
    assert of(Unique("text")(rows(6, text=["a", None, "b", "a", None, "b"]))) == ["u0", "u1", "u2", "u4"]
    assert of(Unique("labels")(rows(3, labels=[[1, 2], [12], [1, 2]]))) == ["u0", "u1"]
    assert len(Unique("speaker")(rows(5000, 7))) == 7
    clips = [{"bytes": data, "path": path} for data, path in ((b"x", "a"), (b"x", "b"), (b"y", "a"))]
    dataset = datasets.Dataset(pa.table({"id": [0, 1, 2], "audio": clips})).cast_column("audio", datasets.Audio())
    assert of(Unique("audio")(dataset)) == [0, 2]


def test_sort_is_stable_and_puts_nulls_last():
    dataset = rows(5, n=[2, None, 1, 2, 1])
    assert of(Sort("n")(dataset)) == ["u2", "u4", "u0", "u3", "u1"]
    assert of(Sort("n", descending=True)(dataset)) == ["u0", "u3", "u2", "u4", "u1"]


def test_without_compares_numbers_as_text_and_no_null(tmp_path):
    other = {"dev": {"n": [1, None]}, "test": {"n": [3]}}
    datasets.DatasetDict({k: datasets.Dataset.from_dict(v) for k, v in other.items()}).save_to_disk(tmp_path)
    dataset = rows(4, n=["1", None, "2", "3"])
    assert of(Without(tmp_path, on="n")(dataset)) == ["u1", "u2"]
    assert of(Without([tmp_path], on="n", split="dev")(dataset)) == ["u1", "u2", "u3"]
    with pytest.raises(SpecError, match=r"other output: there is no column 'id', only \['n'\]"):
        Without(tmp_path, on="id")(dataset)
    with pytest.raises(SpecError, match="float64 here and int64 in the other"):
        Without(tmp_path, on="n")(rows(1, n=[1.0]))


def test_mix_repeats_and_thins():
    mixed = Mix({"a": 2.5, "b": 0.2, "c": 0})(rows(corpus=list("abcd") * 50))
    assert Counter(of(mixed, "corpus")) == {"a": 125, "b": 10, "d": 50}
    assert Counter(Counter(of(mixed)).values()) == {3: 25, 2: 25, 1: 60}


def test_a_field_of_a_struct_can_play_a_role():
    dataset = datasets.Dataset.from_dict({"json": [{"speaker": i % 4, "duration": 360} for i in range(20)]})
    assert HoldOut({"dev": 0.1}, by="json.speaker")(dataset).num_rows == {"train": 15, "dev": 5}


@pytest.mark.parametrize(
    ("step", "dataset", "message"),
    [
        (Take(hours=3), rows(), r"Take\(hours=3\): 3 hours are asked for, but 200 rows have 1.995 hours"),
        (Take(rows=201), rows(), "201 rows are asked for, but there are 200"),
        (HoldOut({"a": 1, "b": 1}), rows(), "1 hours are asked for b, .* 1.995 hours, and 0.9.* are left after a"),
        (Take(hours=1), rows().remove_columns("duration"), "none of these 200 rows has one"),
        (HoldOut({"dev": 1}), rows(3, duration=[1, None, float("nan")]), "2 of 3 rows have none"),
        (Take(rows=1, by="speeker"), rows(), "no column 'speeker', only.*speaker"),
        (Take(rows=1, by="n"), rows(2, n=[None, None]), "null in all 2 rows"),
        (Mix({"own": 2}), rows(1, corpus=["a"]), r"no corpus 'own', only \['a'\]"),
        (Mix({"own": 2}), rows(), "no column corpus"),
        (Sort("n"), rows(1, n=[[1]]), "has no order"),
        (Shuffle(0), {"id": 1}, "is a step of choose"),
    ],
)
def test_what_cannot_be_had_is_an_error_with_the_figures(step, dataset, message):
    with pytest.raises((DataError, SpecError), match=message):
        step(dataset)


@pytest.mark.parametrize(
    "make",
    [
        Take,
        lambda: Take(hours=1, rows=1),
        lambda: Take(hours="1"),
        lambda: Take(rows=1.5),
        lambda: Take(fraction=10),
        lambda: HoldOut({"train": 1}),
        lambda: HoldOut({"../x": 1}),
        lambda: HoldOut(5),
        lambda: Mix({"a": -1}),
        lambda: Shuffle(None),
        lambda: Unique(["a", "b"]),
        lambda: Without([], on="id"),
    ],
)
def test_wrong_arguments_are_refused_at_once(make):
    with pytest.raises(SpecError):
        make()


def test_steps_pickle_under_their_public_name():
    stored = pickle.dumps(step := HoldOut({"dev": 5}, by="speaker"))
    assert pickle.loads(stored) == step and type(step).__module__ == "sis_datasets.choose"


def languages(**speakers):
    """Each speaker has ten rows of six minutes in each of their languages."""
    pairs = [(language, speaker) for language, own in speakers.items() for speaker in own for _ in range(10)]
    columns = {"language": [pair[0] for pair in pairs], "speaker": [pair[1] for pair in pairs]}
    return datasets.Dataset.from_dict({"id": range(len(pairs)), "duration": [360.0] * len(pairs), **columns})


@pytest.mark.parametrize("by", [None, "speaker"])
def test_each_value_of_per_gives_the_hours(by):
    dataset = languages(de=[f"d{n}" for n in range(90)], en=list("abcde"))
    parts = HoldOut({"dev": 2, "test": 1}, by=by, per="language")(dataset)
    counts = {name: Counter(of(part, "language")) for name, part in parts.items()}
    assert counts == {"train": {"de": 870, "en": 20}, "dev": {"de": 20, "en": 20}, "test": {"de": 10, "en": 10}}
    assert all(of(part) == sorted(of(part)) for part in parts.values())


@pytest.mark.parametrize("seed", range(8))
def test_a_speaker_of_two_values_stays_in_one_split(seed):
    dataset = languages(de=list("abcdefghijkl"), en=list("ghijklmnopqrst"), fr=list("aglt"))
    parts = HoldOut({"dev": 2}, by="speaker", per="language", seed=seed)(dataset)
    assert not set(of(parts["dev"], "speaker")) & set(of(parts["train"], "speaker"))
    assert all(Counter(of(parts["dev"], "language"))[language] >= 20 for language in ("de", "en", "fr"))


@pytest.mark.parametrize(("speakers", "cause"), [(["a"], "2 hours are asked"), ([None] * 3, "null in all 30 rows")])
def test_a_value_that_cannot_give_its_hours_is_named(speakers, cause):
    with pytest.raises(DataError, match=f"where language is 'en': .*{cause}"):
        HoldOut({"dev": 2}, by="speaker", per="language")(languages(de=list("uvwxyz"), en=speakers))


def test_a_value_that_is_held_out_whole_is_named(caplog):
    HoldOut({"dev": 0.2}, by="speaker", per="language")(languages(de=list("uvw"), en=["a"]))
    assert "leaves no row for train where language is 'en'" in caplog.text and "'de', dev gets 5.0 times" in caplog.text
