"""`sis_datasets.training` under torch's own loader and `torch.distributed`."""

import json
import re
from functools import partial

import numpy as np
import psutil
import pytest

from sis_datasets import DataError, select
from sis_datasets.choose import Mix, Shuffle
from sis_datasets.training import DurationBatches, TrainingDataset, pad
from support import data
from support.corpora import in_buckets, mix, spoken
from support.exports import stored
from support.torchrun import torchrun

torch = pytest.importorskip("torch", reason="needs torch; `make test` runs this in a second environment")


def loader_of(dataset, method="fork", seconds=2, workers=2):
    options = {"collate_fn": partial(pad, format="torch"), "num_workers": workers, "multiprocessing_context": method}
    return torch.utils.data.DataLoader(dataset, batch_sampler=DurationBatches(dataset, seconds=seconds), **options)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_give_the_batches_of_the_main_process_as_tensors(tmp_path, method):
    # At this rate, full batches are large enough to be written into shared memory.
    dataset = TrainingDataset(mix(tmp_path), columns=["text", "labels"], sampling_rate=48_000)
    loader = loader_of(dataset, method)
    for indices, batch in zip(loader.batch_sampler, loader, strict=True):
        wanted = pad([dataset[index] for index in indices])
        assert batch.keys() == wanted.keys() and batch["name"] == wanted["name"]
        for key in ("audio", "audio_lengths", "labels", "labels_lengths"):
            assert batch[key].numpy().dtype == wanted[key].dtype and np.array_equal(batch[key], wanted[key])


def test_a_worker_s_error_names_the_row(tmp_path):
    rows = [*spoken([0]), {**spoken([1])[0], "audio": {"bytes": b"no audio"}}]
    with pytest.raises(DataError, match="index 1: .*name 'u1': the audio cannot be decoded"):
        list(loader_of(TrainingDataset(stored(tmp_path / "out", rows))))


def test_a_worker_s_private_memory_is_the_same_for_a_thousand_times_the_rows(tmp_path):
    out, private = in_buckets(tmp_path / "out", spoken(range(1000), format="WAV")), []
    for factor in (2, 2000):
        select({"a": out}, [Mix({"a": factor}), Shuffle(1)], out=(view := tmp_path / f"view{factor}"), concurrent=4)
        before = set(psutil.Process().children())
        batches = iter(loader_of(TrainingDataset(view), "spawn", workers=1))
        assert all(next(batches) for _ in range(200))
        private.append(max(each.memory_full_info().uss for each in set(psutil.Process().children()) - before))
    assert private[1] - private[0] < 8e6  # the index alone has 24 MB


def test_a_training_that_is_killed_on_two_ranks_goes_on_with_three_and_has_each_row_once(tmp_path):
    out = in_buckets(tmp_path / "out", spoken(range(500), format="WAV"))
    select({"a": out}, [Mix({"a": 4}), Shuffle(1)], out=tmp_path / "view", concurrent=5)
    command = data.ROOT / "examples/training/data_loader.py", "view", "model.pt", "--seconds=1", "--save-every=20"

    def steps():
        return list(map(json.loads, re.findall(r'{"update.*?}', (tmp_path / "torchrun.log").read_text())))

    with torchrun(2, *command, cwd=tmp_path) as training:
        data.wait_for(lambda: len(steps()) > 50 or training.poll() is not None)
    saved = torch.load(tmp_path / "model.pt")
    kept = [step for step in steps() if step["update"] <= saved["updates"]]  # the later ones are lost with the model
    assert 0 < saved["batches"]["rows_taken"] < 2000 and len(kept) == 2 * saved["updates"]
    with torchrun(3, *command, cwd=tmp_path) as training:
        assert training.wait(300) == 0, (tmp_path / "torchrun.log").read_text()[-3000:]
    names = [f"a/u{number}{repeat}" for number in range(500) for repeat in ("", "~2", "~3", "~4")]
    assert sorted(name for step in kept + steps() for name in step["rows"]) == sorted(names)
    assert {step["rank"] for step in steps()} == {0, 1, 2}
