import gzip
import json

from support import data
from support.sis import Setup, needs_sisyphus
from support.views import ids_of, rows_of

pytestmark = needs_sisyphus

PINNED = ["SelectJob.w9XNwTbqZaeR", "SelectJob.Rf928mOprNZI", "CombineBucketsJob.KHCJgVI37YZ5"]
PINNED += ["AddColumnsJob.KJAkoFxeJ2ul", "AddColumnsJob.ii6xcb0DRRys"]
HEAD = """
from sis_datasets import Filter, SpecError
from sis_datasets.choose import *
from sis_datasets.jobs import AddColumnsJob, CombineBucketsJob, SelectJob, TransformAndMapHuggingFaceDatasetJob
from support import functions
"""


def test_ids_are_pinned_and_follow_the_meaning(tmp_path):
    code = """
import pickle, sys
a, b = (TransformAndMapHuggingFaceDatasetJob(name, concurrent=2) for name in ("lab/a", "lab/b"))
steps = [Filter([("duration", "<=", 20)]), Unique("text"), Without(b.out_dirs, on="text"),
         Take(hours=100, by="speaker"), HoldOut({"dev": 5, "test": 5}, by="speaker"),
         Mix({"a": 2.5}), Sort("id"), Shuffle(1), functions.even_ids]
jobs = [SelectJob({"a": a.out_dirs, "b": b.out_dirs}, steps, split="train", concurrent=50), SelectJob(a.out_dirs, [])]
jobs += [CombineBucketsJob(a.out_dirs, split="dev")]
jobs += [AddColumnsJob(a.out_dirs, map_func=functions.logged)]
jobs += [AddColumnsJob(a.out_dirs[0], map_func=functions.slow_batch, map_opts={"batched": True})]
assert jobs[3] is AddColumnsJob(a.out_dirs, map_func=[functions.logged], map_opts={}, on_error="skip")
print(*(job.job_id().rpartition("/")[2] for job in jobs))
pickle.dumps(jobs)
assert not {"datasets", "pyarrow", "numpy"} & set(sys.modules)

def job(*steps):
    return SelectJob(a.out_dirs, steps)

assert job(Shuffle(1)) is SelectJob(list(a.out_dirs.values()), Shuffle(seed=1)) is not job(Shuffle(2))
assert job(Take(hours=5)) is job(Take(hours=5.0, seed=0)) is not job(Take(rows=5))
assert job(HoldOut({"a": 1, "b": 2})) is job(HoldOut({"b": 2, "a": 1}))
assert job(Sort("id")) is not job(Unique("id"))
assert SelectJob({"a": a.out_dirs, "b": b.out_dirs}, []) is not SelectJob({"b": b.out_dirs, "a": a.out_dirs}, [])
assert set(b.out_dirs.values()) < job(Without(b.out_dirs, on="id"))._sis_inputs
for wrong in (lambda dataset: dataset, Filter(lambda row: True), Shuffle, "shuffle"):
    try:
        job(wrong)
    except SpecError:
        continue
    raise AssertionError(wrong)
"""
    assert Setup(tmp_path).python(HEAD + code).split()[:5] == PINNED


def test_a_chain_through_views_under_the_manager(tmp_path):
    files = data.numbered_parquet(tmp_path)
    config = f"""
files = {{"train": {files[:3]!r}, "test": {files[2:]!r}}}
raw = TransformAndMapHuggingFaceDatasetJob("parquet", load_dataset_opts={{"data_files": files}}, concurrent=2)
test = CombineBucketsJob(raw.out_dirs, split="test").out_dir
steps = [Without(test, on="id"), functions.even_ids, Shuffle(1)]
view = SelectJob({{"own": raw.out_dirs}}, steps, split="train", concurrent=3)
copy = TransformAndMapHuggingFaceDatasetJob(view.out_dirs)
tk.register_output("stats", view.out_stats)
tk.register_output("copy", copy.out_dir)
tk.register_output("text", ExtractTextFromHuggingFaceDatasetJob(view.out_dirs).out_text)
"""
    setup = Setup(tmp_path / "setup", HEAD + config)
    setup.run()
    rows = rows_of(setup.output("copy"))
    assert rows == rows_of(setup.job("Select")) and sorted(ids_of(setup.output("copy"))) == list(range(0, 50, 2))
    assert gzip.decompress(setup.output("text").read_bytes()).decode().splitlines() == [row["text"] for row in rows]
    assert json.loads(setup.output("stats").read_text())["dropped"] == 50
