"""`returnn_dataset` in a Sisyphus config."""

import json

import pytest

from support.sis import WITHOUT_RETURNN, Setup, needs_sisyphus

pytestmark = needs_sisyphus
HEAD = """
import copy, json, pickle, sys
from sisyphus import tk
from sisyphus.hash import short_hash
from sisyphus.tools import extract_paths
from sis_datasets.choose import Shuffle
from sis_datasets.jobs import *
from sis_datasets.training import returnn_dataset
"""
PINNED = ["sJqes8FRPbxx", "l0jIUSxqOpyU", "Hwytr3mgxaLS", "RJZpx8MCkS3l"]


@pytest.mark.parametrize("start", ["", WITHOUT_RETURNN])
def test_each_job_s_dataset_waits_for_it_and_has_a_pinned_hash(tmp_path, start):
    code = """
raw = TransformAndMapHuggingFaceDatasetJob("lab/corpus", concurrent=2)
jobs = [raw, DownloadAndPrepareHuggingFaceDatasetJob("lab/corpus"), AddColumnsJob(raw.out_dirs, map_func=len)]
jobs += [SelectJob(raw.out_dirs, [Shuffle(1)]), SelectJob(raw.out_dirs, [Shuffle(1)], concurrent=3)]
jobs.append(CombineBucketsJob(raw.out_dirs))
for job in jobs:
    dirs = getattr(job, "out_dirs", None) or {0: job.out_dir}
    assert extract_paths(job.returnn_dataset()) == set(dirs.values())
    assert short_hash(job.returnn_dataset(split="a")) == short_hash(returnn_dataset(dirs, split="a", text_column=None))
assert not {"numpy", "pyarrow", "returnn.datasets"} & set(sys.modules)
found = [raw.returnn_dataset(), raw.returnn_dataset(split="train", partition_epoch=25), jobs[3].returnn_dataset()]
found.append(returnn_dataset("/data/prepared"))
assert short_hash(copy.deepcopy(found)) == short_hash(found)
print(json.dumps(list(map(short_hash, found))))
pickle.loads(pickle.dumps(found))
"""
    assert json.loads(Setup(tmp_path).python(start + HEAD + code).splitlines()[0]) == PINNED
