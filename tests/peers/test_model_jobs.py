"""Job ids must never change. If one of these fails, fix the code and not the test."""

import json

from support.sis import Setup, needs_sisyphus

JOBS = """
import json, pickle, sys
from sisyphus import tk
from sis_datasets import Batched, SpecError
from sis_datasets.choose import HoldOut
from sis_datasets.jobs import *
from sis_datasets.speech import *
from support.functions import slow_batch

def jobs(seconds=None, device=None, reuse=None):
    cut = TransformAndMapHuggingFaceDatasetJob("talks", map_func=Segment(max_seconds=20), concurrent=2)
    whisper = Transcribe("openai/whisper-small", language="de", seconds=seconds, device=device)
    steps = [whisper, ErrorRate(), Batched(slow_batch, seconds=seconds), Transcribe(tk.Path("/m"), output_column="b")]
    heard = AddColumnsJob(cut.out_dirs, map_func=steps, reuse=reuse)
    parts = SelectJob(heard.out_dirs, [HoldOut({"dev": 1}, per="corpus")], concurrent=2, balance="hours")
    return [cut, heard, parts, ExportTranscriptsJob(parts.out_dirs, format="ctm", text_column="hypothesis")]

assert jobs() == jobs(100, "cuda", tk.Path("/earlier")) and tk.Path("/m") in jobs()[1]._sis_inputs
assert len({AddColumnsJob(tk.Path("/a"), map_func=Transcribe(name)) for name in ("a/b", "a/b@v2", "a/c")}) == 3
try:
    AddColumnsJob(tk.Path("/a"), map_func=Batched(lambda batch: batch))
    raise AssertionError
except SpecError:
    assert not {"datasets", "pyarrow", "torch", "transformers"} & set(sys.modules)
pickle.dumps(jobs())
print(json.dumps([job.job_id().rpartition("/")[2] for job in jobs()]))
"""


PINNED = [
    "TransformAndMapHuggingFaceDatasetJob.mjWUSwouyJAt",
    "AddColumnsJob.PqqBN01JUnW6",
    "SelectJob.DBNEIoy6DlNV",
    "ExportTranscriptsJob.FJVKzWPnA1wY",
]


@needs_sisyphus
def test_ids_are_pinned_and_know_nothing_of_sizes_devices_or_reuse(tmp_path):
    assert json.loads(Setup(tmp_path).python(JOBS).splitlines()[0]) == PINNED
