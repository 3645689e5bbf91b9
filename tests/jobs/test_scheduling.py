"""What the real Sisyphus would submit, asked of its own engine class without running a task."""

import json

import pytest

from sis_datasets import jobdir
from support import data
from support.sis import EAGER, Setup, needs_sisyphus

pytestmark = needs_sisyphus

# An engine that takes every submission, and whose tasks have always ended when the manager looks again.
DRIVER = """
import json, os, pathlib
from sisyphus import Task, gs, tk
from sisyphus.engine import EngineBase
from sis_datasets import jobdir
from sis_datasets.jobs.base import BaseJob

class Engine(EngineBase):
    ending = {}
    def task_state(self, task, task_id): return gs.STATE_UNKNOWN
    def reset_cache(self): pass
    def get_default_rqmt(self, task): return {}
    def get_task_termination_info(self, *_): return self.ending
    def __repr__(self): return os.urandom(8).hex()  # defeats the cache that keeps submissions for 30 s
    def get_submit_history(self, task):
        vars(task).pop("submit_history_cache", None)
        return super().get_submit_history(task)
    def submit_call(self, call, logpath, rqmt, name, task_name, ids):
        self.last = rqmt
        for index in ids:
            (folder / f"log.{task_name}.{index}").touch()
        return "some", "host"

class Some(BaseJob):
    fraction = 0
    def __init__(self): pass
    def tasks(self): yield Task("run", resume="run", rqmt={"time": 12, "mem": 4})
    def run(self): pass
    def completed_fraction(self): return self.fraction

def attempt(**ending):
    (task,) = job._sis_tasks()
    engine.submit(task)
    engine.ending = ending
    return [engine.last["time"], engine.last["mem"], task.state(engine, 1, force=True)]

engine, job = Engine(), Some()
job._sis_setup_directory()
folder = pathlib.Path(job._sis_path())
"""


def test_requests_and_tries_of_a_task_that_is_interrupted_again_and_again(tmp_path):
    setup = Setup(tmp_path)
    (tmp_path / "driver.py").write_text(
        DRIVER
        + """
seen = {"limits": [attempt(out_of_time=True), attempt(out_of_memory=True), attempt(out_of_time=True), attempt()]}
job.fraction = 0.1
seen["advanced"] = job._sis_tasks()[0].state(engine, 1, force=True)
job.fraction = 0
seen["resumed"] = jobdir.resume(folder)
seen["then"] = [job._sis_tasks()[0].state(engine, 1, force=True), attempt(out_of_time=True)]
del job._sis_task_cache
job._resumes = False
seen["from zero"] = attempt()[0]
print(json.dumps(seen))
"""
    )
    seen = json.loads(setup.python("import driver").splitlines()[0])
    again = "interrupted_resumable"
    assert seen["limits"] == [[12, 4, again], [12, 4, again], [12, 8, again], [12, 8, "retry_error"]]
    assert seen["advanced"] == again and seen["resumed"] == [["run", 1]]
    assert seen["then"] == [again, [12, 8, again]] and seen["from zero"] == 24


@pytest.mark.parametrize("mark", ["error.run_plus_1000.500", "error.run.1500"])
def test_a_task_keeps_its_id_beyond_the_array_limit(tmp_path, mark):
    data.write(tmp_path, {mark: "", "error.run.1000": ""})
    assert jobdir.log_of(tmp_path, "run", 1500).name == "log.run_plus_1000.500"
    assert jobdir.resume(tmp_path) == [("run", 1000), ("run", 1500)] and not list(tmp_path.iterdir())


def test_the_arrays_of_a_task_run_side_by_side(tmp_path):
    """The first bucket waits for the last, which is in the next array."""
    recipe = """
import pathlib
from sisyphus import Task
from sis_datasets.jobs.base import BaseJob
from support import data

class Wide(BaseJob):
    def __init__(self):
        self.out = self.output_path("marks", directory=True)

    def tasks(self):
        yield Task("run", resume="run", rqmt={"cpu": 1, "mem": 1, "time": 1}, args=range(3))

    def run(self, bucket):
        marks = pathlib.Path(self.out.get_path())
        data.wait_for(lambda: bucket or (marks / "2").exists(), 60)
        (marks / str(bucket)).touch()
"""
    limit = "import sis_datasets.jobdir\nsis_datasets.jobdir.ARRAY_LIMIT = 2\n"
    setup = Setup(tmp_path, "from wide import Wide\ntk.register_output('marks', Wide().out)", limit + EAGER)
    (tmp_path / "recipe/wide.py").write_text(recipe)
    setup.run()
    assert sorted(path.name for path in setup.output("marks").iterdir()) == ["0", "1", "2"]
    assert (setup.output("marks").resolve().parents[1] / "log.run_plus_2.1").exists()


def test_the_example_settings_keep_what_our_tasks_need(tmp_path):
    setup = Setup(tmp_path, settings=(data.ROOT / "examples/sisyphus/settings.py").read_text())
    needed = ["SSL_CERT_FILE", "HTTPS_PROXY", "all_proxy", "AWS_PROFILE", "AWS_CA_BUNDLE", "HF_HUB_CACHE", "HF_TOKEN"]
    code = """
        import json, os, pickle, sys
        from sis_datasets.jobs import CombineBucketsJob

        job = CombineBucketsJob(["/some/bucket"])
        assert b"sesame" not in pickle.dumps(job._sis_environment) and "pyarrow" not in sys.modules
        job._sis_environment.modify_environment()
        print(json.dumps(dict(os.environ)))
    """
    said = setup.python(code, **dict.fromkeys([*needed, "OTHER"], "sesame"), PATH="/opt/sesame/bin")
    kept = json.loads(said.splitlines()[0])
    assert {name for name, value in kept.items() if value == "sesame"} == set(needed)
    assert kept["PATH"].startswith("/opt/sesame/bin:")
