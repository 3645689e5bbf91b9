import os
import tempfile
from contextlib import ExitStack

import pytest

# Before anything imports the Hub library: no test may reach the real Hub, a cloud or the user's caches.
_home = tempfile.TemporaryDirectory(prefix="sis-datasets-tests-")
os.environ.update(
    HF_HOME=_home.name, HF_ENDPOINT="http://127.0.0.1:9", HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_XET="1"
)
os.environ.update(
    HF_UPDATE_DOWNLOAD_COUNTS="0", HF_DATASETS_DISABLE_PROGRESS_BARS="1", AWS_EC2_METADATA_DISABLED="true"
)
for _name in ("HF_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_CACHE"):
    os.environ.pop(_name, None)

from hypothesis import settings  # noqa: E402

from sis_datasets import prepare  # noqa: E402
from support import data  # noqa: E402
from support.hub import Hub  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture
def serve(monkeypatch):
    with ExitStack() as stack:

        def start(folder, *args, **options):
            hub = stack.enter_context(Hub(folder, *args, **options))
            monkeypatch.setenv("HF_ENDPOINT", hub.url)
            return hub

        yield start


@pytest.fixture
def run(tmp_path):
    """`prepare` of one split into a new folder, which it returns."""
    made = []

    def run(path, files=None, *, out=None, opts=None, **arguments):
        made.append(out or tmp_path / f"out{len(made)}")
        options = {"split": "train", "data_files": files, **(opts or {})}
        prepare(path, out=made[-1], load_dataset_opts=options, **{"num_proc": 2, **arguments})
        return made[-1]

    return run


@pytest.fixture
def read(tmp_path, run):
    """Writes files, and returns the columns that a builder makes of them."""

    def read(builder, files, on_error="fail", **opts):
        out = run(builder, data.write(tmp_path / "in", files), opts=opts, on_error=on_error, max_bad_rows=100)
        return data.table_of(out / "dataset").to_pydict()

    return read
