import runpy

import pytest

from sis_datasets import open_dataset
from support import data

torch = pytest.importorskip("torch", reason="needs torch; `make test` runs this in a second environment")


def test_a_model_that_the_parent_has_used_does_not_deadlock_the_workers(tmp_path, run):
    model = torch.nn.Sequential(torch.nn.Linear(800, 2000), torch.nn.Linear(2000, 4))
    torch.set_num_threads(4)
    model(torch.ones(500, 800)).sum().backward()

    def embed(row):
        with torch.no_grad():
            return {"embedding": model(torch.from_numpy(row["wav"]["array"]).repeat(100, 1))[0]}

    result = open_dataset(run("webdataset", data.speech_tars(tmp_path), map_func=embed))
    assert result.select_columns("embedding").with_format("torch")[:]["embedding"].shape == (40, 4)


def test_the_data_loader_example_gives_each_rank_its_bucket(tmp_path, run):
    out = run(
        "webdataset",
        data.speech_tars(tmp_path),
        concurrent=2,
        map_func=lambda row: {"audio": row["wav"], "text": row["txt"]},
        map_opts={"remove_columns": "wav"},
    )
    loader = runpy.run_path(str(data.ROOT / "examples/training/data_loader.py"))["loader_for"](
        out, rank=1, world_size=2
    )
    batches = list(loader)
    assert sorted(text for _, _, texts in batches for text in texts) == [
        f"words of {key}" for key in data.keys_of([1, 3])
    ]
    assert batches[0][0].shape[1] == 800


def test_each_worker_of_each_bucket_draws_its_own_numbers(tmp_path, run):
    def draw(row):
        return {"gain": torch.rand((), dtype=torch.float64).item()}

    assert (
        len(set(open_dataset(run("parquet", data.numbered_parquet(tmp_path), map_func=draw, concurrent=4))["gain"]))
        == 100
    )
