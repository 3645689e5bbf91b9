import json
import os

from support import data
from support.sis import Setup, needs_sisyphus

pytestmark = needs_sisyphus

IDS = """
import sys
from sisyphus import tk
from sis_datasets.jobs import ReportJob
a, b = tk.Path("/a"), tk.Path("/b")
assert ReportJob({0: a}) is ReportJob(a, deep=False, text_column=None)
assert ReportJob({"x": a, "y": b}) is ReportJob({"y": b, "x": [a]})
print(ReportJob(a).job_id(), ReportJob({"x": a, "y": b}, deep=True, text_column="orth").job_id())
assert not {"numpy", "pyarrow"} & set(sys.modules)
"""


def test_the_jobs_id_is_pinned(tmp_path):
    assert Setup(tmp_path).python(IDS).split()[:2] == [
        f"sis_datasets/jobs/ReportJob.{pinned}" for pinned in ("ZO7Im85kVWKC", "oBJgFo71e72y")
    ]


def test_the_job_writes_the_page_and_the_json_whatever_it_finds(tmp_path, run):
    out = run("webdataset", data.speech_tars(tmp_path, 1) * 2, concurrent=2)
    config = f"""
job = ReportJob([tk.Path(f"{out}/dataset_shard_{{n}}") for n in range(2)], deep=True)
tk.register_output("page", job.out_html)
tk.register_output("json", job.out_json)
"""
    setup = Setup(tmp_path / "setup", "from sis_datasets.jobs import ReportJob" + config)
    setup.run()
    result = json.loads(setup.output("json").read_text())
    assert [(f["kind"], f["count"]) for f in result["findings"]] == [("repeated names", 10), ("repeated audio", 10)]
    assert result["splits"]["train"]["rows"] == 20 and "words of 00_00" in setup.output("page").read_text()
    job = setup.job("ReportJob")
    assert sorted(os.listdir(job / "output")) == ["report.html", "report.json"]
    assert sorted(log.name for log in job.glob("log.measure.*")) == ["log.measure.1", "log.measure.2"]
