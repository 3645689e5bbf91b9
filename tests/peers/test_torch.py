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


def test_each_worker_of_each_bucket_draws_its_own_numbers(tmp_path, run):
    def draw(row):
        return {"gain": torch.rand((), dtype=torch.float64).item()}

    assert (
        len(set(open_dataset(run("parquet", data.numbered_parquet(tmp_path), map_func=draw, concurrent=4))["gain"]))
        == 100
    )
