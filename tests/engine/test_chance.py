"""Workers, buckets and attempts draw their own random numbers."""

import random

import numpy as np
import pytest

from sis_datasets import FunctionError, open_dataset
from support import data

RNG, LEGACY = np.random.default_rng(), np.random.RandomState()


def draw(row):
    return {
        "python": random.random(),
        "numpy": np.random.rand(),
        "rng": RNG.random(),
        "child": RNG.spawn(1)[0].random(),
        "legacy": LEGACY.rand(),
    }


def draw_in_forks(dataset):
    return dataset.map(draw, num_proc=2)


def assert_all_differ(out):
    columns = open_dataset(out).to_dict()
    assert {name: len(set(columns[name])) for name in draw({})} == dict.fromkeys(draw({}), 100)


@pytest.fixture(autouse=True)
def unseeded():
    yield
    np.random.set_bit_generator(np.random.MT19937())


@pytest.mark.parametrize("arguments", [{"map_func": draw}, {"transform": draw_in_forks}])
def test_no_number_comes_twice(tmp_path, run, arguments):
    np.random.set_bit_generator(np.random.MT19937())
    assert_all_differ(run("parquet", data.numbered_parquet(tmp_path), concurrent=2, **arguments))


def test_a_seed_before_the_run_makes_it_repeatable_and_yet_no_number_comes_twice(tmp_path, run, monkeypatch):
    def fussy(row):
        if row["id"] == 75 and not (tmp_path / "mended").exists():
            raise ValueError
        return draw(row)

    files, arguments = data.numbered_parquet(tmp_path), {"num_proc": 1, "max_shard_size": 1000}
    np.random.seed(1)
    first, second = (run("parquet", files, map_func=draw, concurrent=2, **arguments) for _ in range(2))
    assert_all_differ(first)
    assert list(open_dataset(first)["numpy"]) == list(open_dataset(second)["numpy"])
    with pytest.raises(FunctionError):
        run("parquet", files, out=tmp_path / "resumed", map_func=fussy, **arguments)
    (tmp_path / "mended").touch()
    assert_all_differ(run("parquet", files, out=tmp_path / "resumed", map_func=fussy, **arguments))


def test_a_transform_has_its_own_numbers_in_each_bucket_however_they_are_launched(tmp_path, run):
    files, arguments = data.numbered_parquet(tmp_path), {"transform": lambda rows: rows.map(draw), "concurrent": 2}
    for name, buckets in (("apart", [0]), ("apart", [1]), ("together", None)):
        random.seed(0), np.random.seed(0)
        run("parquet", files, out=tmp_path / name, only_buckets=buckets, **arguments)
    assert_all_differ(tmp_path / "apart")
    assert list(open_dataset(tmp_path / "apart")["numpy"]) == list(open_dataset(tmp_path / "together")["numpy"])


def test_two_unseeded_runs_of_one_process_differ(tmp_path, run):
    np.random.set_bit_generator(np.random.MT19937())
    first, second = (open_dataset(run("parquet", data.numbered_parquet(tmp_path), map_func=draw)) for _ in range(2))
    assert not set(first["numpy"]) & set(second["numpy"])


def test_a_function_that_seeds_itself_keeps_its_results(tmp_path, run):
    own = np.random.default_rng(5)

    def seeded(row):
        np.random.seed(row["id"])
        return {"by_row": np.random.rand(), "own": own.random()}

    found = open_dataset(run("parquet", data.numbered_parquet(tmp_path), map_func=seeded, num_proc=1))
    assert list(found["by_row"]) == [np.random.RandomState(n).rand() for n in range(100)]
    assert list(found["own"]) == np.random.default_rng(5).random(100).tolist()
